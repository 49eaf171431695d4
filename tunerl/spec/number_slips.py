"""Refuses numbers that are typed as in much of Europe, and that YAML would read as something else."""

import re
from itertools import pairwise

from tunerl.spec.distributions import KINDS
from tunerl.spec.problems import KeyPath, Origin, SpecError

_ADVICE = "Write decimals with a point (0.99), and thousands with an underscore (100_000)."
_WITH_COMMA = re.compile(r"[-+]?[0-9][0-9.]*(,[0-9.]+)+([eE][-+]?[0-9]+)?")
_COUNTS_OF_STEPS = (("total_timesteps",), ("eval", "every"))


def refuse_number_slips(origin: Origin) -> None:
    ranges: dict[KeyPath, list[str]] = {}
    for path, word in origin.words.items():
        if _WITH_COMMA.fullmatch(word):
            raise SpecError(path, f"a comma in a number is ambiguous. {_ADVICE}", word)
        if path in _COUNTS_OF_STEPS and re.fullmatch(r"[0-9]{1,3}\.000", word):
            raise SpecError(path, f"reads as a decimal. {_ADVICE}", word)
        if not word and path and re.fullmatch(r"[0-9]+([eE][-+]?[0-9]+)?", str(path[-1])):
            raise SpecError(path[:-1], f"a comma splits a number before '{path[-1]}'. {_ADVICE}")
        if path[1:] and path[-2] in KINDS:
            ranges.setdefault(path[:-1], []).append(word)
    for path, words in ranges.items():
        # YAML reads [0,9, 0,99] as four whole numbers, and [0,01] as two.
        after_zero = [b for a, b in pairwise(words) if a == "0" and b.isdecimal() and b != "0"]
        if len(after_zero) > 1 or any(word.startswith("0") for word in after_zero):
            raise SpecError(path, f"may hold decimal commas. {_ADVICE}", f"[{', '.join(words)}]")
