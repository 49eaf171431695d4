"""Tells whether a file has a secret in it, such as a config, a script or a note."""

import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from tunerl.errors import InputError
from tunerl.formats import yaml_io
from tunerl.secrecy import literals
from tunerl.secrecy.recognition import Suspicion, find_secrets, may_hold_secret, suspicion_of
from tunerl.spec.problems import Origin

_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----")
# People write secrets into small files. A larger one is data, and is searched only for a private key.
_MOST_BYTES = 1 << 16
_LONGEST_LINE = 1024
# In a longer text, a number under `password` is that word's place in a vocabulary.
_LONGEST_WITH_A_PIN = 4096
# A name such as `key` that has more values than this is a column of data.
_MOST_OF_ONE_NAME = 5
# In these languages, a value without quotes is a variable.
_SOURCE_CODE = re.compile(r"\.([ch](pp)?|cc|cu|cs|go|java|jl|[jt]s|lua|m|pyi|pyx|rs|ipynb)")


def holds_secret(path: Path) -> bool:
    """Whether a file begins a private key, or is a small text with what would be a secret in a space file."""
    with path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if _PRIVATE_KEY.search(content):
        return True
    if len(content) > _MOST_BYTES or b"\0" in content:
        return False
    text = content.decode("utf-8-sig", errors="replace")
    if not may_hold_secret(text):
        return False
    data = _parse(path, text)
    in_data = [(written.name, written.secrets[0]) for written in literals.written_secrets(data)]
    # The text has what the data lacks, such as a line that is commented out.
    in_text = _secrets_of_text(path, text, literals.cleared_names(data))
    return _has_real_secret(in_data, text) or _has_real_secret(in_text, text)


def _parse(path: Path, text: str) -> Any:
    """The data of a JSON or YAML file, or of a copy such as `space.yaml.bak`. None for any other file."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if re.search(r"(?i)\.ya?ml", path.name) or re.search(r"(?m)^env:", text):
        with suppress(InputError):
            return yaml_io.parse(text, Origin(path.name), python_tags=True)
    return None


def _secrets_of_text(path: Path, text: str, cleared: set[str]) -> list[tuple[str, str]]:
    """The name and the value of each secret in a text. The name is empty if the value's shape tells it."""
    lines = [line for line in text.splitlines() if not any(name in line for name in cleared)]
    needs_quotes = _SOURCE_CODE.fullmatch(path.suffix)
    secrets = []
    # The time to search a line grows with the square of its length.
    pieces = [
        line[start : start + _LONGEST_LINE] for line in lines for start in range(0, len(line), _LONGEST_LINE)
    ]
    for match in find_secrets("\n".join(pieces)):
        name = match.groupdict().get("name", "")
        is_variable = match["secret"].startswith(("$", "%")) or (
            needs_quotes and name and "quote" not in match.groupdict()
        )
        if not is_variable:
            secrets.append((name, match["secret"]))
    return secrets


def _has_real_secret(suspects: list[tuple[str, str]], text: str) -> bool:
    """Whether any of the named values is more than a part of ordinary data."""
    counts = Counter(name for name, _ in set(suspects))
    for name, value in suspects:
        is_column = (
            Suspicion.NONE < suspicion_of(name) < Suspicion.ALWAYS and counts[name] > _MOST_OF_ONE_NAME
        )
        is_index = value.isdigit() and len(text) > _LONGEST_WITH_A_PIN
        is_label = value.lower() == name.lower().replace("_", " ")
        if not (is_column or is_index or is_label):
            return True
    return False
