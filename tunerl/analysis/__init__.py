"""Statistics on scores and curves, as pure functions."""
