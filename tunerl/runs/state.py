"""A run as the sum of its journal's events. docs/run-folder.md lists them."""

from dataclasses import replace
from statistics import fmean
from typing import Any

from tunerl.runs.records import Evaluation, Exploit, Phase, Point, RunStatus, Trial, score_curve
from tunerl.spec.model import Spec
from tunerl.spec.space import Params, Space

Event = dict[str, Any]
FORMAT = 1
EXPORT_FORMAT = 1
BASELINE_ID = "0000"
# In standard errors of the random policy's result. A trial's result is as noisy, and from other episodes.
_CLEAR_OF_CHANCE = 3


class RunState:
    def __init__(self, header: Event) -> None:
        self.spec = Spec.model_validate(header["spec"])
        self.space = Space(self.spec)
        self.created: str = header["created"]
        self.baseline_params: Params = header["baseline"]
        self.random_policy: dict[str, float] = header["random_policy"]
        """A seeded random policy's result, by the name of the metric."""
        self.random_policy_error: float = header["random_policy_error"]
        """The standard error of that result, in the search's metric."""
        self.reward_threshold: float | None = header["reward_threshold"]
        self.versions: dict[str, str] = header["versions"]
        self.hardware: dict[str, Any] = header["hardware"]

        self.status: RunStatus = "running"
        self.error: str | None = None
        self.elapsed = 0.0
        self.trial_limit = self.spec.search.trials
        self.target = self.spec.search.target
        self.deadline: float | None = None
        """When the time budget ends, on the run's clock."""
        self.workers = 1
        self.search_ended_by: str | None = None
        """`trials`, `target` or `time_budget`, once the search phase is over."""
        self.generation = 0
        """With pbt and pb2, the last evaluation after which the population was ranked."""
        self.exported: dict[str, Any] | None = None
        """The trial and the seed of the model in `best/`, and its `mean_reward` there."""
        self.to_repeat: list[str] = []
        """Trials that failed one after another and so stopped the search. A resume runs them again."""
        self.trials: dict[str, Trial] = {}
        self.warnings: list[str] = []

    def in_phase(self, phase: Phase) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.phase == phase]

    @property
    def target_reached(self) -> bool:
        scores = (trial.score for trial in self.in_phase("search") if trial.state == "completed")
        sign, target = self.spec.search.sign, self.target
        return target is not None and any(s is not None and sign * (s - target) >= 0 for s in scores)

    def could_be_chance(self, value: float) -> bool:
        """Whether a result is not clearly better than random play. Never, where that always scores the same."""
        search, margin = self.spec.search, _CLEAR_OF_CHANCE * self.random_policy_error
        return margin > 0 and search.sign * (value - self.random_policy[search.metric]) <= margin

    @property
    def nothing_has_learnt(self) -> bool:
        """Whether search trials have completed, and the score of each could be chance."""
        scores = [t.score for t in self.in_phase("search") if t.state == "completed" and t.score is not None]
        return bool(scores) and all(map(self.could_be_chance, scores))

    def apply(self, event: Event) -> None:
        self.elapsed = event["elapsed"]
        match event["event"]:
            case "opened":
                self.halt("running")
                self.trial_limit, self.deadline = event["trials"], event["deadline"]
                if event["extended"]:
                    self.target = None if self.target_reached else self.target
                    self.search_ended_by = self.exported = None
            case "workers":
                self.workers = event["count"]
            case "trial":
                fields = {name: event[name] for name in ("phase", "params", "seeds", "eval_seed", "source")}
                self.trials[event["trial"]] = Trial(event["trial"], first_params=event["params"], **fields)
            case "started":
                self.trials[event["trial"]].state = "running"
            case "evaluated":
                self._evaluated(self.trials[event["trial"]], event)
            case "paused":
                self.trials[event["trial"]].state = "pending"
            case "died":
                self.trials[event["trial"]].deaths += 1
                self.trials[event["trial"]].state = "pending"
            case "restarted":
                trial = self.trials[event["trial"]]
                afresh = Trial(
                    trial.id, trial.phase, trial.params, trial.seeds, trial.eval_seed, trial.source
                )
                self.trials[trial.id] = replace(afresh, first_params=trial.params, restarted=True)
            case "gave_up":
                self.to_repeat = event["trials"]
            case "ended":
                self.trials[event["trial"]].error = event["error"]
                self._move(self.trials[event["trial"]], event["state"])
            case "generation":
                self.generation = event["index"]
                for exploit in event["exploits"]:
                    trial = self.trials[exploit["trial"]]
                    trial.params, trial.checkpoint = exploit["params"], exploit["checkpoint"]
                    trial.exploits.append(
                        Exploit(trial.index, trial.timesteps, exploit["donor"], trial.params)
                    )
            case "search_ended":
                self.search_ended_by = event["reason"]
            case "warning":
                self.warnings.append(event["message"])
            case "exported":
                self.exported = {name: event[name] for name in ("trial", "seed", "mean_reward")}
            case "closed":
                self.halt(event["state"], event["error"])

    def halt(self, status: RunStatus, error: str | None = None) -> None:
        """Whatever was training waits for a worker again."""
        self.status, self.error = status, error
        for trial in self.trials.values():
            if trial.state == "running":
                trial.state = "pending"

    def _evaluated(self, trial: Trial, event: Event) -> None:
        evaluations = [Evaluation(**fields) for fields in event["evaluations"]]
        timesteps = round(fmean(evaluation.timesteps for evaluation in evaluations))
        trial.evaluations += evaluations
        trial.curve.append(Point(evaluations[0].index, timesteps, event["value"], self.elapsed))
        trial.checkpoint = event["checkpoint"]
        trial.seconds += event["seconds"]
        trial.engine, trial.engine_reason = event["engine"], event["engine_reason"]
        self._move(trial, event["state"])

    def _move(self, trial: Trial, state: Any) -> None:
        trial.state = state
        if trial.ended:
            trial.ended_at = self.elapsed
        if state in ("completed", "pruned") and trial.curve:
            trial.score = score_curve([point.value for point in trial.curve], self.spec.search)
