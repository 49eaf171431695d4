"""What a run found and how far to trust it, in sentences."""

import math
from statistics import fmean

from tunerl.analysis.intervals import LEAST_SEEDS_FOR_VERDICT
from tunerl.findings import ranking
from tunerl.findings.insights import head_start
from tunerl.findings.ranking import Best
from tunerl.findings.seed_scores import SeedScores
from tunerl.report.race_wording import describe_agent
from tunerl.report.shortfalls import planned_test_seeds, sizes_without_budget, was_confirmation_short
from tunerl.report.winner_history import describe_tests
from tunerl.report.wording import (
    count,
    duration,
    horizon_text,
    in_metric,
    number,
    scoring_episode,
    settings,
    winner_role,
    with_interval,
)
from tunerl.runs.records import FAILED_STATES, Trial
from tunerl.runs.state import RunState

# The steps trained may differ by this share from those asked for, before the verdict mentions it.
_STEPS_TOLERANCE = 0.1


def verdict_sentences(state: RunState, best: Best | None) -> list[str]:
    """What the run found and how far to trust it. The first sentence holds the score to quote."""
    if state.experiment.kind == "training":
        return _of_training(state)
    if state.is_race:
        return _of_race(state, best)
    if best is None:
        so_far = "has completed yet" if state.status in ("running", "interrupted") else "completed"
        return [f"No trial {so_far}, so there is no winner."]
    if not state.is_search and state.completed_scores:
        sentences = _of_seed_set(state, best)
        return sentences + failed_seeds(best, "config") + env_caveats(state) + _of_export(state)
    if not state.completed_scores:
        steps = f"{best.timesteps:,} of its {state.trials[best.trial].planned_steps:,} steps"
        return [
            f"No trial completed in the time. Trial {best.trial} has the best model so far, after {steps}.",
            "`tunerl resume --time-budget` goes on with it. For a new search, lower total_timesteps.",
        ]
    sentences = _describe_tested(state, best, best.test) if best.test else _describe_untested(state, best)
    sentences += failed_seeds(best) + env_caveats(state) + _of_export(state)
    return sentences + _true_steps(state, best) + _short_confirmation(state) + _after_population(state, best)


def _of_race(state: RunState, best: Best | None) -> list[str]:
    if best is None:
        return ["No trial has been evaluated, so there is no agent."]
    sentences = describe_agent(state, best)
    if best.test is not None:
        steps = ranking.baseline_tests(state)[0].planned_steps
        sentences.append(f"Its settings were then trained afresh, for {steps:,} steps.")
        sentences += _describe_tested(state, best, best.test)
    elif state.status == "finished":
        sentences.append(
            "This is the score of one model. Its settings were not tested, and may do worse on another seed."
        )
    return sentences + failed_seeds(best) + env_caveats(state)


def _of_training(state: RunState) -> list[str]:
    trial = next(iter(state.trials.values()), None)
    if trial is None:
        return ["The training has not begun."]
    if not trial.curve:
        return [_progress_of(state, trial), "It has no evaluation" + ("." if trial.ended else " yet.")]
    last = trial.curve[-1]
    peak = max(reversed(trial.curve), key=lambda point: state.metric.gain(point.value))
    scored = f"It scored {number(last.value)}{in_metric(state, 'final')} at its last evaluation"
    if peak is not last:
        scored += f", and at best {number(peak.value)}, after {peak.timesteps:,} steps"
    sentences = [_progress_of(state, trial), f"{scored}."]
    sentences += _of_export(state)
    if trial.state == "completed":
        sentences.append("This is one seed, and another may score very differently.")
    return sentences


def _of_export(state: RunState) -> list[str]:
    exported = state.exported
    if state.status != "finished" or exported is None:
        return []
    episodes = f"{scoring_episode(state.experiment)}s"
    if len(exported.by_env) > 1:
        returns = ", ".join(f"{number(score)} on {env}" for env, score in exported.by_env.items())
        return [f"On {episodes}, the exported models have returns of {returns}."]
    return [f"The exported model has a return of {number(exported.mean_reward)} on {episodes}."]


def _progress_of(state: RunState, trial: Trial) -> str:
    steps = f"{trial.saved_steps:,} steps"
    if trial.state == "completed":
        return f"The training completed after {steps}."
    if trial.state in FAILED_STATES:
        return f"The training {trial.state.replace('_', ' ')} after {steps}."
    verb = "has saved" if state.status == "running" else "stopped after"
    if trial.horizon.seconds is None:
        return f"The training {verb} {trial.saved_steps:,} of its {horizon_text(trial.horizon)}."
    return f"The training {verb} {steps}, in {duration(trial.seconds)} of its {horizon_text(trial.horizon)}."


def _of_seed_set(state: RunState, best: Best) -> list[str]:
    if best.test is None:
        return [f"One seed has a score, {number(best.search_score)}. A mean with an interval needs two."]
    metric = in_metric(state, best.test.objective)
    sentences = [
        f"This config scores {score_text(best.test)}{metric} on {len(best.test.counted)} seeds.",
        *reliability(state, best, "config"),
    ]
    if len(best.test.seeds) < state.trial_limit:
        sentences.append(f"Not all {state.trial_limit} seeds have ended{_why_unfinished(state)}.")
    return sentences


def _true_steps(state: RunState, best: Best) -> list[str]:
    """A sentence on the steps trained, if they differ between winner and baseline, or are far from those asked for.

    A last rollout, or the time budget, can take a side far from the steps in the space file.
    """
    winner = state.trials[best.trial]
    trained = {"The winner": best.timesteps}
    asked = {"The winner": winner.planned_steps}
    if winner.stopped_early:
        # The test trains its config to the end, whatever ended the search trial.
        retrained = [trial for trial in ranking.winner_tests(state, winner) if trial.state == "completed"]
        if not retrained:
            steps = f"{best.timesteps:,} of its {winner.planned_steps:,} steps"
            return [f"The scheduler or the stopper ended the winner's trial after {steps}."]
        trained["The winner"] = round(fmean(trial.timesteps for trial in retrained))
    tests = [trial for trial in ranking.baseline_tests(state) if trial.state == "completed"]
    if tests and not best.is_baseline:
        trained["the baseline"] = round(fmean(trial.timesteps for trial in tests))
        asked["the baseline"] = tests[0].planned_steps

    is_as_asked = all(abs(trained[side] - steps) <= _STEPS_TOLERANCE * steps for side, steps in asked.items())
    if is_as_asked:
        if len(set(asked.values())) == 1:
            return []
        return [f"The winner has {winner.planned_steps:,} steps, and the baseline {asked['the baseline']:,}."]
    sides = ", and ".join(f"{side} trained {steps:,} steps" for side, steps in trained.items())
    limits = " and ".join(dict.fromkeys(f"{steps:,}" for steps in asked.values()))
    cause = ""
    if any(trained[side] > steps for side, steps in asked.items()):
        cause = ": training ends only with a whole rollout"
    return [f"{sides}, where total_timesteps is {limits}{cause}."]


def _head_start(state: RunState, best: Best) -> list[str]:
    """A sentence on sample efficiency: the steps that winner and baseline need to reach the same score."""
    lead = head_start(state, state.trials[best.trial])
    if lead is None:
        return []
    level, steps, baseline_steps = lead
    goal = _name_stated_level(state, level) or "the baseline's test score"
    reaches = f"The {winner_role(state)} reaches {goal} in {steps:,.0f} steps"
    if math.isinf(baseline_steps):
        return [f"{reaches}, and most of the baseline's seeds never do."]
    return [f"{reaches}, {steps / baseline_steps:.0%} of the baseline's {baseline_steps:,.0f}."]


def _short_confirmation(state: RunState) -> list[str]:
    confirm = state.settings.confirm
    if state.status != "finished" or not confirm or not was_confirmation_short(state):
        return []
    seeds = ranking.deciding_round(state).seeds_ranked
    if not seeds:
        return ["Confirmation was cut short, so the winner was chosen on the search scores alone."]
    if confirm.seeds == "auto" or seeds >= confirm.seeds:
        return []
    return [f"Confirmation was cut short, so the winner was chosen on {seeds} of its {confirm.seeds} seeds."]


def _baseline_on_top(state: RunState) -> tuple[str, str]:
    """The two phrases that say that the baseline won, or that it leads so far.

    The baseline is tested while the search still runs, so a test score does not mean that it won.
    """
    if state.status == "finished":
        return "The baseline won", "the search found nothing better"
    return "The baseline leads", "the search has found nothing better so far"


def score_text(side: SeedScores) -> str:
    """A mean score with its interval, as text. If all seeds tie there is no spread, and so no interval."""
    return f"{number(side.mean)} (all seeds alike)" if side.all_tie else with_interval(side.interval)


def _describe_tested(state: RunState, best: Best, test: SeedScores) -> list[str]:
    metric = in_metric(state, test.objective)
    score = f"{score_text(test)}{metric} on {count(len(test.counted), 'fresh seed')}"
    if best.is_baseline:
        standing, meaning = _baseline_on_top(state)
        sentences = [f"{standing}: {meaning}. It scores {score}."]
    elif best.baseline is None:
        sentences = [
            f"Trial {best.trial} scores {score}.",
            "There is no verdict, as too few of the baseline's seeds have a score.",
        ]
    else:
        sentences = [f"Trial {best.trial} scores {score}, and the baseline {score_text(best.baseline)}."]
        seeds = min(len(test.counted), len(best.baseline.counted))
        sentences.append(_outcome(state, best, seeds))
        sentences += _head_start(state, best)
    sentences += describe_tests(state) + reliability(state, best)
    planned = max(planned_test_seeds(state), sizes_without_budget(state).test_seeds)
    ended = min(len(side.scores) for side in (test, best.baseline) if side)
    if ended < planned:
        sentences.append(f"Not all {planned} test seeds have ended{_why_unfinished(state)}.")
    return sentences


def _outcome(state: RunState, best: Best, seeds: int) -> str:
    if best.difference is None or best.difference.low == best.difference.high:
        return "The two scored the same on every seed."
    if seeds < LEAST_SEEDS_FOR_VERDICT:
        return f"{seeds} seeds are too few for a verdict: the difference is {with_interval(best.difference)}."
    role = winner_role(state)
    outcome = f"{seeds} seeds are too few to tell the {role} from the baseline"
    if best.verdict in ("better", "worse"):
        outcome = f"The {role} is {best.verdict} than the baseline"
    if best.verdict == "worse" and not state.is_race:
        outcome += ", so keep the baseline"
    return f"{outcome}: the difference is {with_interval(best.difference)}."


def reliability(state: RunState, best: Best, baseline: str = "baseline") -> list[str]:
    """Sentences on seeds that all scored the same, or on how many reached a level that the user or the env has set."""
    sentences = []
    winner_scores = None if best.is_baseline else best.test
    for name, side in ((winner_role(state), winner_scores), (baseline, best.baseline)):
        if side is None:
            continue
        seeds = len(side.counted)
        successes = side.reliability
        if side.all_tie and side.failed_as is None:
            sentences.append(
                f"All {seeds} seeds of the {name} scored {number(side.mean)}, though a rare failure could be missed."
            )
        elif successes and (level := _name_stated_level(state, successes.level)):
            sentences.append(f"{successes.reached} of the {name}'s {seeds} seeds reached {level}.")
    return sentences


def _name_stated_level(state: RunState, level: float) -> str | None:
    """The name of a score level, such as "the target of 400". None for a level that tunerl itself chose."""
    if level == state.settings.search.target:
        return f"the target of {number(level)}"
    if level == state.reward_threshold and state.metric.name == "mean_reward":
        return f"the env's reward threshold of {number(level)}"
    return None


def failed_seeds(best: Best, baseline: str = "baseline") -> list[str]:
    """Sentences on the test seeds that failed, and how they count."""
    sentences = []
    for role, seeds in best.failed_seeds.items():
        if role == "winner":
            name = role
            side = best.test
        else:
            name = baseline
            side = best.baseline
        if side is None:
            sentences.append(f"{count(len(seeds), 'test seed')} of the {name} failed ({_list_seeds(seeds)}).")
            continue
        of_all = f"of the {name}'s {len(side.seeds)} test seeds"
        if diverged := [seed for seed in seeds if seed not in side.lost_seeds]:
            counts = "counts" if len(diverged) == 1 else "each counts"
            sentences.append(
                f"{len(diverged)} {of_all} diverged ({_list_seeds(diverged)}), and {counts} as "
                f"{number(side.failed_as)}: the worst result of the search, of the test and of a random policy."
            )
        if lost := side.lost_seeds:
            verb = "is" if len(lost) == 1 else "are"
            sentences.append(
                f"{len(lost)} {of_all} crashed or timed out ({_list_seeds(lost)}), and {verb} left out."
            )
    return sentences


def _list_seeds(seeds: list[int]) -> str:
    noun = "seed" if len(seeds) == 1 else "seeds"
    return f"{noun} {', '.join(map(str, seeds))}"


def env_caveats(state: RunState) -> list[str]:
    """Sentences on the env that affect how any score should be read."""
    held_out = "; ".join(
        settings(spec.env.test_kwargs) for spec in state.experiment.on_each_env if spec.env.test_kwargs
    )
    caveats = {
        f"The test's scores are from the held-out split: {held_out}.": (
            bool(held_out) and any(map(state.is_held_out, state.trials.values()))
        ),
        "Every episode of this env is the same, so fresh seeds test the training and not other episodes.": (
            all(task.behaviour.varies is False for task in state.tasks)
        ),
        "The env was changed during the run, so its scores are from more than one env.": state.env_was_changed,
        "Code, a model or a library that trains was changed during the run, so its scores are of more than one kind.": (
            any(command.changed_code for command in state.commands)
        ),
    }
    return [sentence for sentence, applies in caveats.items() if applies]


def _describe_untested(state: RunState, best: Best) -> list[str]:
    metric = in_metric(state)
    score = f"a search score of {number(best.search_score)}{metric}"
    verb = "won" if state.status == "finished" else "leads"
    lead = f"Trial {best.trial} {verb}, with {score}."
    if best.is_baseline:
        standing, meaning = _baseline_on_top(state)
        lead = f"{standing}, with {score}: {meaning}."
    return [
        lead,
        f"It has not been tested on fresh seeds{why_untested(state, best)}.",
        "A search score is optimistic: it was picked for being the best, luck included.",
    ]


def why_untested(state: RunState, best: Best) -> str:
    """The end of a sentence which says that the winner has no test score, such as " yet"."""
    role = "baseline" if best.is_baseline else "winner"
    if role in best.failed_seeds and state.status == "finished":
        return ", as its test failed"
    return _why_unfinished(state) if state.settings.confirm else ", as `confirm` is off"


def _why_unfinished(state: RunState) -> str:
    if state.status == "running":
        return " yet"
    if state.status == "finished" and state.has_deadline:
        return ", as the time budget ran out"
    return ", as the run stopped early; `tunerl resume` goes on with it"


def _after_population(state: RunState, best: Best) -> list[str]:
    if not state.trials[best.trial].candidate.earlier:
        return []
    label = state.settings.search.scheduler.label
    sentences = [f"With {label}, the settings changed during training; these are the final values."]
    if best.test and ranking.tests_schedule(state, state.trials[best.trial]):
        sentences.append("The test replayed the whole schedule.")
    elif best.test:
        sentences.append(
            "An earlier release ran the test with these held constant, so it says nothing of the export."
        )
    return sentences
