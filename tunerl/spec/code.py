"""The user's own code and files: where they are found, and how an import path names them."""

import base64
import hashlib
import importlib
import os
import shutil
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunerl.errors import missing_extra, suggest
from tunerl.spec.model import Spec
from tunerl.spec.problems import KeyPath, SpecError

_CARRIED_PREFIX = "tunerl_objects_"
_CARRIED_TEMPLATE = '''"""A class or function that tunerl was given, and that no module holds."""

import base64
import pickle

{name} = pickle.loads(base64.b64decode({payload!r}))
'''

# The last one is the latest.
_entered_roots: list[Path] = []


@dataclass(frozen=True)
class Code:
    """`root` is where modules and relative paths are found. `home` holds the spec, and is searched too."""

    root: Path
    home: Path
    shipped_from: Path | None = None
    """On a cluster's node `root` is a copy that ends with the job. This is the user's own folder."""

    @classmethod
    def of(cls, spec: Spec, home: Path) -> "Code":
        candidates = ((home / os.path.expanduser(folder)).resolve() for folder in spec.root)
        return cls(next((folder for folder in candidates if folder.is_dir()), home), home)

    def roots_from(self, folder: Path) -> list[str]:
        """A `root` for a spec kept in `folder`, good whether that folder moves alone or with the code."""
        root = self.shipped_from or self.root
        return [str(root), os.path.relpath(root, folder)]

    def enter(self) -> None:
        os.chdir(self.root)
        if _entered_roots[-1:] != [self.root]:
            _forget_namesakes(self.root)
            _entered_roots[:] = [*(root for root in _entered_roots if root != self.root), self.root]
        for folder in map(str, (self.home, self.root)):
            if folder not in sys.path:
                sys.path.insert(0, folder)
        importlib.invalidate_caches()

    @contextmanager
    def entered(self) -> Iterator[None]:
        directory, search_path = Path.cwd(), list(sys.path)
        self.enter()
        try:
            yield
        finally:
            os.chdir(directory)
            for folder in {str(self.home), str(self.root)} - set(search_path):
                sys.path.remove(folder)

    def copy_carried(self, spec: Spec, folder: Path) -> None:
        """Puts the modules made by `import_path_of` for this spec beside a copy of it."""
        text = repr(spec.to_data())
        for path in self.home.glob(f"{_CARRIED_PREFIX}*.py"):
            if path.stem in text and path.parent != folder:
                shutil.copyfile(path, folder / path.name)
        for name, module in list(sys.modules.items()):
            if name.startswith(_CARRIED_PREFIX) and name in text and hasattr(module, "__source__"):
                (folder / f"{name}.py").write_text(module.__source__, encoding="utf-8")


def _forget_namesakes(root: Path) -> None:
    """Two projects may each have a `my_env`. Python would go on using the one that it imported first."""
    for earlier in set(_entered_roots) - {root}:
        for path in [*root.glob("*.py"), *root.glob("*/__init__.py")]:
            relative = path.relative_to(root)
            name = relative.parts[0].removesuffix(".py")
            if name != "tunerl" and getattr(sys.modules.get(name), "__file__", None) == str(
                earlier / relative
            ):
                for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
                    del sys.modules[loaded]


def resolve(import_path: str, at: KeyPath = ()) -> Any:
    """The object that `module:name` or `module.name` stands for."""
    module_name, _, name = import_path.partition(":") if ":" in import_path else import_path.rpartition(".")
    if not module_name or not name:
        raise SpecError(at, "is not an import path. Write module:Name, or module.Name.", import_path)
    found = import_module(module_name, at, import_path)
    for part in name.split("."):
        if not hasattr(found, part):
            hint = suggest(part, [known for known in dir(found) if not known.startswith("_")][:200])
            raise SpecError(at, f"{module_name} has no '{part}'. {hint}", import_path)
        found = getattr(found, part)
    return found


def import_module(name: str, at: KeyPath, value: str) -> Any:
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "sb3_contrib":
            raise SpecError(at, str(missing_extra("This algorithm", "contrib")), value) from None
        if isinstance(error, ModuleNotFoundError):
            advice = f"Install it, or put it in {Path.cwd()}, or set `root` to the folder that holds it."
            raise SpecError(at, f"there is no module '{error.name}'. {advice}", value) from None
        problem = f"importing {name} raised {type(error).__name__}: {error}. Mend that module."
        raise SpecError(at, problem, value) from error


def import_path_of(thing: Any) -> str:
    """An import path for a class or function. One from a script or a notebook gets a module made for it."""
    module_name, name = getattr(thing, "__module__", ""), getattr(thing, "__qualname__", "")
    module = sys.modules.get(module_name)
    if module_name != "__main__" and getattr(module, name, None) is thing:
        package = module_name.partition(".")[0]
        return f"{package if getattr(sys.modules[package], name, None) is thing else module_name}:{name}"

    import cloudpickle

    name = getattr(thing, "__name__", "")
    name = name if name.isidentifier() else "function"
    payload = base64.b64encode(cloudpickle.dumps(thing)).decode()
    carrier = types.ModuleType(_CARRIED_PREFIX + hashlib.sha256(payload.encode()).hexdigest()[:12])
    vars(carrier).update({name: thing, "__source__": _CARRIED_TEMPLATE.format(name=name, payload=payload)})
    sys.modules[carrier.__name__] = carrier
    return f"{carrier.__name__}:{name}"
