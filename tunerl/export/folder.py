"""Opens an export folder."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunerl.errors import InputError
from tunerl.runs.state import EXPORT_FORMAT
from tunerl.spec.code import Code
from tunerl.spec.loading import load_spec
from tunerl.spec.model import Spec
from tunerl.spec.problems import Origin

if TYPE_CHECKING:
    from tunerl.training.actor import Actor


@dataclass(frozen=True)
class Export:
    path: Path
    config: Spec
    origin: Origin
    code: Code
    metrics: dict[str, Any]

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "Export":
        path = Path(folder).expanduser()
        missing = [
            name for name in ("model.zip", "config.yaml", "metrics.json") if not (path / name).is_file()
        ]
        if missing:
            advice = (
                f"Name {path / 'best'}." if (path / "best").is_dir() else "Name a folder such as RUN/best."
            )
            raise InputError(f"{path} is not an export: it has no {missing[0]}. {advice}")
        try:
            metrics = json.loads((path / "metrics.json").read_bytes())
            if metrics["format"] > EXPORT_FORMAT:
                raise InputError(f"{path} has format {metrics['format']}. Upgrade tunerl to open it.")
            metrics["episodes"], metrics["seed"]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path / 'metrics.json'} is damaged. Export it again.") from None
        loaded = load_spec(path / "config.yaml")
        if loaded.spec.env.normalize is not False and not (path / "vecnormalize.pkl").is_file():
            raise InputError(f"{path} has no vecnormalize.pkl, which its model needs. Export it again.")
        return cls(path.resolve(), loaded.spec, loaded.origin, loaded.code, metrics)

    def actor(self) -> "Actor":
        from tunerl.training.snapshots import Snapshot

        with self.code.entered(), self.origin.locating():
            try:
                return Snapshot.read(self.path).actor(self.config)
            except InputError:
                raise
            except Exception as error:
                advice = "Check that the folder is whole, and that any code of your own can be imported."
                raise InputError(f"{self.path}: can't load the model: {error} {advice}") from error
