"""Gives import paths to objects that have none: a notebook's class, an instance, a script's Gymnasium ids.

Each is pickled into the source of a small generated module. The module is written beside the run and each export,
where workers and later commands import it.
"""

import base64
import hashlib
import sys
import types
from typing import Any

PREFIX = "tunerl_objects_"
SOURCES: dict[str, str] = {}
"""The source code of each module generated in this process, by module name."""
SECRET_NAMES: dict[str, tuple[str, set[str]]] = {}
"""For each of those modules, what it carries, and the names under which that holds secret-looking values."""

_HEAD = '''"""Something that tunerl was given, and that no module holds."""

import base64
import pickle

'''


def import_path_of(thing: Any) -> str:
    """An import path for a class or function."""
    module_name = getattr(thing, "__module__", "")
    name = getattr(thing, "__qualname__", "")
    module = sys.modules.get(module_name)
    if module_name != "__main__" and getattr(module, name, None) is thing:
        package = module_name.partition(".")[0]
        return f"{package if getattr(sys.modules[package], name, None) is thing else module_name}:{name}"
    name = getattr(thing, "__name__", "")
    return carry(thing, name if name.isidentifier() else "function")


def carry(thing: Any, name: str) -> str:
    """Pickles `thing` into a generated module under `name`, and returns its import path."""
    module = _module(name, thing, "{name} = {unpickling}\n")
    setattr(module, name, thing)
    return f"{module.__name__}:{name}"


def carry_copies(thing: Any) -> str:
    """The import path of a function that makes copies of `thing` as it is now, before it has learnt anything."""
    name = type(thing).__name__ if type(thing).__name__.isidentifier() else "copy"
    module = _module(name, thing, "\ndef {name}():\n    return {unpickling}\n")
    exec(SOURCES[module.__name__], vars(module))
    return f"{module.__name__}:{name}"


def _module(name: str, thing: Any, template: str) -> types.ModuleType:
    from tunerl.usercode.pickled_secrets import pickle_and_inspect

    pickled, secret_names = pickle_and_inspect(thing)
    unpickling = f"pickle.loads(base64.b64decode({base64.b64encode(pickled).decode()!r}))"
    body = template.format(name=name, unpickling=unpickling)
    module_name = PREFIX + hashlib.sha256(body.encode()).hexdigest()[:12]
    SOURCES[module_name] = _HEAD + body
    SECRET_NAMES[module_name] = name, secret_names
    sys.modules[module_name] = types.ModuleType(module_name)
    return sys.modules[module_name]
