"""Reading and writing nested data by key path."""

from typing import Any

from tunerl.spec.problems import ABSENT, KeyPath, SpecError, format_key


def get(tree: Any, path: KeyPath) -> Any:
    """The value at `path`, or ABSENT."""
    for part in path:
        is_index = isinstance(tree, list) and part in range(len(tree))
        is_key = isinstance(tree, dict) and part in tree
        if not (is_index or is_key):
            return ABSENT
        tree = tree[part]
    return tree


def put(tree: Any, path: KeyPath, value: Any) -> None:
    """Sets the value at `path`, creating mappings on the way."""
    for depth, part in enumerate(path):
        if isinstance(tree, list) and not (isinstance(part, int) and part < len(tree)):
            problem = (
                f"{format_key(path[:depth])} is a list of {len(tree)}. Name an item by its number, from 0."
            )
            raise SpecError(path, problem, value)
        if depth == len(path) - 1:
            tree[part] = value
        elif not isinstance(get(tree, (part,)), dict | list):
            tree[part] = {}
        tree = tree[part]


def split(name: str, tree: Any) -> KeyPath:
    """The path that a dotted name means in `tree`, whose keys, such as import paths, may hold dots."""
    parts = name.split(".")
    path: list[str | int] = []
    while parts:
        length = next(
            (n for n in range(len(parts), 1, -1) if get(tree, (".".join(parts[:n]),)) is not ABSENT), 1
        )
        key = ".".join(parts[:length])
        if isinstance(tree, list) and key.isdecimal():
            path.append(int(key))
        else:
            path.append(key)
        tree = get(tree, (path[-1],))
        parts = parts[length:]
    return tuple(path)
