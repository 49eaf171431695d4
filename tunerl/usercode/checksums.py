"""Checksums of the code behind an import path, which change only if what it does may have changed.

A checksum covers the named class or function, and every definition that it refers to, also in other modules of the
user's. It is made from syntax trees, so comments, docstrings, layout and the rest of a file do not count. Nothing is
imported for it.
"""

import ast
import base64
import builtins
import hashlib
import importlib.util
import io
import pickle
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

# A definition, as its module and its name. WHOLE in place of the name stands for all of a module.
Reference = tuple[str, str]
WHOLE = "*"
_INSTALLED = {"site-packages", "dist-packages"}
# These libraries get no checksum, because their versions are compared instead.
_LIBRARIES = {"tunerl", "stable_baselines3", "sb3_contrib", "gymnasium", "torch", "numpy"}
# Imports that go round in a circle could make a dotted path grow for ever.
_MOST_ATTRIBUTES = 8
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def code_checksum(references: list[Reference], *, enters_installed: bool) -> str | None:
    """A checksum of these definitions and all that they use, or None if none of it is the user's code.

    :param enters_installed: Whether the package of a reference counts as the user's even if it is installed.
    """
    packages = {module.partition(".")[0] for module, _ in references if enters_installed}
    reader = _Reader(packages)
    texts = sorted(set(reader.read(references)))
    if not texts:
        return None
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:12]


def split_import_path(path: str) -> Reference:
    """The definition that `module:Name` or `module.Name` begins with."""
    module, _, name = path.partition(":") if ":" in path else path.rpartition(".")
    return module, name.partition(".")[0]


def pickled_references(source: str) -> list[Reference]:
    """The classes and functions that a module of `pickled_modules.py` takes from other modules. This imports them."""
    references = []

    class Recorder(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            references.append((module, name))
            return super().find_class(module, name)

    for encoded in re.findall(r"b64decode\('(.*?)'\)", source):
        with suppress(Exception):  # the import of that module will explain it
            Recorder(io.BytesIO(base64.b64decode(encoded))).load()
    return references


@dataclass
class _Module:
    """A module's top level, by the names that it binds."""

    name: str
    package: str
    """Where its relative imports begin."""
    code: bytes = b""
    """The content of a compiled module, which counts as a whole."""
    statements: dict[str, list[ast.stmt]] = field(default_factory=lambda: defaultdict(list))
    imports: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The dotted paths that each imported name stands for. Those of `import *` are under WHOLE."""

    def add(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
            # An import runs only the `else` branch.
            for inner in statement.orelse:
                self.add(inner)
            return
        if isinstance(statement, _Definition):
            self.statements[statement.name].append(statement)
            return
        for name, path in self.imports_in(statement):
            self.imports[name].append(path)
        for name in set(_names_changed_by(statement)):
            self.statements[name].append(statement)

    def imports_in(self, statement: ast.stmt) -> Iterator[tuple[str, str]]:
        """Each name that the statement imports, with the dotted path that it stands for."""
        for node in ast.walk(statement):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    if alias.asname:
                        yield alias.asname, alias.name
                    else:
                        top = alias.name.partition(".")[0]
                        yield top, top
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    relative_name = "." * node.level + (node.module or "")
                    source = importlib.util.resolve_name(relative_name, self.package)
                    for alias in node.names:
                        yield alias.asname or alias.name, f"{source}.{alias.name}"


class _Reader:
    """Follows references from definition to definition. Of installed packages it enters only the `named` ones."""

    def __init__(self, named: set[str]) -> None:
        self._named = named
        self._modules: dict[str, _Module | None] = {}

    def read(self, references: list[Reference]) -> Iterator[str]:
        """The text of each definition that is reached."""
        waiting = [f"{module}.{name}" for module, name in references]
        seen = set()
        while waiting:
            path = waiting.pop()
            if path in seen:
                continue
            seen.add(path)
            module, name, attributes = self._locate(path)
            if module is None:
                continue
            if module.code:
                yield hashlib.sha256(module.code).hexdigest()
            elif name == WHOLE:
                names = {*module.statements, *module.imports} - {WHOLE}
                waiting += [f"{module.name}.{member}" for member in names]
            elif name in module.imports:
                for source in module.imports[name]:
                    waiting.append(".".join((source, *attributes)))
                    yield f"{name} is {source}"
            elif name not in module.statements:
                waiting += [source.replace(WHOLE, name) for source in module.imports.get(WHOLE, [])]
            elif attributes:
                waiting.append(f"{module.name}.{name}")
            else:
                for statement in module.statements[name]:
                    waiting += _paths_used_by(statement, module)
                yield "\n".join(map(ast.unparse, module.statements[name]))

    def _locate(self, path: str) -> tuple[_Module | None, str, tuple[str, ...]]:
        """Splits a dotted path into the user's module that it is in, a name there, and further attributes."""
        top, *rest = path.split(".")
        module = self._load(top)
        while module is not None and rest and (inner := self._load(f"{module.name}.{rest[0]}")):
            module = inner
            rest = rest[1:]
        name = rest[0] if rest else WHOLE
        return module, name, tuple(rest[1:_MOST_ATTRIBUTES])

    def _load(self, name: str) -> _Module | None:
        if name not in self._modules:
            spec = _find_spec(name)
            if spec is not None and self._is_users(name, spec):
                self._modules[name] = _parse(name, spec)
            else:
                self._modules[name] = None
        return self._modules[name]

    def _is_users(self, name: str, spec: ModuleSpec) -> bool:
        top = name.partition(".")[0]
        if top in _LIBRARIES or top in sys.stdlib_module_names:
            return False
        places = [spec.origin or "", *(spec.submodule_search_locations or ())]
        return top in self._named or not any(_INSTALLED & set(Path(place).parts) for place in places)


def _find_spec(name: str) -> ModuleSpec | None:
    """Finds a module. Unlike `importlib.util.find_spec`, it does not import the packages above it."""
    parent_name, _, last = name.rpartition(".")
    with suppress(ImportError, ValueError):
        if not parent_name:
            return importlib.util.find_spec(name)
        parent = _find_spec(parent_name)
        if parent is not None and parent.submodule_search_locations:
            spec = PathFinder.find_spec(last, list(parent.submodule_search_locations))
            if spec is not None and spec.origin is None:
                # A folder with no __init__.py would look for its parts all over sys.path.
                spec.submodule_search_locations = [
                    f"{place}/{last}" for place in parent.submodule_search_locations
                ]
            return spec
    return None


def _parse(name: str, spec: ModuleSpec) -> _Module:
    is_package = spec.submodule_search_locations is not None
    module = _Module(name, package=name if is_package else name.rpartition(".")[0])
    try:
        content = Path(spec.origin).read_bytes() if spec.origin else b""
        tree = ast.parse(content)
    except OSError:
        return module
    except (SyntaxError, ValueError):
        module.code = content
        return module
    for node in ast.walk(tree):
        if isinstance(node, _Definition | ast.Module):
            node.body = [statement for statement in node.body if not _is_comment(statement)]
    for statement in tree.body:
        module.add(statement)
    return module


def _is_comment(statement: ast.stmt) -> bool:
    """Whether a statement does nothing, as a docstring or `pass`."""
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or isinstance(statement, ast.Pass)


def _names_changed_by(statement: ast.stmt) -> Iterator[str]:
    """The names that a top-level statement binds, or whose object it changes, as `SIZES["pi"] = 8` does."""
    for node in ast.walk(statement):
        if isinstance(node, _Definition):
            yield node.name
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        if not (is_call or isinstance(getattr(node, "ctx", None), ast.Store)):
            continue
        target = node.value.func if is_call else node  # type: ignore[attr-defined]
        while isinstance(target, ast.Attribute | ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name) and not (is_call and hasattr(builtins, target.id)):
            yield target.id


def _paths_used_by(statement: ast.stmt, module: _Module) -> Iterator[str]:
    """The dotted path of each name that a statement may read, with the attributes that follow it."""
    local_imports = dict(module.imports_in(statement))
    inner = {node.value for node in ast.walk(statement) if isinstance(node, ast.Attribute)}
    for node in ast.walk(statement):
        if node in inner:
            continue
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            base = local_imports.get(node.id, f"{module.name}.{node.id}")
            yield ".".join((base, *attributes))
