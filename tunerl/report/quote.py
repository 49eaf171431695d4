"""The paragraph that describes a run's result for a paper."""

from tunerl.findings.ranking import Best
from tunerl.findings.seed_scores import SeedScores
from tunerl.report.experiment_tables import steps_text
from tunerl.report.several_envs import describe_scale
from tunerl.report.verdict import env_caveats, failed_seeds, reliability, score_text, verdict_sentences
from tunerl.report.winner_history import describe_tests, has_reused_test_seeds
from tunerl.report.wording import algo_name, count, duration, horizon_text, own_score_label, with_interval
from tunerl.runs.state import RunState


def write_quote(state: RunState, best: Best | None) -> str | None:
    """The paragraph, or None until the run has finished with a test score."""
    if state.is_race and state.status == "finished" and best and best.agent:
        return " ".join([_of_race(state), *verdict_sentences(state, best)])
    if state.status != "finished" or not (best and best.test and best.baseline and best.difference):
        return None
    if state.is_search:
        sentences = _of_search(state, best, best.test, best.baseline)
        baseline_name = "baseline"
    else:
        sentences = [_of_seeds(state, best, best.test)]
        baseline_name = "config"
    sentences += (
        reliability(state, best, baseline_name) + failed_seeds(best, baseline_name) + env_caveats(state)
    )
    return " ".join(sentences)


def _of_race(state: RunState) -> str:
    experiment = state.experiment
    configs = count(state.n_search_trials, "config")
    return (
        f"We raced {configs} of {experiment.algo_label} on {experiment.env_label} with tunerl, for "
        f"{duration(state.elapsed)} on {count(state.most_workers, 'worker')}, and kept the best model."
    )


def _of_seeds(state: RunState, best: Best, test: SeedScores) -> str:
    experiment = state.experiment
    length = horizon_text(state.trials[best.trial].horizon)
    return (
        f"Trained for {length} on each of {len(test.counted)} seeds, {experiment.algo_label} scored "
        f"a {experiment.score_label(test.objective)} of {score_text(test)} on {experiment.env_label}."
    )


def _of_search(state: RunState, best: Best, test: SeedScores, baseline: SeedScores) -> list[str]:
    experiment = state.experiment
    search = state.settings.search
    trials = count(state.n_search_trials, "trial")
    method = f"scheduler: {search.scheduler.label}"
    if not search.scheduler.changes_values:
        method = f"searcher: {search.searcher.label}; {method}"
    sentences = [
        f"We tuned {experiment.algo_label} on {experiment.env_label} with tunerl, in {trials} of up to "
        f"{steps_text(experiment)} ({method})."
    ]

    seeds = f"{len(test.counted)} seeds"
    if not has_reused_test_seeds(state):
        seeds += " that played no part in the choice"
    if len(experiment.specs) > 1:
        sentences.append(f"The chosen algorithm is {algo_name(experiment.algo_of(best.params))}.")
    trained = (
        f"Trained again on {seeds}, the chosen settings scored a {own_score_label(state, test.objective)} of"
    )
    scored = f"{trained} {score_text(test)}"
    if state.listed_tasks:
        sentences += [f"{trained} {_list_env_scores(best)}.", describe_scale(state)]
        scored = f"On that scale they scored {score_text(test)}"
    if best.is_baseline:
        sentences.append(f"{scored}. They are the baseline's.")
    else:
        sentences.append(f"{scored}, against {score_text(baseline)} for the baseline.")
    if best.difference and best.difference.low < best.difference.high:
        sentences.append(f"The difference, {_method_of(best, test)}, is {with_interval(best.difference)}.")
    sentences += describe_tests(state)

    if earlier := sum(run.trials for run in state.header.warm_start):
        sentences.append(f"The search began with the best configs of {count(earlier, 'earlier trial')}.")
    if state.trials[best.trial].candidate.earlier:
        sentences.append(
            "The chosen settings are a schedule, which each of those seeds replayed from scratch."
        )
    return sentences


def _list_env_scores(best: Best) -> str:
    parts = []
    for env, result in best.by_env.items():
        part = f"{score_text(result.test)} on {env}" if result.test else f"nothing on {env}"
        if result.baseline and not best.is_baseline:
            part += f", against {score_text(result.baseline)} for the baseline"
        parts.append(part)
    return "; ".join(parts)


def _method_of(best: Best, test: SeedScores) -> str:
    if test.strata:
        return "stratified by env"
    return "seed by seed" if best.is_paired else "by Welch's method"
