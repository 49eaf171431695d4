"""Population training: after each interval the weakest members copy the strongest, and change their values.

Tune's own PBT takes no searcher, lets values leave their ranges, and can't be rebuilt after a crash. So the
generations are kept here, in the journal. PB2's Gaussian-process step is Tune's.
"""

import math
import random
import warnings
from typing import Any

import numpy as np

from tunerl.runs import checkpoints
from tunerl.runs.journal import Journal
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.distributions import Choice, Range
from tunerl.spec.model import Population
from tunerl.spec.problems import ABSENT
from tunerl.spec.space import Parameter, Params, Space

_CHANCE_OF_NEW_DRAW = 0.25
# A step, as a share of the range on the distribution's own scale.
_STEP = (0.05, 0.2)
_TRIES = 200
_MOST_PB2_OBSERVATIONS = 200


def mutate(space: Space, params: Params, rng: random.Random, suggested: Params | None = None) -> Params:
    """Values near `params` that the space could have drawn. `suggested` ones are tried first."""

    def changed(parameter: Parameter) -> Any:
        distribution, value = parameter.distribution, params.get(parameter.name, ABSENT)
        if value not in distribution or rng.random() < _CHANCE_OF_NEW_DRAW:
            return distribution.from_unit(rng.random())
        if isinstance(distribution, Choice):
            return value
        return distribution.from_unit(distribution.to_unit(value) + rng.choice((-1, 1)) * rng.uniform(*_STEP))

    for attempt in range(_TRIES):
        fixed = suggested if suggested and attempt == 0 else {}
        mutated = space.draw(lambda p: fixed[p.name] if p.name in fixed else changed(p))  # noqa: B023
        if space.allows(mutated):
            return mutated
    return space.sample(rng)


def next_generation(journal: Journal, options: Population) -> None:
    """Call it when every live member has reached the generation's end."""
    state, folder = journal.state, journal.folder
    index, search = state.generation + options.interval, state.spec.search
    members = [t for t in state.in_phase("search") if not t.ended and t.checkpoint]
    members = [t for t in members if checkpoints.is_whole(folder.trial(t.id) / str(t.checkpoint))]
    members.sort(key=lambda trial: -search.sign * trial.curve[-1].value)
    share = min(math.ceil(len(members) * options.quantile), len(members) // 2)
    rng = random.Random(f"{search.seed}/generation/{index}")
    exploits: list[dict[str, Any]] = []
    for trial in members[len(members) - share :]:
        donor = rng.choice(members[:share])
        if donor.curve[-1].value == trial.curve[-1].value:
            continue
        taken = [exploit["params"] for exploit in exploits]
        suggested = _pb2_values(state, options, donor, taken, rng) if options.name == "pb2" else None
        params = mutate(state.space, donor.params, rng, suggested)
        checkpoint = checkpoints.hand_over(folder, donor, trial)
        exploits.append({"trial": trial.id, "donor": donor.id, "params": params, "checkpoint": checkpoint})
    journal.record("generation", index=index, exploits=exploits)
    for trial in members:
        folder.tidy(trial)


def _pb2_values(
    state: RunState, options: Population, donor: Trial, taken: list[Params], rng: random.Random
) -> Params | None:
    """The values that a time-varying Gaussian process expects to gain most from. None until there is data."""
    from ray.tune.schedulers.pb2 import _select_config

    ranges = {
        n: p.distribution for n, p in state.space.parameters.items() if isinstance(p.distribution, Range)
    }

    def position(params: Params) -> list[float]:
        return [r.to_unit(params[name]) if params.get(name) in r else 0.5 for name, r in ranges.items()]

    gains = sorted(_gains(state, options.interval), key=lambda gain: gain[0])[-_MOST_PB2_OBSERVATIONS:]
    if not ranges or len(gains) < 2:
        return None
    inputs = np.array([[index, before, *position(params)] for index, before, params, _ in gains])
    now = np.array([donor.index, state.spec.search.sign * donor.curve[-1].value])
    others: Any = np.array([position(params) for params in taken]) if taken else None
    outside = np.random.get_state()
    np.random.seed(rng.getrandbits(32))
    try:
        with warnings.catch_warnings(action="ignore"):
            best = _select_config(
                inputs, np.array([g[3] for g in gains]), others, now, dict.fromkeys(ranges, (0, 1)), 2
            )
    except np.linalg.LinAlgError:
        return None
    finally:
        np.random.set_state(outside)
    return {
        name: r.from_unit(unit) for (name, r), unit in zip(ranges.items(), np.nan_to_num(best), strict=True)
    }


def _gains(state: RunState, interval: int) -> list[tuple[int, float, Params, float]]:
    """For each member and interval: its start, the score then, the values used, and the score gained."""
    sign = state.spec.search.sign
    scores = {t.id: {point.index: sign * point.value for point in t.curve} for t in state.in_phase("search")}
    gains = []
    for trial in state.in_phase("search"):
        params, exploits = trial.first_params, {exploit.index: exploit for exploit in trial.exploits}
        for start in range(interval, trial.index - interval + 1, interval):
            exploit = exploits.get(start)
            params = exploit.params if exploit else params
            before = scores[exploit.donor if exploit else trial.id].get(start)
            if before is not None and start + interval in scores[trial.id]:
                gains.append((start, before, params, scores[trial.id][start + interval] - before))
    return gains
