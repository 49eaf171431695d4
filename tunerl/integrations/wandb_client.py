"""Logs a search as a group of W&B runs."""

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import wandb
from pydantic import ValidationError
from wandb.sdk.wandb_config import Config

from tunerl.errors import RunError
from tunerl.files import remove
from tunerl.integrations.tracked_runs import (
    DISCARDED,
    INTERRUPTED,
    RUNNING,
    SUMMARY,
    SyncState,
    TrackedRun,
    TrackerClient,
)
from tunerl.integrations.tracker_identity import TrackedSearch
from tunerl.integrations.tracker_options import WANDB_SETTINGS
from tunerl.integrations.wandb_ledger import Entry, Ledger
from tunerl.processes.child import Parent

# Any other state is a failure. 255 is what W&B's own client reports after Ctrl-C.
_EXIT_CODES = {"completed": 0, "pruned": 0, "finished": 0, "stopped": 255, INTERRUPTED: 255, DISCARDED: 255}
# What the client says of a run that it must resume and can't find, and the server of a deleted run's id.
_DELETED_RUN_MESSAGES = ("has not been initialized", "previously created and deleted")
# What the client logs when the server has refused a run's points. It raises nothing.
_POINTS_REFUSED = b"filestream: fatal error"


class WandbRuns(TrackerClient):
    """Sends a search's runs to W&B."""

    # Online, ending a run waits for the server for seconds, which is longer than many trials take.
    threads = 8

    def __init__(self, search: TrackedSearch, arguments: dict[str, Any]) -> None:
        given = {key: value for key, value in arguments.items() if value is not None}
        self._folder = search.place(given.get("dir") or os.environ.get("WANDB_DIR") or search.home)
        # An offline run's artifacts wait here for `wandb sync`, so they belong beside it.
        os.environ.setdefault("WANDB_DATA_DIR", str(self._folder / "wandb"))
        # W&B would add a config-defaults.yaml in the user's folder to each run, though no training has used it.
        Config._load_defaults = lambda config: None  # type: ignore[method-assign]
        self._settings = {"silent": True, "symlink": False} | given.pop("settings", {}) | WANDB_SETTINGS
        if api_key := self._settings.pop("api_key", None):
            os.environ["WANDB_API_KEY"] = api_key
        # By default, stopping one run on the website would interrupt this process, and so all of them.
        self._settings["stop_fn"] = lambda: None
        resolved = wandb.setup(wandb.Settings(**self._settings, root_dir=str(self._folder))).settings
        self._mode = given.get("mode", resolved.mode)
        self._search = search
        self._config = given.pop("config", {})
        defaults = {"project": resolved.project or "tunerl", "group": resolved.run_group or search.group}
        self._arguments: dict[str, Any] = defaults | given | {"dir": str(self._folder)}
        self._name = self._arguments.pop("name", search.group)
        self._open: dict[str, wandb.Run] = {}
        self._opening = threading.Lock()
        self._refused: list[str] = []
        self._ledger = self._open_ledger(resolved)
        self.held = {key: entry.held for key, entry in self._ledger.entries.items()}

    @property
    def _is_offline(self) -> bool:
        return self._mode in ("offline", "dryrun")

    def _open_ledger(self, settings: wandb.Settings) -> Ledger:
        """Opens the record of what was sent to this server or offline folder, entity and project."""
        search = self._search
        if search.originals and search.owns(self._folder):
            # These came along with the copy. They are the original's, and name files in its folder.
            for folder in self._folder.glob("wandb/offline-run-*"):
                if f"-{search.id}-" not in folder.name:
                    remove(folder)
        was_offline = any(self._folder.glob(f"wandb/offline-run-*-{search.id}-*"))
        parts = [
            self._ledger_path(self._folder) if self._is_offline else settings.base_url,
            self._arguments.get("entity") or settings.entity or "",
            self._arguments["project"],
            search.id,
        ]
        # The parts may come from variables that are secret.
        destination = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
        takes_unmarked = not search.originals and self._mode != "disabled" and was_offline == self._is_offline
        return Ledger(search.home / "wandb.jsonl", destination, takes_unmarked)

    def send(self, run: TrackedRun) -> None:
        if self._mode == "disabled":
            return
        live = self._open.get(run.key) or self._start(run)
        if live is None:
            return
        # The server may have more than the ledger knows, if an earlier sender was killed.
        next_step = live.step
        for row in run.new_rows:
            if row.evaluation >= next_step:
                live.log(row.values, step=row.evaluation, commit=True)
        live.summary.update({"state": run.state} | run.notes | run.figures)
        if run.winner is not None:
            live.config.update({"winner": nest_keys(run.winner)}, allow_val_change=True)
        if run.export is not None:
            artifact = live.log_artifact(str(run.export), name=f"best-{self._search.id}", type="model")
            if not self._is_offline:
                artifact.wait()  # else a failed upload raises nothing
        if run.state != RUNNING:
            self._finish(run)

    def _start(self, run: TrackedRun) -> "wandb.Run | None":
        """Opens a run, or returns None if it has been deleted."""
        earlier = self._ledger.entries.get(run.key, Entry(run.key, SyncState()))
        if earlier.deleted:
            return None
        # Nobody knows how much of a killed offline run reached the disk, so that part is written anew.
        if earlier.unfinished:
            remove(self._search.home / earlier.unfinished)
        try:
            live = self._open[run.key] = self._init(run)
        except wandb.Error as error:
            if not any(sign in str(error) for sign in _DELETED_RUN_MESSAGES):
                raise
            self._ledger.note(Entry(run.key, run.held, deleted=True))
            return None
        # With an empty `mark`, a later command sends this run again, however this command ends.
        unfinished = self._ledger_path(Path(live.dir).parent) if self._is_offline else None
        self._ledger.note(Entry(run.key, SyncState(earlier.held.points), unfinished))
        if run.kind != SUMMARY:
            live.define_metric("*", step_metric="timesteps_total")
        return live

    def _init(self, run: TrackedRun) -> "wandb.Run":
        # Asked to make a deleted run anew, the server may answer with a conflict, which the client retries for long.
        is_on_server = run.key in self._ledger.entries and not self._is_offline
        with self._opening:
            return wandb.init(
                **self._arguments,
                id=f"{self._search.id}-{run.key}",
                name=f"{self._name}-{run.key}",
                job_type=run.kind,
                config=self._config | nest_keys(run.config),
                resume="must" if is_on_server else "allow",
                reinit="create_new",
                settings=self._settings,
            )

    def _finish(self, run: TrackedRun) -> None:
        live = self._open.pop(run.key)
        log = Path(live.settings.log_internal)
        live.finish(_EXIT_CODES.get(run.state, 1))
        with suppress(FileNotFoundError):
            if _POINTS_REFUSED in log.read_bytes():
                self._refused.append(run.key)
                return
        self._ledger.note(Entry(run.key, run.held))

    def _ledger_path(self, folder: Path) -> str:
        """A folder's path for the ledger: relative if it is within the run's folder, as a run may be moved."""
        return os.path.relpath(folder, self._search.home) if self._search.owns(folder) else str(folder)

    def close(self) -> None:
        wandb.teardown()
        if self._refused:
            raise RunError(
                f"The server refused the points of {len(self._refused)} runs, such as {self._refused[0]}"
            )


def nest_keys(values: dict[str, Any]) -> dict[str, Any]:
    """Turns dotted names into nested mappings, as W&B's filters can't find a key that has a dot in it.

    A name that has a value of its own can't hold others too. So beside `env`, `env.n_envs` becomes `env_n_envs`.
    """
    tree: dict[str, Any] = {}
    for name, value in values.items():
        parts = name.split(".")
        keys = parts[:1]
        for depth, part in enumerate(parts[1:], 1):
            if ".".join(parts[:depth]) in values:
                keys[-1] += f"_{part}"
            else:
                keys.append(part)
        branch = tree
        for key in keys[:-1]:
            branch = branch.setdefault(key, {})
        branch[keys[-1]] = value
    return tree


def _first_refusal(settings: dict[str, Any]) -> tuple[str, str] | None:
    for key, value in settings.items():
        try:
            wandb.Settings(**{key: value})
        except ValidationError as error:
            return key, error.errors()[0]["msg"]
        except Exception as error:
            return key, str(error)
    return None


def check_settings(parent: Parent, settings: dict[str, Any]) -> None:
    """Sends the first setting that W&B refuses, with its reason, or None. It runs in a child process."""
    parent.send(refusal=_first_refusal(settings))
