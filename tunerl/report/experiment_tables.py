"""Texts and tables about an experiment's algorithms and envs, shared by the terminal and the report page."""

from tunerl.findings import ranking
from tunerl.planning.sizes import count_finalists, expected_share, usual_sizes
from tunerl.report.wording import NOTHING, count, duration, number
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.experiment import Experiment
from tunerl.spec.search_keys import MAX_TRIALS

Rows = list[list[str]]


def steps_text(experiment: Experiment) -> str:
    """The steps of a whole trial, as text."""

    def of(algo: str) -> str:
        return " + ".join(f"{spec.total_timesteps:,}" for spec in experiment.specs[algo])

    if len(set(map(of, experiment.specs))) == 1:
        return f"{of(experiment.first.algo)} steps"
    return ", ".join(f"{of(algo)} steps with {algo}" for algo in experiment.specs)


def plan_lines(experiment: Experiment, trials: int) -> list[str]:
    """The trainings and steps of each phase of a search, before a time budget has its say."""
    lines = []
    if steps_text(experiment) != f"{experiment.most_steps:,} steps":
        lines.append(f"a trial {steps_text(experiment)}")
    settings = experiment.settings
    seeds = settings.search.seeds_per_trial
    times_seeds = f" x {seeds} seeds" if seeds > 1 else ""
    steps = experiment.most_steps
    if trials == MAX_TRIALS and settings.search.time_budget:
        lines.append(f"search  as many trials{times_seeds} of up to {steps:,} steps as the time allows")
        if settings.confirm:
            lines += ["confirm the best few on fresh seeds", "test    winner and baseline on further seeds"]
        return lines

    sizes = usual_sizes(settings, trials)
    phases = [("search", f"{count(trials, 'trial')}{times_seeds}", trials * seeds)]
    if settings.confirm and sizes.confirmations:
        finalists = min(count_finalists(settings.confirm, sizes.confirmations), trials)
        how = "on fresh seeds, dropping clear losers"
        if settings.confirm.seeds != "auto":
            how = f"x {settings.confirm.seeds} fresh seeds"
        phases.append(("confirm", f"the best {finalists} {how}", sizes.confirmations))
    if sizes.test_seeds:
        phases.append(
            ("test", f"winner and baseline x {sizes.test_seeds} further seeds", 2 * sizes.test_seeds)
        )
    lines += [f"{name:<8}{what}, up to {trainings * steps:,} steps" for name, what, trainings in phases]

    most_steps = steps * sum(trainings for _, _, trainings in phases)
    saved_steps = round(steps * trials * seeds * (1 - expected_share(experiment, trials)))
    total = f"in all  up to {most_steps:,} steps"
    if saved_steps:
        total += f", about {most_steps - saved_steps:,} with early stopping"
    return [*lines, total]


def algo_rows(state: RunState) -> Rows:
    """A table of each algorithm's best trial, with a header row. Empty if there is one algorithm."""
    if len(state.experiment.specs) == 1:
        return []
    if state.is_race:
        return _algo_rows_of_race(state)
    confirmed = ranking.confirmed_scores(state)
    rows = [["Algorithm", "Steps", "Trials", "Best trial", "Search score", "Confirmed"]]
    for algo, trial in ranking.best_of_each_algo(state).items():
        tried = sum(state.algo_of(other) == algo for other in state.in_phase("search"))
        best = [trial.id, number(trial.score), number(confirmed.get(trial.id))] if trial else [NOTHING] * 3
        rows.append([algo, f"{state.experiment.steps_of(algo):,}", f"{tried:,}", *best])
    return rows


def _algo_rows_of_race(state: RunState) -> Rows:
    by_algo: dict[str, list[Trial]] = {}
    for trial in ranking.rank_trials(state)[:1] + ranking.leaderboard(state):
        trials = by_algo.setdefault(state.algo_of(trial), [])
        if trial not in trials:
            trials.append(trial)
    rows = [["Algorithm", "Trials", "Best trial", "Steps", "Time", "Race score"]]
    for algo, trials in by_algo.items():
        best = trials[0]
        score = number(best.curve[-1].score if best.curve else None)
        rows.append([algo, f"{len(trials):,}", best.id, f"{best.timesteps:,}", duration(best.seconds), score])
    return rows
