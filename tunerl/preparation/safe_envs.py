"""Fills in the keys of `env` with which each task is scored rightly, going by how its env behaves."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tunerl.checks.baseline import baseline_config
from tunerl.checks.env_arguments import check_env_arguments
from tunerl.checks.one_task import OneTask, settle_task
from tunerl.checks.preflight import key_of_env, probe_env
from tunerl.checks.probe import EnvFacts, Prober
from tunerl.checks.safeguards import IN_TURN, SafeguardFinder, Safeguards
from tunerl.preparation.images import choose_image_keys
from tunerl.preparation.parallel_steps import choose_parallel_steps
from tunerl.preparation.progress import with_progress
from tunerl.space.space import Space
from tunerl.spacefile.expansion import ExpandedFile, read_experiment
from tunerl.spacefile.loading import SpaceFile
from tunerl.spec import tree
from tunerl.spec.config import TrainConfig
from tunerl.spec.experiment import Experiment
from tunerl.spec.model import Spec
from tunerl.spec.problems import SpecError
from tunerl.spec.sharing import StepTiming


@dataclass
class SafeEnvs:
    """Makes a file's envs safe to score, and says what it chose. Use it within `loaded.code.entered()`.

    It also chooses in how many processes they are stepped.

    :param known: The cache of `probe_env`.
    :param workers: How many trials will run at a time.
    """

    loaded: SpaceFile
    known: dict[str, EnvFacts]
    say: Callable[[str], None] | None
    workers: int = 1
    step_timings: dict[int, StepTiming] = field(default_factory=dict)
    """By task, for those whose envs may be stepped in several processes."""
    choices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _episode_cap: int | None = None
    """The `eval.max_episode_steps` that has been chosen here. All tasks share it."""

    def settle(self) -> SpaceFile:
        experiment = self.loaded.experiment
        for task in with_progress(range(len(experiment.on_each_env)), "Checking", self.say):
            with self.loaded.origin_of(experiment.first.algo, task).locating():
                notes = self._settle_task(task)
                if preprocessing := self._preprocess_images(task):
                    notes = [preprocessing, *self._settle_task(task)]
                notes += self._settle_processes(task)
            place = f"on {experiment.listed_names[task]}, " if experiment.listed_names else ""
            self.choices += [place + note for note in notes]
        return self.loaded

    def _specs(self, task: int) -> list[Spec]:
        return [specs[task] for specs in self.loaded.experiment.specs.values()]

    def _settle_task(self, task: int) -> list[str]:
        spec = self._specs(task)[0]
        check_env_arguments(spec)
        started = time.monotonic()
        safeguards = self._finder(baseline_config(spec), task).find()
        seconds = time.monotonic() - started
        self._adopt(task, safeguards)
        notes = safeguards.notes + self._check_other_splits(task)
        one_task = self._settle_arguments(task, safeguards.is_reproducible)
        for config in one_task.other_views:
            self._finder(config.as_in_training(), task).refuse_statistics()
        self._set(task, one_task.keys)
        self.warnings += one_task.warnings
        return notes + one_task.notes + self._settle_order(task, safeguards, seconds)

    def _preprocess_images(self, task: int) -> str | None:
        """Adds any preprocessing for the env's images, and returns a line on it."""
        specs = self._specs(task)
        if self.loaded.experiment.kind != "search":
            return None
        _, facts = probe_env(specs[0], self.loaded.code, True, self.say, self.known)
        keys = choose_image_keys(specs, facts)
        self._set(task, keys.env)
        if keys.eval:
            self.loaded = replace(self.loaded, experiment=self.loaded.experiment.with_eval(**keys.eval))
        self.warnings += filter(None, [keys.warning])
        return keys.choice

    def _settle_processes(self, task: int) -> list[str]:
        """Sets `envs_per_process` if a training may get several cores, and gains from them. Returns a line on that."""
        specs = self._specs(task)
        if specs[0].env.envs_per_process is not None:  # another run has measured it
            self._set(task, {"envs_per_process": None})
        has_cores = specs[0].resources.threads > 1
        # A race's leaders get the cores that others have freed.
        may_get_cores = self.loaded.experiment.is_race and self.workers > 1
        choice = (
            choose_parallel_steps(specs, self.loaded.code, self.say) if has_cores or may_get_cores else None
        )
        if choice is None:
            return []
        if choice.timing is not None:
            self.step_timings[task] = choice.timing
            self._set(task, {"envs_per_process": choice.timing.envs_per_process})
        return [choice.note] if has_cores else []

    def _finder(self, config: TrainConfig, task: int) -> SafeguardFinder:
        specs = self._specs(task)
        if self._episode_cap is not None:  # this env's episodes may be longer still
            config = config.changed(eval={"max_episode_steps": None})
        shares_process = any(spec.env.vec_env != "subproc" for spec in specs)
        return SafeguardFinder(
            config, self.loaded.code, shares_process, specs[0].search.trial_timeout, self.say
        )

    def _check_other_splits(self, task: int) -> list[str]:
        """Looks for safeguards that the env needs only with the arguments of training, or of the test."""
        baseline = baseline_config(self._specs(task)[0])
        env = baseline.env
        if env.differs_in_evaluation:
            self._finder(baseline.as_in_training(), task).refuse_statistics()
        if env.held_out_kwargs == env.evaluation_kwargs:
            return []
        safeguards = self._finder(baseline.held_out(), task).find()
        self._adopt(task, safeguards)
        return safeguards.notes

    def _settle_arguments(self, task: int, is_reproducible: bool) -> OneTask:
        try:
            return settle_task(list(map(Space, self._specs(task))), self.loaded.code, is_reproducible)
        except SpecError:
            # If the env fails even with the baseline's values, that is the cause to name.
            spec = self._specs(task)[0]
            Prober(self.loaded.code, spec.search.trial_timeout).probe(baseline_config(spec).as_in_training())
            raise

    def _settle_order(self, task: int, safeguards: Safeguards, seconds_used: float) -> list[str]:
        """Probes the env, and makes it sequential if whole episodes do not repeat.

        It may carry something over only from an episode's end, or hide that behind noise of its own.
        """
        needs_random_score = self.loaded.experiment.kind != "training"
        written = self._specs(task)[0]
        spec, facts = probe_env(
            written, self.loaded.code, needs_random_score, self.say, self.known, seconds_used
        )
        env = spec.env
        # A native vector loses most by playing in turn, so there that takes the clear finding of the replays.
        is_settled = env.sequential or env.is_only_vector or safeguards.is_only_noisy
        is_needed = facts.behaviour.repeats is False and not is_settled
        if safeguards.is_reproducible and (is_needed or env.sequential):
            # Each evaluation, on its new env, may play the same episodes whatever its seed is.
            behaviour = replace(facts.behaviour, repeats=True, varies=None)
            self.known[key_of_env(written)] = replace(facts, behaviour=behaviour)
        if not is_needed:
            return []
        self._set(task, {"sequential": True})
        return [f"{IN_TURN}, as a seed does not fix them"]

    def _adopt(self, task: int, safeguards: Safeguards) -> None:
        self._set(task, safeguards.keys)
        if safeguards.episode_cap is None:
            return
        self._episode_cap = cap = max(safeguards.episode_cap, self._episode_cap or 0)
        self.loaded = replace(self.loaded, experiment=self.loaded.experiment.with_eval(max_episode_steps=cap))

    def _set(self, task: int, keys: dict[str, Any]) -> None:
        if not keys:
            return
        loaded = self.loaded
        if loaded.experiment.file is None:
            env = loaded.spec.env.model_copy(update=keys)
            experiment = Experiment.of(loaded.spec.model_copy(update={"env": env}), loaded.experiment.kind)
        else:
            file = ExpandedFile(loaded.experiment.to_data(), loaded.origin)
            file.envs[task].update(keys)
            for algo_section in file.per_algo.values():
                if "vec_env" in keys and "vec_env" in (algo_section.get("env") or {}):
                    tree.put(algo_section, ("env", "vec_env"), keys["vec_env"])
            experiment = read_experiment(file.data, loaded.origin)
        self.loaded = replace(loaded, experiment=experiment)
