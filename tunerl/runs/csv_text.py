"""Keeps text as text when a CSV file is opened in a spreadsheet, or printed."""

import re

_FORMULA_STARTS = ("=", "+", "-", "@")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def text_cell(text: str) -> str:
    """The text with control characters spelled out, and behind an apostrophe if it would run as a formula."""
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    risky = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if risky else text
