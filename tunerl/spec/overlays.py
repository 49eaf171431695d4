"""How `eval_kwargs`, `test_kwargs` and `eval_wrappers` change the env that was trained on.

With `kwargs: {config: {duration: 8, weight: 3}}` and `eval_kwargs: {config: {weight: 1}}`, evaluation gets
`{config: {duration: 8, weight: 1}}`. Two words can stand in place of a value: `as_trained` and `left_out`.
"""

from typing import Any

from tunerl.secrecy.literals import is_reference
from tunerl.spec import tree
from tunerl.spec.problems import ABSENT, KeyPath
from tunerl.spec.values import split_component

AS_TRAINED = "as_trained"
LEFT_OUT = "left_out"
Arguments = dict[str, Any]


def _merges(value: Any) -> bool:
    # A reference to a variable stands for one text.
    return isinstance(value, dict) and not is_reference(value)


def merge(under: Any, over: Any) -> Any:
    """Lays `over` on `under`. Two mappings merge key by key, and any other value replaces the one below."""
    if not (_merges(under) and _merges(over)):
        return over
    return under | {key: merge(under.get(key), value) for key, value in over.items()}


def apply(trained: Any, changes: Any, keeps_others: bool = True) -> Any:
    """The value that evaluation passes, given training's value and the changes to it. ABSENT stands for none.

    :param keeps_others: Whether a mapping keeps training's other keys. One within a list does not.
    """
    if isinstance(changes, str):
        return {AS_TRAINED: trained, LEFT_OUT: ABSENT}.get(changes, changes)
    if isinstance(changes, list):
        items = [apply(tree.get(trained, (index,)), item, False) for index, item in enumerate(changes)]
        return [item for item in items if item is not ABSENT]
    if not _merges(changes):
        return changes
    merged = {key: apply(tree.get(trained, (key,)), value, keeps_others) for key, value in changes.items()}
    if keeps_others and _merges(trained):
        merged = trained | merged
    return {key: value for key, value in merged.items() if value is not ABSENT}


def setting_at(changes: Arguments, path: KeyPath) -> Any:
    """What the changes say of the argument at this path, or of a value that holds it. ABSENT if they are silent."""
    node: Any = changes
    for part in path:
        if not (_merges(node) or isinstance(node, list)):
            break
        node = tree.get(node, (part,))
    return node


def replacing(value: Any, trained: list[Any]) -> Any:
    """The changes that make evaluation get exactly `value`, whichever of the `trained` values training had."""
    if value is ABSENT:
        return LEFT_OUT
    if not _merges(value):
        return value
    mappings = list(filter(_merges, trained))
    keys = dict.fromkeys([*value, *(key for mapping in mappings for key in mapping)])
    return {
        key: replacing(value.get(key, ABSENT), [mapping.get(key) for mapping in mappings]) for key in keys
    }


def is_same_wrapper(first: str, second: str) -> bool:
    """Whether two import paths are one, which may be written `module:Name` or `module.Name`."""
    return first.replace(":", ".") == second.replace(":", ".")


def apply_to_wrappers(trained: list[Any], listed: list[Any]) -> list[Any]:
    """The wrappers of `eval_wrappers`, with each `as_trained` filled in from the same wrapper in training."""
    unused = list(map(split_component, trained))
    wrappers = []
    for path, arguments in map(split_component, listed):
        same = next((wrapper for wrapper in unused if is_same_wrapper(wrapper[0], path)), None)
        if same is not None:
            unused.remove(same)
        filled = apply(same and same[1], arguments, keeps_others=False)
        wrappers.append({path: filled} if filled else path)
    return wrappers
