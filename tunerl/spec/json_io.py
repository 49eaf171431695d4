"""JSON for what it has no words for: infinite numbers, and the whole-number keys of an env's arguments."""

import json
import re
from typing import Any

_PAIRS = "$pairs"


def valid(data: Any, nan: str = "null", **options: Any) -> str:
    """As `json.dumps`, which by itself writes words that other readers refuse."""
    text = json.dumps(data, **options)
    # Python and JavaScript read a number past the largest as infinity.
    words = {"Infinity": "1e999", "NaN": nan}
    if not any(word in text for word in words):
        return text
    return re.sub(r'"(?:[^"\\]|\\.)*"|Infinity|NaN', lambda found: words.get(found[0], found[0]), text)


def dumps(data: Any) -> str:
    """For the journal: one line, which `loads` reads back as it was."""
    return valid(_with_pairs(data), nan="NaN", separators=(",", ":"))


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
