"""JSON that keeps whole-number keys, which an env's arguments may have and which JSON would turn into text."""

import json
from typing import Any

_PAIRS = "$pairs"


def dumps(data: Any) -> str:
    return json.dumps(_with_pairs(data), separators=(",", ":"))


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_from_pairs if _PAIRS in text else None)


def _with_pairs(data: Any) -> Any:
    if isinstance(data, list):
        return [_with_pairs(item) for item in data]
    if not isinstance(data, dict):
        return data
    converted = {key: _with_pairs(value) for key, value in data.items()}
    plain = all(isinstance(key, str) and key != _PAIRS for key in data)
    return converted if plain else {_PAIRS: list(converted.items())}


def _from_pairs(data: dict[str, Any]) -> dict[Any, Any]:
    return dict(data[_PAIRS]) if _PAIRS in data else data
