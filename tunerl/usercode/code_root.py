"""Finds the user's own modules and files, and resolves import paths."""

import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunerl.errors import InputError, missing_extra, suggest
from tunerl.formats import yaml_io
from tunerl.secrecy.output import masked_output
from tunerl.spec import tree
from tunerl.spec.model import TrainingKeys
from tunerl.spec.problems import KeyPath, Origin, SpecError
from tunerl.spec.references import resolve_references
from tunerl.usercode import pickled_modules, ray_job

# The code roots that this process has entered, the most recent last.
_entered_roots: list[Path] = []
# The user's modules that started a thread when they were imported.
modules_with_threads: set[str] = set()


class MissingModuleError(SpecError):
    """A key names a module that is not installed."""


@dataclass(frozen=True)
class CodeRoot:
    """Where the user's modules and relative paths are found: in `root`, and in `home`, which holds the spec."""

    root: Path
    home: Path
    shipped_from: Path | None = None
    """The user's original folder, when `root` is a copy on a cluster node that is deleted with the job."""
    models: dict[str, Path] = field(default_factory=dict, compare=False)
    """By the value of `init_from`, where a worker reads that model."""
    sent_to: dict[Path, Path] = field(default_factory=dict, compare=False)
    """By a folder on a worker's own disk, the folder in the run to which its files are sent."""

    @classmethod
    def of(cls, spec: TrainingKeys, home: Path) -> "CodeRoot":
        return cls._first_of(spec.root, home)

    @classmethod
    def of_run(cls, spec: TrainingKeys, run: Path) -> "CodeRoot":
        return cls._first_of(cls.roots_of_run(spec, run), run)

    @classmethod
    def _first_of(cls, roots: list[str], home: Path) -> "CodeRoot":
        written = ((home / os.path.expanduser(folder)).resolve() for folder in roots)
        candidates = map(ray_job.in_this_job, written)
        return cls(next((folder for folder in candidates if folder.is_dir()), home), home)

    @staticmethod
    def roots_of_run(spec: TrainingKeys, run: Path) -> list[str]:
        """`root` as the run's space.yaml has it now, as code may move, and then as the journal has it."""
        try:
            written = tree.get(yaml_io.read(run / "space.yaml", Origin("")), ("root",))
        except InputError:
            return spec.root
        roots = written if isinstance(written, list) else [written]
        return [*(root for root in roots if isinstance(root, str)), *spec.root]

    def roots_from(self, folder: Path) -> list[str]:
        """The value of `root` for a spec stored in `folder`: an absolute and a relative path.

        One of the two still works whether that folder is moved alone or together with the code.
        """
        root = self.shipped_from or self.root
        for copy, original in self.sent_to.items():
            if folder.is_relative_to(copy):
                folder = original / folder.relative_to(copy)
        return [str(root), os.path.relpath(root, folder)]

    def locate_model(self, init_from: str | None) -> str | None:
        """The path at which this process reads the model of `init_from`."""
        return init_from and str(self.models.get(init_from, init_from))

    def enter(self) -> None:
        """Makes `root` the working directory, and puts `root` and `home` on `sys.path`."""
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
        """For a block that runs the user's code. Secrets are masked in what it prints or raises."""
        directory = Path.cwd()
        search_path = list(sys.path)
        self.enter()
        try:
            with masked_output():
                yield
        finally:
            os.chdir(directory)
            for folder in {str(self.home), str(self.root)} - set(search_path):
                sys.path.remove(folder)

    def carried_sources(self, spec: TrainingKeys) -> dict[str, str]:
        """The source of each module that `pickled_modules.py` made for this spec, by its file name."""
        text = repr(spec.to_data())
        stored = [path for path in self.home.glob(f"{pickled_modules.PREFIX}*.py") if path.stem in text]
        sources = {path.name: path.read_text(encoding="utf-8") for path in stored}
        return sources | {
            f"{name}.py": source for name, source in pickled_modules.SOURCES.items() if name in text
        }

    def copy_carried(self, spec: TrainingKeys, folder: Path) -> None:
        """Writes the modules of `carried_sources` into `folder`, which holds a copy of the spec."""
        for name, source in self.carried_sources(spec).items():
            (folder / name).write_text(source, encoding="utf-8")


def _forget_namesakes(root: Path) -> None:
    """Unloads modules imported from an earlier code root if `root` has modules of the same name.

    Two projects may each have a `my_env`. Python would go on using the one that it imported first.
    """
    for earlier in set(_entered_roots) - {root}:
        for path in [*root.glob("*.py"), *root.glob("*/__init__.py")]:
            relative = path.relative_to(root)
            name = relative.parts[0].removesuffix(".py")
            if name != "tunerl" and getattr(sys.modules.get(name), "__file__", None) == str(
                earlier / relative
            ):
                for loaded in [module for module in sys.modules if module.partition(".")[0] == name]:
                    del sys.modules[loaded]


def resolve(import_path: str, at: KeyPath = ()) -> Any:
    """The object that `module:name` or `module.name` stands for."""
    module_name, _, name = import_path.partition(":") if ":" in import_path else import_path.rpartition(".")
    if not module_name or not name:
        raise SpecError(at, "is not an import path. Write module:Name, or module.Name.", import_path)
    target = import_module(module_name, at, import_path)
    for part in name.split("."):
        if not hasattr(target, part):
            hint = suggest(part, [known for known in dir(target) if not known.startswith("_")][:200])
            raise SpecError(at, f"{module_name} has no '{part}'. {hint}", import_path)
        target = getattr(target, part)
    return target


def import_module(name: str, at: KeyPath, value: str) -> Any:
    """Imports a module, and turns a failure into a SpecError at the key `at`."""
    if name in sys.modules:
        return importlib.import_module(name)
    try:
        threads = threading.active_count()
        module = importlib.import_module(name)
        if threading.active_count() > threads:
            modules_with_threads.add(name)
        return module
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "sb3_contrib":
            raise MissingModuleError(at, str(missing_extra("This algorithm", "contrib")), value) from None
        if isinstance(error, ModuleNotFoundError):
            advice = f"Install it, or put it in {Path.cwd()}, or set `root` to the folder that holds it."
            raise MissingModuleError(at, f"there is no module '{error.name}'. {advice}", value) from None
        problem = f"importing {name} raised {type(error).__name__}: {error}. Fix that module."
        raise SpecError(at, problem, value) from error


def instantiate(import_path: str, arguments: dict[str, Any], at: KeyPath) -> Any:
    """Calls a class or a function. An argument that is itself `{class: ...}` is made first."""

    def made(name: str, value: Any) -> Any:
        if not (isinstance(value, dict) and isinstance(value.get("class"), str)):
            return resolve_references(value, (*at, name))
        return instantiate(value["class"], {k: v for k, v in value.items() if k != "class"}, (*at, name))

    maker = resolve(import_path, at)
    values = {name: made(name, value) for name, value in arguments.items()}
    try:
        return maker(**values)
    except Exception as error:
        problem = f"making it raised {type(error).__name__}: {str(error).rstrip('.')}. Check its arguments."
        raise SpecError(at, problem, import_path) from error
