"""The journal, the run folder, and all that derives from them. Needs no Ray, torch or pickle."""
