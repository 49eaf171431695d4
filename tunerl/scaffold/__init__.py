"""Writes a first space file, from an env or from a Zoo recipe."""
