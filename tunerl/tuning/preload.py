"""Imported by each worker of a local Ray as it starts, so that the slow imports overlap with Tune's set-up."""

import gc
import importlib

# Imports make a million objects and no garbage. `Worker` turns the collector back on.
gc.disable()
importlib.import_module("tunerl.tuning.trainable")
