"""Makes the slow imports with garbage collection off. Each worker of a local Ray imports it at start-up."""

import gc
import importlib

# Imports make a million objects and no garbage. `Worker.prepare` turns the collector back on.
gc.disable()
importlib.import_module("tunerl.execution.search_trainable")
