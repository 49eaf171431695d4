"""Runs the trials of a search on Ray Tune. The only package that imports Ray."""
