"""What a search will cost, in trainings and in steps."""

from dataclasses import dataclass

from tunerl.spec.methods import Asha
from tunerl.spec.model import Spec
from tunerl.spec.space import Params, Space


@dataclass(frozen=True)
class CostEstimate:
    """Counts of trainings, each of one config on one seed for up to `total_timesteps`."""

    spec: Spec

    @classmethod
    def of(cls, spec: Spec, trials: int) -> "CostEstimate":
        return cls(with_trials(spec, trials))

    def describe(self) -> list[str]:
        spec, confirm = self.spec, self.spec.confirm
        seeds = f" x {spec.search.seeds_per_trial} seeds" if spec.search.seeds_per_trial > 1 else ""
        phases = [("search", f"{spec.search.trials} trials{seeds}", self.search)]
        if confirm and self.confirm:
            finalists = f"the best {self.confirm // confirm.seeds} x {confirm.seeds} fresh seeds"
            phases.append(("confirm", finalists, self.confirm))
        if confirm:
            phases.append(("test", f"winner and baseline x {confirm.test_seeds} further seeds", self.test))
        lines = [f"{name:<8}{what}, up to {n * spec.total_timesteps:,} steps" for name, what, n in phases]
        likely = f", about {self.likely_steps:,} with early stopping" * (self.likely_steps < self.most_steps)
        return [*lines, f"in all  up to {self.most_steps:,} steps{likely}"]

    @property
    def search(self) -> int:
        return self.spec.search.trials * self.spec.search.seeds_per_trial

    @property
    def confirm(self) -> int:
        confirm = self.spec.confirm
        finalists = min(confirm.top, self.spec.search.trials) if confirm else 0
        # Confirmation chooses among finalists, so a single one needs none.
        return finalists * confirm.seeds if confirm and finalists > 1 else 0

    @property
    def test(self) -> int:
        return 2 * self.spec.confirm.test_seeds if self.spec.confirm else 0

    @property
    def most_steps(self) -> int:
        return (self.search + self.confirm + self.test) * self.spec.total_timesteps

    @property
    def likely_steps(self) -> int:
        """With ASHA the k-th trial to reach a rung passes with a chance near max(1 / k, 1 / factor)."""
        spec, scheduler = self.spec, self.spec.search.scheduler
        if not isinstance(scheduler, Asha):
            return self.most_steps
        alive, steps, reached = spec.search.trials, 0, 0
        for rung in [*scheduler.rungs(spec.n_evaluations), spec.n_evaluations]:
            steps += alive * (spec.mark(rung) - reached)
            alive = round(sum(max(1 / k, 1 / scheduler.reduction_factor) for k in range(1, alive + 1)))
            reached = spec.mark(rung)
        return steps * spec.search.seeds_per_trial + (self.confirm + self.test) * spec.total_timesteps


def with_trial_count(spec: Spec, baseline: Params) -> Spec:
    """Settles `search.trials` where the space or the scheduler has a say in it."""
    search, space = spec.search, Space(spec)
    given = "trials" in search.model_fields_set
    trials = search.trials
    if search.searcher.name == "grid":
        points = 1 + sum(point != baseline for point in space.grid())
        trials = min(trials, points) if given else points
    elif not given and not space.parameters:
        trials = 1
    elif not given:
        trials = search.scheduler.default_trials or trials
    return with_trials(spec, trials)


def with_trials(spec: Spec, trials: int) -> Spec:
    return spec.model_copy(update={"search": spec.search.model_copy(update={"trials": trials})})
