"""Shows a run: in the terminal, as one HTML file, and as a live page."""
