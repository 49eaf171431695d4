"""A mirror's URL, and the forms in which it may be shown."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tunerl.secrecy.literals import FROM_ENV, is_reference
from tunerl.secrecy.masking import remember
from tunerl.secrecy.output_filter import MASK
from tunerl.secrecy.recognition import secret_spans
from tunerl.spec.problems import SpecError
from tunerl.spec.references import resolve_references

MIRROR_KEY = ("log", "mirror")
_SCHEME = r"[A-Za-z][\w+.-]+"
# Up to the last @, as a key that was not percent-encoded may hold any character.
# A mistyped URL, or one that has been through `pathlib`, has a single slash.
_PASSWORD = re.compile(rf"(?P<scheme>{_SCHEME}://?)[^:/]*:(?P<secret>.+)@")


def is_url(text: str) -> bool:
    """Whether a text begins as a URL does. `pathlib` leaves one of the two slashes."""
    return re.match(rf"{_SCHEME}:/", text) is not None


@dataclass(frozen=True)
class Address:
    """Where a mirror is. The URL may hold credentials, so messages use `shown`."""

    url: str
    variable: str | None = None
    """The environment variable that the URL was read from."""

    def __post_init__(self) -> None:
        for secret in self.secrets:
            remember(secret)

    @classmethod
    def of_setting(cls, setting: Any) -> Self:
        """The address that a value of `log.mirror` stands for. Raises SpecError."""
        address = cls(
            resolve_references(setting, MIRROR_KEY), setting[FROM_ENV] if is_reference(setting) else None
        )
        if problem := address.find_mistake():
            raise SpecError(MIRROR_KEY, problem, address.shown)
        return address

    def find_mistake(self) -> str | None:
        """What is wrong with the URL, as far as that shows without asking the store."""
        scheme, _, rest = self.url.partition("://")
        if not (rest and re.fullmatch(_SCHEME, scheme)):
            is_path = not (self.variable or is_url(self.url))
            example = Path(self.url if is_path else "/backup/run").expanduser().absolute().as_uri()
            return f"is not a URL. Write one such as s3://bucket/run, or for a folder {example}."
        if scheme == "file" and not rest.startswith("/"):
            return "a folder's URL has its absolute path, and so three slashes, as in file:///backup/run."
        password = _PASSWORD.match(self.url)
        if scheme == "s3" and password and "/" in password["secret"]:
            return "its password has a slash, which a URL takes as %2F. Or leave it to AWS_SECRET_ACCESS_KEY."
        if scheme in ("mock", "fsspec+memory"):
            return "is in memory, and would end with the command. Name a store, such as s3://bucket/run."
        return None

    @property
    def secrets(self) -> list[str]:
        password = _PASSWORD.match(self.url)
        others = [self.url[start:end] for start, end in secret_spans(self.url)]
        return [password["secret"], *others] if password else others

    @property
    def shown(self) -> str:
        if self.variable:
            return f"${self.variable}"
        text = self.url
        if password := _PASSWORD.match(text):
            text = f"{password['scheme']}{MASK}@{text[password.end() :]}"
        for secret in self.secrets:
            text = text.replace(secret, MASK)
        return text

    @property
    def for_shell(self) -> str:
        return f'"{self.shown}"' if self.variable else shlex.quote(self.shown)
