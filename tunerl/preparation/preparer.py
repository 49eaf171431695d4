"""Checks an experiment against SB3 and its envs, and settles all that its file left open."""

import re
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

from tunerl.checks.memory import most_buffer_rows
from tunerl.checks.preflight import Preflight, check_spec, probe_env
from tunerl.checks.probe import EnvFacts
from tunerl.checks.size_limits import fit_to_size_limits
from tunerl.checks.unknown_names import check_all_names
from tunerl.errors import TunerlError
from tunerl.planning.sizes import affordable_test_seeds, count_trials, with_trials
from tunerl.preparation import automatic
from tunerl.preparation.checked import CheckedExperiment
from tunerl.preparation.evaluations import with_early_episodes, with_race_evaluations
from tunerl.preparation.parallel_steps import describe_second_thread
from tunerl.preparation.progress import with_progress
from tunerl.preparation.safe_envs import SafeEnvs
from tunerl.preparation.timings import (
    TaskCost,
    make_timing,
    time_config,
    timing_warnings,
    typical_config,
    usual_costs,
)
from tunerl.preparation.warm_start import Source, in_turns, take_configs, with_fresh_seeds
from tunerl.processes.gpus import gpus_as_requested
from tunerl.report.wording import duration
from tunerl.space.built_in_spaces import with_common_space
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.spacefile.expansion import STEPS, ExpandedFile, is_auto, read_experiment
from tunerl.spacefile.loading import SpaceFile
from tunerl.spec import tree
from tunerl.spec.experiment import ALGO, Data, Experiment
from tunerl.spec.model import UNLIMITED_STEPS, Spec
from tunerl.spec.problems import SpecError

# The most time for timing one algorithm, in seconds and as a share of the time budget.
_MOST_SECONDS_TO_MEASURE = 10
_SHARE_TO_MEASURE = 0.04
# Keys whose value may suit one algorithm and not another.
_ALGORITHM_KEYS = ("hyperparams", "policy", "init_from", "engine")
_ABOUT_A_GPU = re.compile(r"\b(CUDA|GPUs?\b)")
_ADVICE_ON_HIDDEN_GPUS = (
    "With resources.gpus = 0, tunerl hides this machine's GPUs. If your code needs one, give each trial a share, "
    "such as 0.25, or set resources.hide_gpus: false."
)


class Preparer:
    """Turns a loaded space file into a `CheckedExperiment`.

    Use it within `loaded.code.entered()` and `loaded.origin.locating()`.

    :param earlier: The runs and studies to start warm from.
    :param workers: How many trials will run at a time, for `total_timesteps: auto`.
    """

    def __init__(
        self,
        loaded: SpaceFile,
        earlier: list[Source],
        workers: int,
        say: Callable[[str], None] | None,
    ) -> None:
        self._loaded = loaded
        self._earlier = earlier
        self._workers = workers
        self._say = say
        self._known_envs: dict[str, EnvFacts] = {}
        self._costs: dict[str, list[TaskCost]] = {}
        self._choices: list[str] = []
        self._notes: list[str] = []
        self._chooses_algo = False
        self._open_ended: list[str] = []
        """The algorithms whose steps `auto` has chosen."""

    def prepare(self) -> CheckedExperiment:
        resources = self._loaded.spec.resources
        try:
            with gpus_as_requested(resources), self._loaded.origin.locating():
                return self._prepare()
        except TunerlError as error:
            if not resources.sees_gpus and _ABOUT_A_GPU.search(str(error)):
                error.args = (f"{error}\n{_ADVICE_ON_HIDDEN_GPUS}",)
            raise

    def _prepare(self) -> CheckedExperiment:
        check_all_names(self._loaded)
        envs = SafeEnvs(self._loaded, self._known_envs, self._say, self._workers)
        self._loaded = envs.settle()
        self._notes += envs.warnings
        self._choices += envs.choices
        if (file := self._loaded.experiment.file) is not None:
            self._chooses_algo = is_auto(file.get(ALGO))
            if self._chooses_algo:
                self._choose_algorithms()
            self._choose_steps(may_drop=self._chooses_algo)
        # After the last rewrite: this spells out every default, which a rewrite would take for the user's.
        if self._earlier:
            search = with_fresh_seeds(self._loaded.spec, self._earlier).search
            experiment = self._loaded.experiment.with_shared(search=search)
            self._loaded = replace(self._loaded, experiment=experiment)
        checked = self._settle({algo: self._check(algo) for algo in self._loaded.experiment.specs})
        choices = checked.choices + describe_second_thread(checked.checked)
        return replace(checked, step_timings=envs.step_timings, choices=choices)

    @property
    def _file(self) -> ExpandedFile:
        return ExpandedFile(self._loaded.experiment.to_data(), self._loaded.origin)

    def _rewrite(self, data: Data) -> None:
        self._loaded = replace(self._loaded, experiment=read_experiment(data, self._loaded.origin))

    def _probe(self, algo: str) -> tuple[list[Spec], list[EnvFacts]]:
        probed = []
        needs_random_score = self._loaded.experiment.kind != "training"
        specs = self._loaded.experiment.specs[algo]
        for task, spec in enumerate(with_progress(specs, "Checking", self._say)):
            with self._loaded.origin_of(algo, task).locating():
                probed.append(
                    probe_env(spec, self._loaded.code, needs_random_score, self._say, self._known_envs)
                )
        return [spec for spec, _ in probed], [env for _, env in probed]

    def _check(self, algo: str) -> list[Preflight]:
        specs, envs = self._probe(algo)
        is_built_in = specs[0].hyperparams is None
        if is_built_in:
            rows = min(
                most_buffer_rows(spec, env, self._workers) for spec, env in zip(specs, envs, strict=True)
            )
            specs = with_common_space(specs, [env.kind for env in envs], rows)
        preflights = self._check_specs(algo, specs, envs, is_built_in)
        if self._loaded.experiment.kind == "search" and (hyperparams := fit_to_size_limits(preflights)):
            choice = f"{algo}: networks that are too large for search.require are left out"
            if choice not in self._choices:
                self._choices.append(choice)
            specs = [spec.model_copy(update={"hyperparams": hyperparams}) for spec in specs]
            return self._check_specs(algo, specs, envs, is_built_in)
        return preflights

    def _check_specs(
        self, algo: str, specs: list[Spec], envs: list[EnvFacts], is_built_in: bool
    ) -> list[Preflight]:
        preflights = []
        all_envs = list(zip(specs, envs, strict=True))
        for task, (spec, env) in enumerate(with_progress(all_envs, f"Checking {algo}", self._say)):
            with self._loaded.origin_of(algo, task).locating():
                try:
                    preflights.append(check_spec(spec, env, is_built_in, all_envs))
                except SpecError as error:
                    raise self._with_its_place(error, algo, task) from error.__cause__
        return preflights

    def _with_its_place(self, error: SpecError, algo: str, task: int) -> SpecError:
        """The error, with the algorithm or env that it is about: a shared key may be wrong for only one."""
        experiment = self._loaded.experiment
        problem = error.problem
        if self._loaded.origin_of(algo, task).in_file(error.path) == error.path:
            if len(experiment.specs) > 1 and error.path[0] in _ALGORITHM_KEYS:
                problem += f" That is for {algo}: what suits one algorithm only goes under `per_algo`."
            if experiment.listed_names:
                problem += f" The env is {experiment.listed_names[task]}."
        return SpecError(error.path, problem, error.value)

    def _choose_algorithms(self) -> None:
        file = self._file
        finalist_seconds = 0.0
        if self._loaded.experiment.is_race:
            finalist_seconds = automatic.seconds_of_a_trial(self._loaded.spec.search, self._workers)
        _, envs = self._probe(file.algos[0])
        suitable, reason = automatic.suitable_algorithms(envs, finalist_seconds)
        self._choices.append(f"algo: {' or '.join(suitable)}, as {reason}")
        self._keep(list(dict.fromkeys(suitable + file.named_algos)))

    def _keep(self, algos: list[str]) -> None:
        """Rewrites the experiment so that it has only these algorithms."""
        file = self._file
        unused = [
            algo for algo in file.per_algo if algo not in algos and file.per_algo[algo].keys() - {STEPS}
        ]
        self._notes += [f"per_algo.{algo} is not used, as `algo: auto` left it out." for algo in unused]
        per_algo = {algo: keys for algo, keys in file.per_algo.items() if algo in algos}
        self._rewrite(file.data | {ALGO: {"choice": algos}, "per_algo": per_algo})

    def _choose_steps(self, may_drop: bool) -> None:
        file = self._file
        seconds = automatic.seconds_of_a_trial(self._loaded.spec.search, self._workers)
        steps = {}
        paces = {}
        for algo in file.algos:
            open_tasks = [task for task in range(len(file.envs)) if file.steps(algo, task) is None]
            if not open_tasks:
                continue
            costs = self._time(algo)
            fixed = [cost for task, cost in enumerate(costs) if task not in open_tasks]
            open_ended = [costs[task] for task in open_tasks]
            steps[algo] = automatic.steps_within(seconds, fixed, open_ended)
            paces[algo] = len(open_ended) / automatic.seconds_per_step(open_ended)
        if not steps:
            return
        for algo in steps:
            tree.put(file.data, ("per_algo", algo, STEPS), steps[algo])
        self._rewrite(file.data)
        self._open_ended = list(steps)
        dropped = [algo for algo in automatic.too_slow(steps) if may_drop and algo not in file.named_algos]
        where = " on each env" if len(file.envs) > 1 else ""
        for algo in steps:
            choice = (
                f"{steps[algo]:,} steps{where}, as it trains about {paces[algo]:,.0f} a second here, "
                f"and the budget allows {duration(seconds)} for a trial"
            )
            if self._loaded.experiment.is_race:
                choice = f"about {steps[algo]:,} steps for a finalist, at {paces[algo]:,.0f} a second here"
            if algo in dropped:
                choice = f"left out, as it would get only {steps[algo]:,} steps"
            self._choices.append(f"{algo}: {choice}")
        kinds = [cost.preflight.env.kind for cost in self._costs[next(iter(steps))]]
        budget = self._loaded.spec.search.time_budget or 0
        gpus = self._loaded.spec.resources.gpus
        self._notes += automatic.warn_of_few_steps(max(steps.values()), kinds, budget, gpus)
        if dropped:
            self._keep([algo for algo in file.algos if algo not in dropped])

    def _time(self, algo: str) -> list[TaskCost]:
        tasks = self._check(algo)
        budget = self._loaded.spec.search.time_budget or 0
        seconds = min(_SHARE_TO_MEASURE * budget, _MOST_SECONDS_TO_MEASURE)
        self._costs[algo] = time_config(
            tasks, typical_config(tasks[0]), self._loaded.code, seconds, self._say
        )
        return self._costs[algo]

    def _settle(self, preflights: dict[str, list[Preflight]]) -> CheckedExperiment:
        specs = {algo: [task.spec for task in tasks] for algo, tasks in preflights.items()}
        experiment = self._loaded.experiment.with_specs(specs)
        space = ExperimentSpace(experiment)
        given = []
        for at in preflights[experiment.first.algo][0].written:
            algo = self._file.algo_at(at) if experiment.file else experiment.first.algo
            given.append(space.of_algo(algo, preflights[algo][0].written[at]))
        given = in_turns(given)
        experiment = with_trials(experiment, count_trials(experiment, given))
        experiment = _with_test_seeds(experiment, preflights)
        experiment, interval = self._settle_evaluations(experiment, preflights)
        preflights = {
            algo: [replace(task, spec=spec) for task, spec in zip(tasks, experiment.specs[algo], strict=True)]
            for algo, tasks in preflights.items()
        }
        baselines = {algo: tasks[0].baseline for algo, tasks in preflights.items()}
        runs, warnings = take_configs(self._earlier, space, baselines, self._chooses_algo)
        self._notes += warnings
        self._notes += timing_warnings([cost for algo in preflights for cost in self._costs.get(algo, [])])
        evaluations = experiment.settings.n_evaluations
        timings = [
            make_timing(costs, evaluations) for algo, costs in self._costs.items() if algo in preflights
        ]
        if experiment.is_race:
            experiment = _without_step_limits(experiment, self._open_ended)
        return CheckedExperiment(
            experiment, preflights, given, runs, self._choices, self._notes, timings, interval
        )

    def _settle_evaluations(
        self, experiment: Experiment, preflights: dict[str, list[Preflight]]
    ) -> tuple[Experiment, float | None]:
        """The experiment with its numbers of episodes, and for a race by the clock the seconds between evaluations."""
        search = experiment.settings.search
        if experiment.kind != "search":
            return experiment, None
        if not (experiment.is_race and search.time_budget):
            costs_by_algo = [self._costs_of(tasks) for tasks in preflights.values()]
            return with_early_episodes(experiment, costs_by_algo), None
        costs = [(self._costs.get(algo) or self._time(algo))[0] for algo in preflights]
        return with_race_evaluations(experiment, costs, automatic.seconds_of_a_trial(search, self._workers))

    def _costs_of(self, tasks: list[Preflight]) -> list[TaskCost]:
        """The costs of a typical config at the final steps: from its timing, or else on a usual machine."""
        if timed := self._costs.get(tasks[0].spec.algo):
            return [cost.with_steps_of(task) for cost, task in zip(timed, tasks, strict=True)]
        return [TaskCost(task, typical_config(tasks[0]), None) for task in tasks]


def _without_step_limits(experiment: Experiment, algos: list[str]) -> Experiment:
    """Removes these algorithms' step limits, a forecast that sized the space, so only the clock ends a training."""
    specs = dict(experiment.specs)
    file = experiment.to_data()
    for algo in specs.keys() & algos:
        specs[algo] = [spec.model_copy(update={STEPS: UNLIMITED_STEPS}) for spec in specs[algo]]
        del file["per_algo"][algo][STEPS]
    return replace(experiment, specs=specs, file=file) if algos else experiment


def _with_test_seeds(experiment: Experiment, preflights: dict[str, list[Preflight]]) -> Experiment:
    """Settles `confirm.test_seeds: auto`, unless a time budget is to size the test.

    It goes by the costs on a usual machine, so that a file gives the same test anywhere.
    """
    confirm = experiment.settings.confirm
    if not confirm or confirm.test_seeds != "auto" or experiment.settings.search.time_budget:
        return experiment
    seconds_of_pair = fmean(sum(map(_seconds_of_test_seed, tasks)) for tasks in preflights.values())
    seeds = affordable_test_seeds(seconds_of_pair)
    return experiment.with_shared(confirm=confirm.model_copy(update={"test_seeds": seeds}))


def _seconds_of_test_seed(preflight: Preflight) -> float:
    costs = usual_costs(preflight)
    return costs.seconds(preflight.baseline) + costs.seconds(typical_config(preflight))
