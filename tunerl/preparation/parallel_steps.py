"""Decides whether a training with several cores steps its envs in several processes.

It does where that gives the transitions of one process, and measures faster. So the choice changes no result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from tunerl.checks.baseline import baseline_config, env_defaults
from tunerl.checks.parallel_play import ParallelPlayer, Play, PlayFailedError, make_timing
from tunerl.checks.preflight import Preflight
from tunerl.checks.trial_points import edge_points, is_env_argument
from tunerl.space.space import Space
from tunerl.spec.algorithms import ALGORITHMS
from tunerl.spec.config import TrainConfig
from tunerl.spec.model import Spec
from tunerl.spec.sharing import StepTiming
from tunerl.spec.values import split_component
from tunerl.usercode.code_root import CodeRoot

# As many envs as a built-in space trains on.
_USUAL_ENVS = 8
_MOST_ENVS = 64
_MOST_VARIANTS = 20
# Half of a quicker step hardly pays for the messages.
_LEAST_STEP_SECONDS = 100e-6
# Roughly a CNN's work on the CPU for each env step. Workers save little of a quicker one, and hold up torch's threads.
_LEAST_SECONDS_BESIDE_A_CNN = 0.002
_LEAST_SPEEDUP = 1.15
_PACKAGES_OF_SB3 = ("stable_baselines3.", "sb3_contrib.")
_WITH_TWO_CRITICS = ("sac", "tqc", "td3")
_OVERRULE = "set env.parallel: true"


@dataclass(frozen=True)
class ParallelChoice:
    """Whether one task's envs are stepped in several processes, with a line on that for the user."""

    note: str
    timing: StepTiming | None = None
    """None if they stay in one process."""


def _one_process(reason: str) -> ParallelChoice:
    return ParallelChoice(f"a training's envs stay in one process, as {reason}")


def choose_parallel_steps(
    specs: list[Spec], code: CodeRoot, say: Callable[[str], None] | None
) -> ParallelChoice | None:
    """Chooses for one task, given each algorithm's spec on it. None if the file has settled how its envs run.

    Call it within `code.entered()`, once the env's safeguards are chosen.
    """
    specs = [spec for spec in specs if spec.env.vec_env != "subproc"]
    if not specs or specs[0].env.parallel is False:
        return None
    config = baseline_config(specs[0])
    training_envs = max(max(Space(spec).possible_values(("env", "n_envs"))) for spec in specs)
    n_envs = min(max(training_envs, min(config.envs_beside_training, _USUAL_ENVS)), _MOST_ENVS)
    is_vouched_for = config.env.parallel is True
    if config.env.is_vector:
        return _one_process("the env is a vector of its own")
    if n_envs == 1:
        return _one_process("it steps one at a time")
    if not is_vouched_for and (name := _find_own_code(specs)):
        return _one_process(
            f"{name} may reach them directly. If it only uses the VecEnv's methods, {_OVERRULE}"
        )
    player = ParallelPlayer(config, code, specs[0].search.trial_timeout, say)
    try:
        alone = player.in_one_process(n_envs, _variants(specs[0]))
        if reason := _find_obstacle(alone, config):
            return _one_process(reason)
        together = player.in_two_processes(alone)
    except PlayFailedError as error:
        return _one_process(f"trying them in two failed: {str(error).splitlines()[0].rstrip('.')}")
    if together.checksums != alone.checksums and not is_vouched_for:
        return _one_process(
            f"a seed gave other steps in two. If the env only has noise of its own, {_OVERRULE}"
        )
    speedup = alone.step_seconds / together.step_seconds
    measured = f"{alone.n_envs} envs step {speedup:.1f} times as fast in two"
    if speedup < _LEAST_SPEEDUP:
        return _one_process(measured.replace("step ", "step only "))
    return ParallelChoice(_describe(specs, training_envs, measured), make_timing(alone, together))


def describe_second_thread(preflights: dict[str, list[Preflight]]) -> list[str]:
    """A line on the algorithms whose updates get a second thread, if there are any."""
    algos = [
        algo
        for algo, [first, *_] in preflights.items()
        if algo in _WITH_TWO_CRITICS and first.engine == "fast" and first.spec.resources.threads > 1
    ]
    note = f"a second thread takes one critic in the updates of {' and '.join(algos)}, while that measures faster"
    return [note] if algos else []


def _find_own_code(specs: list[Spec]) -> str | None:
    """A callback, VecEnv wrapper or algorithm of the user's. No short play shows what it does to the envs later."""
    for spec in specs:
        names = [split_component(component)[0] for component in [*spec.callbacks, *spec.env.vec_wrappers]]
        if spec.algo not in ALGORITHMS:
            names.append(spec.algo)
        for name in names:
            if not name.startswith(_PACKAGES_OF_SB3):
                return name
    return None


def _variants(spec: Spec) -> list[TrainConfig]:
    """Configs at the edges of the env's searched arguments. Only some of those may turn on its noise, say."""
    space = Space(spec)
    if not any(is_env_argument(parameter.path) for parameter in space.parameters.values()):
        return []
    edges = edge_points(space, space.baseline(env_defaults(space)))
    points = (point for parameter, point in edges if is_env_argument(parameter.path))
    return [space.config(point) for point in islice(points, _MOST_VARIANTS)]


def _find_obstacle(alone: Play, config: TrainConfig) -> str | None:
    """What the play in one process says against trying two."""
    is_vouched_for = config.env.parallel is True
    if alone.step_seconds < _LEAST_STEP_SECONDS:
        return f"{alone.n_envs} of them take only {alone.step_seconds * 1e6:.0f} µs for a step"
    if alone.generator:
        return f"they draw from the global generator of {alone.generator}. Draw from self.np_random"
    if alone.variable and not is_vouched_for:
        return f"they all change {alone.variable}. If that has no effect on an episode, {_OVERRULE}"
    has_busy_threads = alone.has_images and config.resources.threads > 1 and not config.resources.gpus
    is_quick = alone.step_seconds / alone.n_envs < _LEAST_SECONDS_BESIDE_A_CNN
    if has_busy_threads and is_quick and not is_vouched_for:
        return f"torch's threads need the cores for their images. To share them out all the same, {_OVERRULE}"
    return None


def _describe(specs: list[Spec], training_envs: int, measured: str) -> str:
    may_search_envs = any(
        spec.hyperparams is None and "n_envs" not in spec.env.model_fields_set for spec in specs
    )
    if training_envs == 1 and not may_search_envs:
        return f"training has only one env to share out among its cores. Raise env.n_envs, as {measured} processes"
    return f"a training with several cores steps its envs in several processes, as {measured}"
