"""The Tune trainable. One step takes a trial to its next evaluation."""

import json
import time
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from ray import tune

from tunerl.spec import json_io
from tunerl.tuning.job import Job
from tunerl.tuning.worker import JobRun, Worker

_STANDBY_SECONDS = 0.1
_REPORTED = ("mean_reward", "std_reward", "mean_length", "success_rate", "steps_per_second", "timesteps")


class Sb3Trainable(tune.Trainable):
    """Its config holds a `Job` as JSON, which Tune can't mistake for a search space, or None to stand by."""

    def setup(self, config: dict[str, Any]) -> None:
        self._worker = Worker()
        self._run: JobRun | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._run = new_config["job"] and JobRun(Job(**json_io.loads(new_config["job"])), self._worker)
        return True

    def step(self) -> dict[str, Any]:
        if self._run is None:
            time.sleep(_STANDBY_SECONDS)
            return {"report": None}
        report = self._run.step()
        values = {name: [e[name] for e in report.evaluations if e[name] is not None] for name in _REPORTED}
        metrics = {name: fmean(seeds) for name, seeds in values.items() if seeds}
        return metrics | {
            "report": json.dumps(asdict(report)),
            "should_checkpoint": report.outcome == "evaluated",
        }

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        if self._run is not None:
            self._run.save(Path(checkpoint_dir))

    def cleanup(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            run.close()
