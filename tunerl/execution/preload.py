"""Imported by each worker of a local Ray as it starts, to make the slow imports with the collector off."""

import gc
import importlib

# Imports make a million objects and no garbage. `Worker.prepare` turns the collector back on.
gc.disable()
importlib.import_module("tunerl.execution.search_trainable")
