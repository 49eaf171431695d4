"""The one owner of a trial's folder, and of a checkpoint's layout.

resume-0003/                  the checkpoint after evaluation 3, or as resume-0003-at-<steps> a later one:
  model.zip, vecnormalize.pkl   the best model so far
  best/<seed>/                  with several seeds, the best of each
  current/<seed>/               the model that training goes on from, and in callbacks.pkl the callbacks' state
  progress-<seed>.json
  replay-<seed>.pkl             in a Tuner of the user's own, which keeps nothing else of a trial
  checksums.json
  replay-steps.json             up to which step each replay buffer had been saved
resume-replay-<seed>.pkl      the replay buffer, to which each checkpoint adds its new rows
resume-history-<seed>.jsonl   the rows from which a resumed training's logs go on
"""

import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tunerl.files import remove, sync_to_disk
from tunerl.runs import buffer_file
from tunerl.runs.file_stamps import Stamp, share, stamp_of
from tunerl.runs.records import Trial

MODEL_FILE = "model.zip"
NORMALIZER_FILE = "vecnormalize.pkl"
EPISODES_FILE = "episodes.jsonl"
# The first line of a worker's stack dump, if it is sure that it ran past its timeout and was not just suspended.
TIMED_OUT = "No end within search.trial_timeout. It was here:\n"
_CHECKSUMS = "checksums.json"
_REPLAY_STEPS = "replay-steps.json"
_RESUME_STATE = re.compile(r"resume-(\d+(-(at|from)-\d+)*|(replay|history)-\d+\..+)")


def is_resume_state(name: str) -> bool:
    """Whether a name in a trial's folder is that of a checkpoint, a replay buffer or a history."""
    return _RESUME_STATE.fullmatch(name) is not None


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint folder, and the paths within it."""

    path: Path

    def current(self, seed: int) -> Path:
        return self.path / "current" / str(seed)

    def callbacks(self, seed: int) -> Path:
        """It lies with the model, so that a curriculum's level goes along when a population copies a model."""
        return self.current(seed) / "callbacks.pkl"

    def best_of_seed(self, seed: int) -> Path:
        """Where one of several seeds keeps its best model."""
        return self.path / "best" / str(seed)

    def best(self, seed: int) -> Path:
        """The folder that holds a seed's best model, however many seeds there are."""
        return self.best_of_seed(seed) if (self.path / "best").is_dir() else self.path

    def progress(self, seed: int) -> Path:
        return self.path / f"progress-{seed}.json"

    def replay_buffer(self, seed: int) -> Path:
        return self.path / f"replay-{seed}.pkl"

    @property
    def seeds(self) -> list[int]:
        return sorted(int(folder.name) for folder in self.path.glob("current/[0-9]*"))

    @property
    def files(self) -> list[Path]:
        return [path for path in self.path.rglob("*") if path.is_file()]

    def needs_buffer(self, seed: int) -> bool:
        """Whether this seed's training goes on with a replay buffer."""
        progress = json.loads(self.progress(seed).read_bytes())
        if "needs_buffer" in progress:
            return progress["needs_buffer"]
        # The checkpoints of journal formats 1 and 2 do not say.
        with zipfile.ZipFile(self.current(seed) / MODEL_FILE) as archive:
            return "replay_buffer_class" in json.loads(archive.read("data"))

    def seal(self) -> None:
        """Writes the checksums that `is_whole` verifies."""
        (self.path / _CHECKSUMS).write_text(json.dumps(self._checksums()))

    def is_whole(self) -> bool:
        try:
            return json.loads((self.path / _CHECKSUMS).read_bytes()).items() <= self._checksums().items()
        except (OSError, ValueError, AttributeError):
            return False

    def _checksums(self) -> dict[str, int]:
        files = (path for path in self.files if path.name != _CHECKSUMS)
        return {path.relative_to(self.path).as_posix(): zlib.crc32(path.read_bytes()) for path in files}


@dataclass(frozen=True)
class TrialStore:
    """A trial's folder: its logs, checkpoints and best models."""

    path: Path
    best_models: str = "best"
    """The folder in which an ended trial keeps the best model of each seed."""
    verified: dict[Path, Stamp] = field(default_factory=dict, compare=False, repr=False)
    """The replay buffers that workers with disks of their own have verified and sent during this command.

    While such a file keeps its stamp, the driver neither reads nor copies it, which could take it many seconds.
    """

    @property
    def output(self) -> Path:
        return self.path / "output.log"

    @property
    def error(self) -> Path:
        return self.path / "error.txt"

    @property
    def hang(self) -> Path:
        """The file to which a worker that can't be interrupted dumps its stack before it exits."""
        return self.path / "hang.txt"

    @property
    def tune_params(self) -> Path:
        return self.path / "params.json"

    @property
    def tune_results(self) -> Path:
        return self.path / "result.json"

    @property
    def tune_callback_logs(self) -> Path:
        """The folder for the logs of Tune callbacks. It is separate, as Tune's progress.csv would overwrite ours."""
        return self.path / "tune"

    def logs(self, seed: int, seeds: list[int]) -> Path:
        return self.path if len(seeds) == 1 else self.path / f"seed-{seed}"

    def replay_buffer(self, seed: int) -> Path:
        return self.path / f"resume-replay-{seed}.pkl"

    def history(self, seed: int) -> Path:
        return self.path / f"resume-history-{seed}.jsonl"

    def checkpoint(self, trial: Trial) -> Checkpoint | None:
        """The trial's current checkpoint according to the journal, if it has one."""
        return Checkpoint(self.path / trial.checkpoint) if trial.checkpoint else None

    def is_damaged(self, trial: Trial) -> bool:
        """Whether the trial's checkpoint, or a replay buffer that belongs to it, is not as it was written."""
        checkpoint = self.checkpoint(trial)
        return checkpoint is not None and not self.can_resume_from(checkpoint)

    def can_resume_from(self, checkpoint: Checkpoint) -> bool:
        if not checkpoint.is_whole():
            return False
        seeds = filter(checkpoint.needs_buffer, checkpoint.seeds)
        return all(self._has_whole_buffer(checkpoint, seed) for seed in seeds)

    def _has_whole_buffer(self, checkpoint: Checkpoint, seed: int) -> bool:
        """Whether the buffer's file still reaches as far as it did. What a kill has torn after that does not count."""
        path = self.replay_buffer(seed)
        if not path.is_file():
            return False
        try:
            steps = json.loads((checkpoint.path / _REPLAY_STEPS).read_bytes())[str(seed)]
        except (OSError, ValueError, KeyError):
            return buffer_file.is_readable(path)
        segments = buffer_file.whole_segments(path, verify=not self._is_verified(path))
        return any(segment.steps >= steps for segment in segments)

    def _is_verified(self, buffer: Path) -> bool:
        return buffer in self.verified and self.verified[buffer] == stamp_of(buffer)

    def note_verified(self, stamps: dict[str, Stamp]) -> None:
        """Replaces what `verified` has of this trial. `stamps` goes by the files' names."""
        for path in self.path.glob("resume-replay-*"):
            self.verified.pop(path, None)
        self.verified.update({self.path / name: stamp for name, stamp in stamps.items()})

    def best_model(self, trial: Trial, seed: int) -> Path | None:
        """The folder with the model from this seed's best evaluation so far."""
        checkpoint = self.checkpoint(trial)
        places = [*([checkpoint.best(seed)] if checkpoint else []), self.path / self.best_models / str(seed)]
        return next((place for place in places if (place / MODEL_FILE).is_file()), None)

    def new_checkpoint(self, index: int, steps_since: int, current: str | None) -> Checkpoint:
        """A free place for the checkpoint that lies so many steps after evaluation `index`.

        A checkpoint counts only once the journal names it, so a killed command may have left one there.

        :param current: The name of the checkpoint that counts now, which must stay whole.
        """
        name = f"resume-{index:04}" + (f"-at-{steps_since}" if steps_since else "")
        if name == current:
            name += f"-at-{steps_since}"
        remove(self.path / name)
        return Checkpoint(self.path / name)

    def commit(self, name: str) -> None:
        """Forces a checkpoint and its replay buffers onto the disk, and notes how far those reach."""
        checkpoint = Checkpoint(self.path / name)
        steps = {}
        for seed in checkpoint.seeds:
            if segments := buffer_file.whole_segments(self.replay_buffer(seed), verify=False):
                steps[seed] = segments[-1].steps
        if steps:
            (checkpoint.path / _REPLAY_STEPS).write_text(json.dumps(steps))
        for path in [*map(self.replay_buffer, steps), *checkpoint.files]:
            sync_to_disk(path)

    def clone(self, trial: Trial, donors_store: "TrialStore", donor: Trial) -> str:
        """Commits a checkpoint with the donor's models and buffers, and the trial's own record. Returns its name."""
        mixed = Checkpoint(self.path / f"{trial.checkpoint}-from-{donor.id}")
        donors = Checkpoint(donors_store.path / str(donor.checkpoint))
        remove(mixed.path)
        left_out = shutil.ignore_patterns("current", _REPLAY_STEPS)
        shutil.copytree(self.path / str(trial.checkpoint), mixed.path, ignore=left_out)
        for seed, donors_seed in zip(trial.seeds, donor.seeds, strict=True):
            shutil.copytree(donors.current(donors_seed), mixed.current(seed))
            if donors_store.replay_buffer(donors_seed).exists():
                self._take_buffer(donors_store.replay_buffer(donors_seed), self.replay_buffer(seed))
        mixed.seal()
        self.commit(mixed.path.name)
        return mixed.path.name

    def _take_buffer(self, donors: Path, destination: Path) -> None:
        if self._is_verified(donors) and share(donors, destination):
            self.verified[destination] = self.verified[donors]
            return
        partial = destination.with_suffix(".partial")
        shutil.copyfile(donors, partial)
        partial.replace(destination)

    def collect(self, trial: Trial, discard: Callable[[Path], None]) -> None:
        """Removes the resume state that the journal no longer names. Safe to repeat after a crash."""
        if (
            trial.checkpoint is None
        ):  # after a restart, or in the folder of a trial that was cut from the journal
            self._remove_best_models()
        if trial.ended:
            self._keep_best(trial)
        for path in (path for path in self.path.glob("resume-*") if is_resume_state(path.name)):
            is_outdated = trial.checkpoint is None or (path.is_dir() and path.name != trial.checkpoint)
            if is_outdated or not trial.keeps_checkpoint:
                discard(path)
                self.verified.pop(path, None)

    def _remove_best_models(self) -> None:
        for name in (MODEL_FILE, NORMALIZER_FILE):
            for path in self.path.glob(f"{self.best_models}/[0-9]*/{name}"):
                path.unlink()

    def _keep_best(self, trial: Trial) -> None:
        checkpoint = self.checkpoint(trial)
        if checkpoint is None or not checkpoint.path.is_dir():
            return
        for seed in trial.seeds:
            kept = self.path / self.best_models / str(seed)
            # The model goes last, so that it is never found without its normaliser.
            for name in (NORMALIZER_FILE, MODEL_FILE):
                if (checkpoint.best(seed) / name).is_file():
                    kept.mkdir(parents=True, exist_ok=True)
                    can_move = name == MODEL_FILE and not trial.keeps_checkpoint
                    move = Path.replace if can_move else shutil.copyfile
                    move(checkpoint.best(seed) / name, kept / name)

    def forget_results(self) -> None:
        """Removes a restarted trial's old logs, which its next training would not overwrite."""
        stale = [self.error, self.tune_callback_logs, *self.path.glob("**/events.out.*")]
        for path in [
            *stale,
            *(metrics.parent for metrics in self.path.glob("**/checkpoints/[0-9]*/metrics.json")),
        ]:
            remove(path)
