"""Converts what earlier releases stored, as it is read. Nothing else in tunerl knows of journal formats 1 and 2.

Those formats did not record the finalists or the winner: each reader worked them out. `_FrozenRule` is a copy of the
rule that they used, constants included. Never change it, or a stored run may name a winner that is not in its `best/`.
"""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from tunerl.runs import events
from tunerl.runs.records import FAILED_STATES, Trial
from tunerl.runs.state import RunState
from tunerl.spec.env_keys import ARGUMENT_LAYERS
from tunerl.spec.metric import Metric
from tunerl.spec.overlays import LEFT_OUT, replacing
from tunerl.spec.seeds import SeedPlan

Data = dict[str, Any]


def convert_header(old: Data) -> Data:
    spec = old["spec"]
    study = old.get("study") or {"specs": {spec["algo"]: [spec]}, "env_names": [], "searches_algo": False}
    experiment = {
        "specs": {algo: list(map(_convert_spec, specs)) for algo, specs in study["specs"].items()},
        "listed_names": study["env_names"],
        "searches_algo": study["searches_algo"],
        "file": study.get("file"),
        "kind": "seeds" if old.get("is_seed_set") else "search",
    }
    default_engine = old.get("engine", "fast")
    engines = {algo: old.get("engines", {}).get(algo, default_engine) for algo in study["specs"]}
    tasks = [_listed_task(old, env) for env in old.get("envs", [])] or [_only_task(old)]
    return old | {"format": events.FORMAT, "experiment": experiment, "engines": engines, "tasks": tasks}


def _convert_spec(spec: Data) -> Data:
    # Its env may need a GPU that its file never had to ask for.
    resources = spec["resources"] | {"hide_gpus": False}
    scoring = convert_scoring(spec["env"], spec["log"], spec["search"]["metric"])
    return spec | scoring | {"resources": resources}


def convert_scoring(env: Data, log: Data, metric: str) -> Data:
    """The `env` and `log` sections that score as these did before journal format 3 and export format 2.

    A mapping in `eval_kwargs` or `test_kwargs` then replaced training's whole, and an episode that lacked the metric's
    key did not count.
    """
    env = dict(env)
    below: dict[str, list[Any]] = {}  # the values that each argument may have in the earlier layers
    for layer in ARGUMENT_LAYERS:
        arguments = env.get(layer, {})
        if layer != "kwargs":
            env[layer] = {name: replacing(value, below.get(name, [])) for name, value in arguments.items()}
        for name, value in arguments.items():
            is_choice = isinstance(value, dict) and isinstance(value.get("choice"), list)
            possible_values = value["choice"] if is_choice else [value]
            below[name] = below.get(name, []) + possible_values
    if key := Metric(metric).info_key:
        log = log | {"info_default": {key: LEFT_OUT} | log.get("info_default", {})}
    return {"env": env, "log": log}


def _only_task(old: Data) -> Data:
    env = old["spec"]["env"]
    metric = old["spec"]["search"]["metric"]
    held_out = old.get("held_out_random_policy")
    return {
        "name": env.get("id") or env["factory"],
        "kind": old.get("task", {}),
        "chance": old["random_policy"].get(metric),
        "chance_error": old["random_policy_error"],
        "chance_in_test": (old["random_policy"] if held_out is None else held_out).get(metric),
        "random_return": old["random_policy"].get("mean_reward"),
        "reward_threshold": old["reward_threshold"],
        "behaviour": old.get("env_behaviour", {}),
    }


def _listed_task(old: Data, env: Data) -> Data:
    scale = env["scale"]
    # Only the mean error on the common scale was kept, so each task gets the error that maps to it.
    error = old["random_policy_error"]
    if scale["is_logarithmic"]:
        error = math.sinh(error * math.asinh(100))
    return {
        "name": env["name"],
        "is_listed": True,
        "kind": env["task"],
        "scale": scale,
        "chance": scale["zero"],
        "chance_error": error * scale["unit"],
        "chance_in_test": scale["zero"] if env["chance_in_test"] is None else env["chance_in_test"],
        "reward_threshold": env["reward_threshold"],
        "behaviour": env["behaviour"] | _fingerprint_of(env["name"], old["env_behaviour"]),
    }


def _fingerprint_of(name: str, of_all_envs: Data) -> Data:
    suffix = f" of {name}"
    marks = of_all_envs["fingerprint"].items()
    return {"fingerprint": {key.removesuffix(suffix): mark for key, mark in marks if key.endswith(suffix)}}


def convert_progress(progress: Data) -> tuple[Data, list[Data] | None]:
    """A checkpoint's counters, and the rows of its logs if it holds them, as format 1 did."""
    if "history" not in progress:
        return progress, None
    counters = dict(progress)
    history = counters.pop("history")
    columns = (history[name] for name in ("evaluations", "returns", "lengths", "successes", "progress"))
    rows = [
        {
            "index": evaluation["index"],
            "timesteps": evaluation["timesteps"],
            "returns": returns,
            "lengths": lengths,
            "successes": successes,
            "success_known": evaluation["success_rate"] is not None,
            "progress": row,
            "episode_bytes": history["episode_bytes"],
        }
        for evaluation, returns, lengths, successes, row in zip(*columns, strict=True)
    ]
    return counters | {"index": rows[-1]["index"]}, rows


class Converter:
    """Turns the lines of an old journal into today's events. Each event must be applied before the next is taken."""

    def __init__(self, old_header: Data, state: RunState) -> None:
        self._header = old_header
        self._state = state
        self._planned: Data | None = None
        """The sizes that a time budget gave confirmation and test."""

    def convert(self, old: Data) -> Iterator[events.Event]:
        yield from self._queue()
        match old["event"]:
            case "opened":
                yield from self._migrate_opened(old)
            case "trial":
                yield events.to_event(old | self._place_of_trial(old))
            case "planned":
                self._planned = old
            case "confirmation_closed":
                pass
            case "search_reopened":
                self._planned = None
                yield events.to_event(old)
            case "exported":
                yield from self._decisions(is_final=True)
                yield events.to_event(old | {"winner": self._state.winners[-1].trial})
            case _:
                yield events.to_event(old)

    def last_decisions(self) -> Iterator[events.Event]:
        """What the old rule had decided by the last old line, if no export followed."""
        yield from self._queue()
        if not self._state.round.finalists:
            yield from self._decisions(is_final=False)

    def _queue(self) -> Iterator[events.Event]:
        if self._state.queue:
            return
        yield events.ConfigQueued(params=self._header["baseline"], origin="baseline")
        for params in self._header.get("first_configs", []):
            yield events.ConfigQueued(params=params, origin="try_first")
        for params in self._header.get("openers", []):
            yield events.ConfigQueued(params=params, origin="opener")

    def _migrate_opened(self, old: Data) -> Iterator[events.Event]:
        state = self._state
        retried_phases = {state.trials[trial_id].phase for trial_id in old.get("retried", [])}
        reopens = None
        if old["extended"]:
            reopens = "trials"
        elif "search" in retried_phases:
            reopens = "retry"
        elif state.round.finalists:
            # The old rule chose afresh in every command, so the earlier choice is not final.
            reopens = "confirmation"
        is_new_budget = old["deadline"] not in (None, state.deadline)
        if reopens in ("trials", "retry") or (is_new_budget and self._rule().was_shrunk):
            self._planned = None
        changed = old.get("changed_env")
        behaviours: Any = changed
        if changed:
            behaviours = [
                _fingerprint_of(task.name, changed) if task.is_listed else changed for task in state.tasks
            ]
        yield events.to_event(old | {"reopens": reopens, "changed_envs": behaviours})

    def _place_of_trial(self, old: Data) -> Data:
        """The fields that an old `trial` line lacks: its `horizon`, and its `origin` or `repeat`."""
        state = self._state
        place: Data = {"horizon": state.file_horizon(old["params"])}
        if old["phase"] == "search":
            number = state.n_search_trials
            given = state.given_configs
            origin = given[number].origin if number < len(given) else None
            return place | {"origin": origin}
        seeds = SeedPlan(state.settings.search.seed)
        matches = (n for n in range(1000) if seeds.repeat(old["phase"], n)[1] == old["eval_seed"])
        return place | {"repeat": next(matches, 0)}

    def _rule(self) -> "_FrozenRule":
        return _FrozenRule(self._state, self._planned)

    def _decisions(self, is_final: bool) -> Iterator[events.Event]:
        state = self._state
        rule = self._rule()
        elapsed = state.elapsed
        finalists = rule.finalists()
        if not finalists or not state.is_search:
            if is_final:
                winner = finalists[0] if finalists else rule.best_unfinished()
                if winner:
                    yield events.WinnerChosen(elapsed=elapsed, trial=winner.id, test=0)
            return
        if state.round.search_ended_by is None:
            return
        ids = [trial.id for trial in finalists]
        yield events.FinalistsChosen(elapsed=elapsed, trials=ids, confirmations=rule.confirmations)
        rankings, order, is_decided = rule.race(finalists)
        for trained, ranked, dropped in rankings:
            yield events.FinalistsRanked(elapsed=elapsed, trained=trained, order=ranked, dropped=dropped)
        if is_decided or is_final:
            is_short = not is_decided or rule.confirmations < rule.least_confirmations
            yield events.ConfirmationEnded(elapsed=elapsed, trial=order[0], is_short=is_short)
            yield events.TestPlanned(elapsed=elapsed, trial=order[0], test=0, seeds=rule.test_seeds)
            yield events.WinnerChosen(elapsed=elapsed, trial=order[0], test=0)


# After one seed: the finalists that trained it, all of them in their order, and those that drop out.
_Ranking = tuple[list[str], list[str], list[str]]


class _FrozenRule:
    """How the releases of formats 1 and 2 found a run's finalists and its winner."""

    def __init__(self, state: RunState, planned: Data | None) -> None:
        self._state = state
        self._gain = state.metric.gain
        self._races = state.settings.drops_losers
        self.top, self.confirmations, self.test_seeds = self._usual_sizes()
        self.least_confirmations = self.confirmations
        if self._races and state.is_open_ended:
            self.least_confirmations = min(self.confirmations, 1)
        self.was_shrunk = False
        if planned is not None:
            self.top = planned["finalists"]
            self.confirmations = planned["confirmations"]
            self.was_shrunk = (
                planned["test_seeds"] < self.test_seeds or self.confirmations < self.least_confirmations
            )
            self.test_seeds = planned["test_seeds"]

    def _usual_sizes(self) -> tuple[int, int, int]:
        confirm = self._state.settings.confirm
        trials = self._state.trial_limit
        if not confirm:
            return 1, 0, 0
        confirmations = 4 if trials == 100_000 else min(max(round(trials / 5), 4), 60)
        top = min(math.ceil(math.sqrt(confirmations)), 6) if confirm.top == "auto" else confirm.top
        top = min(top, trials)
        confirmations = max(confirmations, 2 * top) if confirm.seeds == "auto" else top * confirm.seeds
        test_seeds = 5 if confirm.test_seeds == "auto" else confirm.test_seeds
        return top, confirmations if top > 1 else 0, test_seeds

    def finalists(self) -> list[Trial]:
        completed = [trial for trial in self._state.in_phase("search") if trial.state == "completed"]
        completed.sort(key=lambda trial: (-self._gain(trial.score or 0), -self._area(trial)))
        by_config: dict[str, Trial] = {}
        for trial in completed:
            by_config.setdefault(trial.candidate.id, trial)
        return list(by_config.values())[: self.top]

    def best_unfinished(self) -> Trial | None:
        begun = [t for t in self._state.in_phase("search") if t.curve and t.state not in FAILED_STATES]
        return max(begun, key=lambda t: (t.curve[-1].task, max(self._gains(t))), default=None)

    def _gains(self, trial: Trial) -> list[float]:
        """The trial's curve, with larger being better. On listed envs, its points had the objective in them."""
        is_listed = bool(self._state.listed_tasks)
        return [self._gain(point.score if is_listed else point.value) for point in trial.curve]

    def _area(self, trial: Trial) -> float:
        return fmean(self._gains(trial))

    def race(self, finalists: list[Trial]) -> tuple[list[_Ranking], list[str], bool]:
        """The ranking after each seed that all runners have finished, the last order, and whether it is final."""
        ended = {(t.source, t.repeat): t for t in self._state.in_phase("confirm") if t.ended}
        counted: dict[str, list[Trial]] = {trial.id: [] for trial in finalists}
        runners = list(counted)
        out: list[str] = []
        rankings: list[_Ranking] = []
        left = self.confirmations
        most_seeds = left // (2 if self._races else self.top)
        while len(runners) > 1 and left > 1 and len(rankings) < most_seeds:
            unfunded = runners[left:]
            trained = runners[:left]
            if any((name, len(rankings)) not in ended for name in trained):
                return rankings, runners + out, False
            for name in trained:
                counted[name].append(ended[name, len(rankings)])
            left -= len(trained)
            ranked = self._best_first(trained, counted)
            losers = self._clear_losers(ranked, counted) if self._races else []
            runners = [name for name in ranked if name not in losers]
            out = losers + unfunded + out
            rankings.append((trained, runners + out, losers + unfunded))
        return rankings, runners + out, True

    def _fresh_gains(self, repeats: list[Trial]) -> list[float]:
        """A failed seed counts as the worst result of the search, of confirmation and of the random policy."""
        if all(trial.score is not None for trial in repeats):
            return [self._gain(trial.score or 0) for trial in repeats]
        state = self._state
        seen = [gain for trial in state.in_phase("search") for gain in self._gains(trial)]
        others = [state.chance, *(trial.score for trial in state.in_phase("confirm"))]
        worst = min(seen + [self._gain(score) for score in others if score is not None])
        return [worst if trial.score is None else self._gain(trial.score) for trial in repeats]

    def _best_first(self, names: list[str], counted: dict[str, list[Trial]]) -> list[str]:
        means = {name: fmean(self._fresh_gains(counted[name])) for name in names}
        level = max(means.values())
        if self._races and self._state.chance is not None:
            level -= 0.01 * max(level - self._gain(self._state.chance), 0)

        def standing(name: str) -> tuple[float, ...]:
            areas = [self._area(trial) for trial in counted[name] if trial.score is not None]
            return -min(means[name], level), len(counted[name]) - len(areas), -fmean(areas or [0])

        return sorted(names, key=standing)

    def _clear_losers(self, ranked: list[str], counted: dict[str, list[Trial]]) -> list[str]:
        gains = {
            name: [self._gain(self._state.trials[name].score or 0), *self._fresh_gains(repeats)]
            for name, repeats in counted.items()
        }
        squares = sum((gain - fmean(sample)) ** 2 for sample in gains.values() for gain in sample)
        variance = squares / sum(len(sample) - 1 for sample in gains.values())

        def is_behind(name: str, first: int) -> bool:
            sample = gains[name][first:]
            return fmean(gains[ranked[0]][first:]) - fmean(sample) > 1.3 * math.sqrt(
                2 * variance / len(sample)
            )

        return [name for name in ranked if is_behind(name, 1) and is_behind(name, 0)]
