"""Runs trials on Ray: the trainable, the Tune loop, start-up, clusters and process control."""
