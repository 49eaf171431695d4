"""The report's account of the method, with what a paper's appendix needs."""

from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import Any

from tunerl.findings import ranking
from tunerl.formats import yaml_io
from tunerl.planning.sizes import count_finalists
from tunerl.report.experiment_tables import steps_text
from tunerl.report.race_wording import describe_plan
from tunerl.report.shortfalls import planned_test_seeds, sizes_without_budget, was_confirmation_short
from tunerl.report.wording import (
    count,
    duration,
    horizon_text,
    number,
    on_task,
    phase_label,
    phases_in_order,
    setting,
    settings,
    trial_limit,
    warm_start,
)
from tunerl.runs.rounds import Round
from tunerl.runs.state import RunState
from tunerl.space.distributions import Choice
from tunerl.space.space import short_name
from tunerl.spec.methods import Method

_OBJECTIVES = {"final": "the last evaluation", "best": "the best evaluation", "mean": "the mean evaluation"}
_UNTIL = {
    "target": ", until the target was met",
    "time_budget": ", until time ran out",
    "searcher": ", until the searcher had no more",
    "stopper": ", until the stopper ended the search",
    "finish": ", until a user finished the search",
}


def space_rows(state: RunState) -> list[tuple[str, str, str]]:
    """For each parameter: its name, its kind of distribution, and its values."""
    rows: list[tuple[str, str, str]] = []
    for name, parameter in state.space.parameters.items():
        distribution = parameter.distribution
        leaf = state.space.leaf_of(parameter)
        separator = ", " if isinstance(distribution, Choice) else " to "
        values = separator.join(_exact_text(value) for value in distribution.extremes())
        if "schedule" in leaf:
            values += f"; {leaf['schedule']} schedule"
        for parent, wanted in leaf.get("when", {}).items():
            values += f"; when {parent} is {setting(wanted)}"
        rows.append((short_name(name), distribution.kind, values))
    return rows


def _exact_text(value: object) -> str:
    """A value of the space as text. Unlike `setting`, it keeps 12 digits of a float."""
    return f"{value:.12g}" if isinstance(value, float) else setting(value)


def _with_options(method: Method) -> str:
    name = method.label
    options = method.options
    if not options:
        return name
    listed = ", ".join(f"{key} {setting(value)}" for key, value in options.items())
    return f"{name} ({listed})"


def _confirmation(state: RunState) -> str:
    """Describes confirmation: its plan, or once the run has finished, what really ran."""
    confirm = state.settings.confirm
    if not confirm:
        return "off"
    confirmed_in = ranking.deciding_round(state)
    confirmations = sizes_without_budget(state).confirmations
    is_over = state.status == "finished"
    had_no_rival = len(confirmed_in.finalists) == 1 and not was_confirmation_short(state)
    if not confirmed_in.seeds_ranked and (not confirmations or (is_over and had_no_rival)):
        return "not needed, with one finalist"
    if confirm.seeds == "auto":
        if is_over:
            return _describe_auto_confirmation(confirmed_in)
        return "the best few, on further seeds until one leads clearly"

    top = min(count_finalists(confirm, confirmations), state.trial_limit)
    plan = f"the top {top}, on {count(confirm.seeds, 'seed')} each"
    if not is_over:
        return plan
    ran = "not run"
    if confirmed_in.seeds_ranked:
        ran = f"the top {len(confirmed_in.finalists)}, on {count(confirmed_in.seeds_ranked, 'seed')} each"
    if ran == plan:
        return ran
    return f"{ran}; the plan was the top {top} on {count(confirm.seeds, 'seed')}"


def _describe_auto_confirmation(confirmed_in: Round) -> str:
    """Describes what ran with `confirm.seeds: auto`, where each finalist has its own number of seeds."""
    if not confirmed_in.seeds_ranked:
        return "not run"
    *first, last = (str(confirmed_in.seeds_counted[trial_id]) for trial_id in confirmed_in.finalists)
    top = len(confirmed_in.finalists)
    return f"the top {top}, on {', '.join(first)} and {last} seeds, as clear losers dropped out"


def budget_rows(state: RunState) -> list[tuple[str, str]]:
    """The (label, text) rows that describe the run's method and budget."""
    search = state.settings.search
    direction = "higher" if search.mode == "max" else "lower"
    time = f"{duration(state.elapsed)}, on {count(state.most_workers, 'worker')}"
    if state.has_deadline:
        time += f"; the budget was {duration(state.deadline)}"
    score = _OBJECTIVES[search.objective]
    if state.is_race:
        rows = _race_rows(state)
        score = "each trial's best model"
    elif state.is_search:
        rows = _search_rows(state)
    else:
        rows = _training_rows(state)
    target = "" if search.target is None else number(search.target)
    rows |= {
        "Chosen": "; ".join(state.header.choices),
        "Evaluation": _evaluation(state),
        "Score": f"{state.experiment.metric_label} of {score}; {direction} is better",
        "Target": target,
        "Random policy": _random_policy(state),
        "Time": time,
        "Engine": ", ".join(sorted({trial.engine for trial in state.trials.values() if trial.engine})),
    }
    return [(name, text) for name, text in rows.items() if text]


def _trials_run(state: RunState) -> str:
    until = _UNTIL.get(state.round.search_ended_by or "", "")
    return f"{len(state.in_phase('search')):,}{trial_limit(state)}{until}"


def _search_rows(state: RunState) -> dict[str, str]:
    search = state.settings.search
    searcher = "" if search.scheduler.changes_values else _with_options(search.searcher)
    stopper = _with_options(search.stopper) if search.stopper else ""
    test = ""
    if test_seeds := planned_test_seeds(state):
        test = f"winner and baseline, on {test_seeds} seeds each"
    return {
        "Trials": _trials_run(state),
        "Each trial": f"up to {steps_text(state.experiment)}, on {count(search.seeds_per_trial, 'seed')}",
        "Searcher": searcher,
        "Tried first": "; ".join(map(settings, state.experiment.to_data()["search"]["try_first"])),
        "Warm start": warm_start(state),
        "Scheduler": _with_options(search.scheduler),
        "Stopper": stopper,
        "Confirm": _confirmation(state),
        "Test": test,
    }


def _race_rows(state: RunState) -> dict[str, str]:
    plan = describe_plan(state.race.plan) if state.race else ""
    test = state.round.test
    test_text = ""
    if test and test.seeds:
        test_text = f"winner and baseline, on {test.seeds} seeds each"
    return {
        "Race": plan,
        "Trials": f"{len(state.in_phase('search')):,}",
        "Searcher": _with_options(state.settings.search.searcher),
        "Warm start": warm_start(state),
        "Test": test_text,
    }


def _training_rows(state: RunState) -> dict[str, str]:
    first = next(iter(state.trials.values()), None)
    length = horizon_text(first.horizon) if first else ""
    if state.experiment.kind == "training":
        return {"Training": length}
    each_trial = f"up to {length}, on 1 seed" if length else ""
    return {"Trials": _trials_run(state), "Each trial": each_trial}


def _evaluation(state: RunState) -> str:
    options = state.settings.eval
    kind = "deterministic" if options.deterministic else "stochastic"
    episodes = count(options.episodes, f"{kind} episode")
    if options.episodes_before_last < options.episodes:
        episodes += f" at the end, and before that {options.episodes_before_last}"
    if (interval := state.header.evaluation_interval) is not None:
        return f"{episodes} about every {duration(interval)}"
    intervals = {spec.eval_every for spec in state.experiment.every_spec}
    is_by_clock = state.has_timed_trainings and options.every is None
    if len(intervals) > 1 or is_by_clock:
        return f"{episodes} {state.settings.n_evaluations} times in a training"
    return f"{episodes} every {intervals.pop():,} steps"


def _random_policy(state: RunState) -> str:
    measured = [task for task in state.tasks if task.random_return is not None]
    returns = ", ".join(number(task.random_return) + on_task(task) for task in measured)
    return f"a return of {returns}" if returns else "not measured"


def seed_rows(state: RunState) -> list[tuple[str, str, str, str]]:
    """For each phase that has begun: its name, training seeds, evaluation seeds and env steps."""
    return [
        (
            phase_label(state, phase),
            _list_seeds(seed for trial in trials for seed in trial.seeds),
            _list_seeds(trial.eval_seed for trial in trials),
            f"{sum(trial.timesteps * trial.width for trial in trials):,}",
        )
        for phase in phases_in_order(state)
        if (trials := state.in_phase(phase))
    ]


def _list_seeds(seeds: Iterable[int]) -> str:
    """The seeds as text. A long list with equal gaps is abbreviated."""
    unique = list(dict.fromkeys(seeds))
    gaps = {after - before for before, after in pairwise(unique)}
    if len(unique) > 5 and len(gaps) == 1:
        return f"{unique[0]}, {unique[1]}, \N{HORIZONTAL ELLIPSIS}, {unique[-1]} ({len(unique):,} seeds)"
    return ", ".join(map(str, unique))


def hardware_rows(state: RunState) -> list[tuple[str, str]]:
    labels = {"cpu": "CPU", "memory_gb": "Memory, GB"}
    rows = [(labels.get(key, key.capitalize()), text) for key, text in _history_rows(state.hardware)]
    # The GPU's name comes from the trials, as the driver's machine may have another GPU, or none.
    if names := sorted({trial.gpu for trial in state.trials.values() if trial.gpu}):
        rows.append(("GPU", f"{', '.join(names)}; {state.settings.resources.gpus:g} for each trial"))
    return rows


def version_rows(state: RunState) -> list[tuple[str, str]]:
    return _history_rows(state.versions)


def _history_rows(commands: list[dict[str, Any]]) -> list[tuple[str, str]]:
    """A (key, value) row for each key. A value that changed at a resume reads like "2.8, then 2.9"."""
    keys = dict.fromkeys(key for command in commands for key in command)
    rows = []
    for key in keys:
        texts = [setting(command[key]) for command in commands if key in command]
        without_repeats = [text for text, _ in groupby(texts)]
        rows.append((key, ", then ".join(without_repeats)))
    return rows


def space_file(state: RunState) -> str:
    """The space file as YAML with every default spelled out, but without local folders, trackers or their passwords."""
    data = state.experiment.to_data()
    destinations = ("wandb", "mlflow", "mirror")
    data["log"] = {key: value for key, value in (data.get("log") or {}).items() if key not in destinations}
    data["search"]["warm_start"] = [run.name for run in state.header.warm_start]
    left_out = ["root"] if state.is_search else ["root", "confirm"]
    return yaml_io.dump({key: value for key, value in data.items() if key not in left_out})
