"""Finds the arguments of the env that differ from trial to trial, and plays the env to learn what each one changes."""

import copy
import time
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from tunerl.checks.baseline import env_defaults
from tunerl.checks.contract import Checked, ContractError, check_spaces, spaces_of
from tunerl.checks.probe import LABEL, building
from tunerl.checks.replays import Player, Replay, differences
from tunerl.checks.trial_points import edge_points, is_env_argument
from tunerl.envs.building import EnvBuilder
from tunerl.envs.episode_wrappers import RawEnv
from tunerl.envs.layers import layers
from tunerl.envs.vec_wrappers import VecWrappers, seen_through
from tunerl.errors import TunerlError
from tunerl.processes.supervision import Call, OutOfTimeError, call_env, run_supervised
from tunerl.space.parameter_nodes import find_leaves
from tunerl.space.space import BASELINE, Space
from tunerl.spec import tree
from tunerl.spec.config import TrainConfig
from tunerl.spec.env_keys import WRAPPER_KEYS
from tunerl.spec.problems import ABSENT, KeyPath, SpecError, format_key, show
from tunerl.training.isolation import Generators
from tunerl.usercode.code_root import CodeRoot

_STEPS = 1000
_EPISODES = 8
_SECONDS_OF_A_PLAY = 0.25
# Beside its choices or the ends of its range, an argument is tried with so many values that the file writes out.
_MOST_WRITTEN_VALUES = 3
# Rewards with more distinct values than this measure the state, and do not only count events.
_DENSE_REWARDS = 20


@dataclass
class VariedArgument:
    """An argument of the env or of a wrapper that is not the same in all trials."""

    path: KeyPath
    configs: list[TrainConfig] = field(default_factory=list)
    """A config for each value that is to be tried."""
    changes_sizes: bool = False
    """Whether it was seen to change the size of observations or actions, so that a model fits only its own value."""

    @property
    def is_wrappers(self) -> bool:
        return self.path[1] in WRAPPER_KEYS

    @property
    def evaluation_key(self) -> str:
        """The key of `env` that says which value evaluation takes."""
        return f"eval_{self.path[1]}"

    @property
    def values(self) -> list[Any]:
        return [value_in(config, self.path) for config in self.configs]

    def add(self, config: TrainConfig) -> None:
        if repr(value_in(config, self.path)) not in map(repr, self.values):
            self.configs.append(config)


@dataclass
class Effect:
    """What changed with an argument's value, for the same seeds and actions."""

    changes: set[str] = field(default_factory=set)
    """The names of `replays.differences`, and "observation size", "actions" or "action size" if a space changed."""
    is_known: bool = False
    """Whether every value that works could be played, and there were two or more."""
    rewards_show_state: bool = False
    """Whether one action had different outcomes. Only then do equal rewards show that the episodes went alike."""
    shows_goal: bool = False
    """Whether an episode came to its own end, or the rewards are dense."""
    crashes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Played:
    replays: list[Replay]
    observation_size: int
    actions: gym.Space


def value_in(config: TrainConfig, path: KeyPath) -> Any:
    return tree.get(dict(config.env), path[1:])


def find_varied_arguments(spaces: list[Space]) -> list[VariedArgument]:
    """The arguments that a distribution, a condition or a written config varies, in any algorithm's space."""
    drawn: dict[KeyPath, list[TrainConfig]] = defaultdict(list)
    written: list[TrainConfig] = []
    for space in spaces:
        data = space.spec.to_data()
        configs = space.written_out(env_defaults(space))
        written += map(space.config, configs.values())
        leaves = [leaf for leaf in find_leaves(data) if is_env_argument(leaf.path)]
        edges = []
        if leaves:
            edges = [edge for edge in edge_points(space, configs[BASELINE]) if space.allows(edge[1])]
        for leaf in leaves:
            leaf_points = [
                params for parameter, params in edges if parameter.path == leaf.path or not leaf.distribution
            ]
            drawn[leaf.path] += map(space.config, leaf_points)
        for name in (name for params in configs.values() for name in params):
            if is_env_argument(path := tree.split(name, data)):
                drawn.setdefault(path, [])
    arguments = []
    for path, own_configs in drawn.items():
        argument = VariedArgument(path)
        for config in own_configs:
            argument.add(config)
        most = len(argument.configs) + _MOST_WRITTEN_VALUES
        for config in [*written, *(space.config({}) for space in spaces if not own_configs)]:
            if len(argument.configs) < most:
                argument.add(config)
        if len(argument.configs) > 1:
            arguments.append(argument)
    return arguments


def measure_effect(argument: VariedArgument, code: CodeRoot, deadline: float) -> Effect:
    """Plays the env with each of the argument's values, until the `time.monotonic()` of the deadline.

    A crash costs only the trials with that value. A value that breaks the Gymnasium API raises SpecError.
    """
    effect = Effect()
    plays = []
    with suppress(OutOfTimeError):
        for config in argument.configs:
            value = value_in(config, argument.path)
            try:
                plays.append(_play_alone(argument, config, code, deadline))
            except ContractError as error:
                raise SpecError(argument.path, f"with this value, {error.problem}", value) from None
            except TunerlError as error:
                cause = " ".join(str(error).split())
                effect.crashes.append(
                    f"With {format_key(argument.path)} = {show(value)}, trials will crash. {cause}"
                )
        effect.is_known = len(plays) > 1
    for other in plays[1:]:
        effect.changes |= _compare(plays[0], other)
    effect.rewards_show_state = bool(plays) and _rewards_show_state(plays[0].replays)
    moments = [moment for played in plays[:1] for replay in played.replays for moment in replay]
    is_dense = len({moment.own_reward for moment in moments}) > _DENSE_REWARDS
    effect.shows_goal = is_dense or any(moment.is_terminal for moment in moments)
    return effect


def _play_alone(argument: VariedArgument, config: TrainConfig, code: CodeRoot, deadline: float) -> _Played:
    """Plays with the config's value of this argument, and the same values of all others each time, if that works."""
    path = argument.path
    base = next(candidate for candidate in argument.configs if value_in(candidate, path) is not ABSENT)
    env = copy.deepcopy({key: getattr(base.env, key) for key in ("kwargs", *WRAPPER_KEYS)})
    if (value := value_in(config, path)) is ABSENT:
        del tree.get(env, path[1:-1])[path[-1]]
    else:
        tree.put(env, path[1:], value)
    isolated = base.changed(env=env)
    if any(getattr(isolated.env, key) != getattr(config.env, key) for key in env):
        with suppress(TunerlError):  # a constraint may be there to prevent this very mix
            return run_supervised(LABEL, lambda: _play(isolated, code), seconds=deadline - time.monotonic())
    return run_supervised(LABEL, lambda: _play(config, code), seconds=deadline - time.monotonic())


def _play(config: TrainConfig, code: CodeRoot) -> _Played:
    with Generators(0).active(), building(config):
        env = call_env(Call.CONSTRUCTOR, EnvBuilder.for_training(config, code).build_unadapted)
        env = seen_through(env, VecWrappers.for_training(config.env))
    with closing(env):
        check_spaces(*spaces_of(env))
        scored: list[gym.Env] = [layer for layer in layers(env) if isinstance(layer, RawEnv)]
        info_keys = tuple(filter(None, ["is_success", config.metric.info_key]))
        player = Player(Checked(env), scored, info_keys)
        replays = player.play_several(0, _STEPS, _SECONDS_OF_A_PLAY, _EPISODES)
        return _Played(replays, gym.spaces.flatdim(env.observation_space), env.action_space)


def _compare(first: _Played, second: _Played) -> set[str]:
    changes = set()
    for pair in zip(first.replays, second.replays, strict=False):
        changes |= differences(*pair)
    if first.observation_size != second.observation_size:
        changes |= {"observations", "observation size"}
    if first.actions != second.actions:
        changes.add("actions")
    if gym.spaces.flatdim(first.actions) != gym.spaces.flatdim(second.actions):
        changes.add("action size")
    return changes


def _rewards_show_state(replays: list[Replay]) -> bool:
    rewards = defaultdict(set)
    for moment in (moment for replay in replays for moment in replay[1:]):
        rewards[moment.action].add(moment.own_reward)
    lengths = {len(replay) for replay in replays if replay and replay[-1].is_end}
    return len(lengths) > 1 or any(len(action_rewards) > 1 for action_rewards in rewards.values())
