"""Trains and evaluates one config on one seed. Needs no Ray."""
