"""A race for the best agent in words: its plan, its course and its result."""

from tunerl.analysis.intervals import Interval
from tunerl.findings.ranking import Best
from tunerl.report.wording import (
    algo_name,
    count,
    duration,
    in_metric,
    number,
    scoring_episode,
    with_interval,
)
from tunerl.runs.events import AgentScore, LeadersChosen, RacePlanned
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.experiment import Experiment


def describe_plan(plan: RacePlanned) -> str:
    """Such as "9 configs train for 27 s, the best 5 for 45 s and the best 2 for 7 min 08 s"."""

    def length(evaluations: int) -> str:
        if plan.seconds is None:
            return f"{evaluations / plan.evaluations:.0%} of their steps"
        return duration(plan.seconds * evaluations / plan.evaluations)

    runners = [plan.entrants, *(cut.keep for cut in plan.cuts)]
    ends = [*(cut.after for cut in plan.cuts), plan.evaluations]
    # A cut that keeps all trials is no stage of its own.
    (_, first_end), *later = dict(zip(runners, ends, strict=True)).items()
    stages = [
        f"{count(plan.entrants, 'config')} {'trains' if plan.entrants == 1 else 'train'} for {length(first_end)}"
    ]
    stages += [f"the best {keep} for {length(end)}" for keep, end in later]
    return " and ".join(filter(None, [", ".join(stages[:-1]), stages[-1]]))


def race_plan_lines(experiment: Experiment, plan: RacePlanned | None = None) -> list[str]:
    """What a race will do. Its numbers are known once the workers are."""
    race = describe_plan(plan) if plan else "several configs train for a while, and the best go on to the end"
    lines = [
        f"race    {race}",
        f"score   the best model, on {count(experiment.settings.eval.episodes, scoring_episode(experiment))}",
    ]
    if experiment.settings.confirm:
        lines.append("test    its settings and the baseline's on fresh seeds, if the task is solved early")
    return lines


def describe_leaders(event: LeadersChosen) -> str:
    if not event.trials:
        return "no trial goes on"
    if len(event.trials) == 1:
        return f"trial {event.trials[0]} goes on"
    return f"trials {', '.join(event.trials)} go on"


def agent_interval(agent: AgentScore) -> Interval:
    return Interval(agent.mean, agent.low, agent.high)


def agent_score_text(agent: AgentScore) -> str:
    """The agent's mean score, with its interval if its episodes differ."""
    return number(agent.mean) if agent.low == agent.high else with_interval(agent_interval(agent))


def describe_agent(state: RunState, best: Best) -> list[str]:
    """Sentences on the best model. The first holds the score to quote, if there is one."""
    metric = in_metric(state, "final")
    agent = best.agent
    if agent is None or state.exported is None:
        verb = "has the best model" if state.status == "finished" else "leads"
        return [
            f"Trial {best.trial} {verb}, with {number(best.search_score)}{metric} in the race.",
            "That score is optimistic: it was picked for being the best, luck included.",
        ]
    score = agent_score_text(agent)
    sentences = [
        f"The agent scores {score}{metric} on {count(agent.episodes, scoring_episode(state.experiment))}.",
        _origin(state, state.trials[state.exported.trial], agent),
    ]
    if not state.experiment.has_fresh_episodes:
        sentences.append(
            "The same episodes chose it, so that is optimistic. Hold some out with env.test_kwargs."
        )
    if state.status != "finished":
        sentences.append("It is from before the run was resumed.")
    elif state.round.search_ended_by == "target":
        sentences.append("It solved the task, so the race ended early.")
    return sentences


def _origin(state: RunState, trial: Trial, agent: AgentScore) -> str:
    name = algo_name(state.algo_of(trial))
    text = f"It is the {name} model of trial {trial.id}, after {agent.timesteps:,} steps"
    saved = next((point for point in trial.curve if point.timesteps == agent.timesteps), None)
    if saved is None:
        return f"{text}."
    if saved.timesteps == trial.timesteps:
        return f"{text} and {duration(saved.seconds)} of training."
    return f"{text}. That trial trained {trial.timesteps:,} steps in {duration(trial.seconds)}, with no better model."
