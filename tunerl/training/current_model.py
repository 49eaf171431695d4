"""A model in training as it stands between two updates."""

from typing import Any

from tunerl.spec.config import TrainConfig
from tunerl.training.policy_runner import PolicyRunner
from tunerl.training.snapshots import Snapshot
from tunerl.training.steady_inputs import SteadyInputs


class CurrentModel:
    """The model in the forms in which it is played, checkpointed and delivered. It is serialised only once."""

    def __init__(self, model: Any, config: TrainConfig, steady: SteadyInputs) -> None:
        self.model = model
        self._config = config
        self._steady = steady
        self._snapshot: Snapshot | None = None

    def forget_snapshot(self) -> None:
        """Must be called before the model trains on."""
        self._snapshot = None

    def runner(self) -> PolicyRunner:
        """Plays the model, and ignores the inputs that have not varied."""
        return self._steady.runner()

    def snapshot(self) -> Snapshot:
        """The model in the form from which training goes on."""
        if self._snapshot is None:
            self._steady.note_in_model()
            self._snapshot = Snapshot.of(self.model)
        return self._snapshot

    def deployed(self) -> Snapshot:
        """The model in the form that people load."""
        return self.snapshot().deployed(self._config, self.runner())
