"""What the page says of one trial: its result, and why it ended."""

from contextlib import suppress

from tunerl.report.several_envs import mark_partial, score_on_env
from tunerl.report.wording import NOTHING, duration, number, shorten
from tunerl.runs.folder import RunFolder
from tunerl.runs.records import FAILED_STATES, Trial
from tunerl.runs.state import RunState
from tunerl.secrecy.masking import mask_error

# These limits keep a page small enough to send. The trials' folders have everything.
_MOST_TRACEBACKS = 200
_TRACEBACK_LENGTH = 5000


def result_rows(state: RunState, trial: Trial) -> list[tuple[str, str]]:
    engine = f"{trial.engine} ({trial.engine_reason})" if trial.engine_reason else trial.engine
    score_label = "Scaled score" if state.listed_tasks else "Score"
    rows = {
        score_label: mark_partial(trial, number(trial.score)),
        "Steps": f"{trial.timesteps:,}",
        "Time": duration(trial.total_seconds),
        "Seeds": ", ".join(map(str, trial.seeds)),
        "Engine": engine or NOTHING,
    }
    for index, task in state.listed_tasks.items():
        if (score := score_on_env(state, trial, index)) is not None:
            rows[f"On {task.name}"] = number(score)
    if cut := sum(evaluation.cut_episodes for evaluation in trial.evaluations):
        rows["Episodes cut short"] = f"{cut:,}"
    return list(rows.items())


def why_pruned(state: RunState, trial: Trial) -> str | None:
    """A sentence on where a trial was pruned, and the cutoff that it missed. None if it was not pruned."""
    if trial.state != "pruned":
        return None
    if trial.is_too_large:
        return f"It did not train, as its {trial.weights:,} weights miss search.require."
    if not trial.curve:
        return "It was pruned before its first evaluation, as the search ended."
    if state.is_race:
        return (
            f"It was left behind in the race after {duration(trial.seconds)} and {trial.timesteps:,} steps."
        )
    where = (
        f"It was pruned at evaluation {trial.index} of {trial.n_evaluations}, after {trial.timesteps:,} steps"
    )
    if not trial.stopped_early:
        return f"{where}, as {_why_cut_short(state)}."
    scale = " on the common scale, over the envs so far" if state.listed_tasks else ""
    scored = f"{where}, where it scored {number(trial.curve[-1].value)}{scale}."
    if trial.cutoff is None:
        return f"{scored} The scheduler, {state.settings.search.scheduler.label}, recorded no cutoff."
    better = "more" if state.metric.sign > 0 else "less"
    return f"{scored} To go on it needed {number(trial.cutoff)} or {better}."


def _why_cut_short(state: RunState) -> str:
    """What in this run can prune a trial whatever its own results."""
    search = state.settings.search
    is_timed_population = state.has_deadline and search.scheduler.changes_values
    causes = {
        "the search had reached its target": state.target_reached,
        "the stopper had ended the search": search.stopper is not None,
        "the time budget was too short for the whole population": is_timed_population,
    }
    return " or ".join(cause for cause, applies in causes.items() if applies) or "the search had ended"


def tracebacks(folder: RunFolder, state: RunState, first: list[str]) -> dict[str, str]:
    """The failed trials' `error.txt` by id. Where there are too many, the ids in `first` are among them."""
    failed = [trial.id for trial in state.trials.values() if trial.state in FAILED_STATES]
    texts = {}
    for trial_id in list(dict.fromkeys(first + failed))[:_MOST_TRACEBACKS]:
        with suppress(OSError):
            text = folder.trial(trial_id).error.read_text("utf-8", "replace")
            texts[trial_id] = shorten(mask_error(text.strip()), _TRACEBACK_LENGTH)
    return texts
