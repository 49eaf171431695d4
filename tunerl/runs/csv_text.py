"""Keeps text as text when a CSV file is opened in a spreadsheet."""

_FORMULA_STARTS = ("=", "+", "-", "@")


def text_cell(text: str) -> str:
    """The text, behind an apostrophe if a spreadsheet would run it as a formula. Not for numbers."""
    risky = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if risky else text
