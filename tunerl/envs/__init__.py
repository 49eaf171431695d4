"""Builds, wraps and records envs."""
