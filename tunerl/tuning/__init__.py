"""Decides what trains next, and what stops. It needs neither Ray nor torch."""
