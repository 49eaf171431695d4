"""Opens a config's env, to check it and to learn its spaces, its behaviour and a random policy's score."""

import inspect
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median

import gymnasium as gym
import numpy as np
from stable_baselines3.common.preprocessing import is_image_space

from tunerl.checks.contract import Checked, ContractError, check_spaces, spaces_of
from tunerl.checks.env_arguments import find_unknown_env_arguments
from tunerl.checks.goals import find_fault_of_goals
from tunerl.checks.random_play import SECONDS_FOR_SCORE, RandomPlayer
from tunerl.checks.reducers import fitting_reducers
from tunerl.checks.vec_wrappers import check_vec_wrappers
from tunerl.envs import registrations
from tunerl.envs.adapters import Adapter
from tunerl.envs.building import OLD_GYM_ADVICE, EnvBuilder
from tunerl.envs.episode_wrappers import EpisodePlayer
from tunerl.envs.info import InfoRules
from tunerl.envs.layers import layers
from tunerl.envs.vectors import FirstOfVector, VectorEnvs
from tunerl.errors import InputError, cause_of, place_of
from tunerl.processes.supervision import Call, call_env, run_supervised
from tunerl.spec.config import TrainConfig
from tunerl.spec.problems import SpecError
from tunerl.spec.seeds import LARGEST_SEED
from tunerl.spec.task import EnvBehaviour, TaskKind, differences
from tunerl.training.action_scaling import ActionScale
from tunerl.training.arguments import find_unnamed, raise_if_refused
from tunerl.training.evaluation import Score, episode_seeds
from tunerl.training.isolation import Generators
from tunerl.training.models import algorithm_class
from tunerl.training.policy_runner import takes_masks
from tunerl.usercode.code_root import CodeRoot

_SLOW_STEP = 5e-4
_PACKAGES_WITHOUT_CHECKSUM = ("tunerl", "gymnasium", "stable_baselines3", "typing")
LABEL = "Trying the env with random actions"


@dataclass(frozen=True)
class VectorFacts:
    """What probing found out about a vector env."""

    smallest: int
    """The number of envs that it has when asked for one, or its fixed size if it takes no such argument."""
    has_reset_steps: bool


@dataclass(frozen=True)
class EnvFacts:
    """What probing found out about an env. The spaces are those that the model sees."""

    observation_space: gym.Space
    action_space: gym.Space
    made_ids: list[str]
    """The Gymnasium ids from which the env, or a part of it, was made."""
    reward_threshold: float | None
    step_limit: int | None
    has_masks: bool
    random_score: Score | None = None
    """The random policy's score, or None if no episode was played to its end."""
    failure: str | None = None
    """The error that the env raised under the random policy, with its location on a second line."""
    step_seconds: float = 0.0
    """The median duration of an env step under the random policy."""
    behaviour: EnvBehaviour = field(default_factory=EnvBehaviour)
    reducers: dict[str, str] = field(default_factory=dict)
    """For each number in the step infos, the reduction that suits it."""
    vector: VectorFacts | None = None
    fault_of_goals: str | None = None
    """What is wrong with `compute_reward`, if the env has goals. Only HER needs it."""
    atari_frame_skip: float | None = None
    """For a game in the Atari emulator, how many frames the env itself plays in one step."""
    held_out: "EnvFacts | None" = None
    """The facts of the env with `env.test_kwargs`, if those are set."""

    @property
    def may_give_success(self) -> bool:
        if not self.random_score:
            return True
        return any(episode.success is not None for episode in self.random_score.episodes)

    @property
    def kind(self) -> TaskKind:
        space = self.observation_space
        has_floats = isinstance(space, gym.spaces.Box) and space.dtype in (np.float32, np.float64)
        actions = self.action_space
        kind = TaskKind(
            continuous=isinstance(actions, gym.spaces.Box),
            has_own_units=isinstance(actions, gym.spaces.Box) and ActionScale.of(actions).is_needed,
            observations="floats" if has_floats and space.shape else "other",
            inputs=gym.spaces.flatdim(space) if space.is_np_flattenable else 0,
            is_slow=self.step_seconds >= _SLOW_STEP,
        )
        if isinstance(space, gym.spaces.Dict):
            return replace(kind, observations="dict")
        return replace(kind, observations="image") if is_image_space(space) else kind


@dataclass(frozen=True)
class Prober:
    """Opens envs in a child process, and checks them against the Gymnasium API. Use it within `code.entered()`."""

    code: CodeRoot
    timeout: float | None = None
    last_seed: int = LARGEST_SEED
    """The largest seed that the env will be reset with."""
    say: Callable[[str], None] | None = None
    seconds_for_score: float = SECONDS_FOR_SCORE

    def spaces(self, config: TrainConfig) -> tuple[gym.Space, gym.Space]:
        """The observation and action spaces of the wrapped env, whether or not SB3 can use them."""

        def look() -> tuple[gym.Space, gym.Space]:
            with building(config):
                env = call_env(Call.CONSTRUCTOR, EnvBuilder.for_training(config, self.code).build_unadapted)
            with closing(env):
                return spaces_of(env)

        return run_supervised(LABEL, look, self.timeout, say=self.say)

    def probe(self, config: TrainConfig, seed: int = 0, episodes: int = 0) -> EnvFacts:
        """Opens and checks the env, and returns its facts, with the random policy's score over `episodes` episodes."""

        def look() -> EnvFacts:
            with (
                registrations.noting_use(registrations.callers_registrations()) as made,
                Generators(seed).active(),
            ):
                facts = self._probe_single_env(config, seed, episodes)
                if config.env.is_vector and facts.vector is None:
                    facts = replace(facts, vector=self._probe_native_vector(config, facts))
                if config.env.evaluation_vec_wrappers:
                    observations, actions = check_vec_wrappers(config, self.code)
                    facts = replace(facts, observation_space=observations, action_space=actions)
            return replace(facts, made_ids=facts.made_ids + made)

        return run_supervised(LABEL, look, self.timeout, say=self.say)

    def probe_splits(self, config: TrainConfig, seed: int, episodes: int) -> EnvFacts:
        """Probes the evaluation env. A training or test env with other arguments is checked and fingerprinted too."""
        facts = self.probe(config, seed, episodes)
        env = config.env
        if env.differs_in_evaluation:
            training = self.probe(config.as_in_training())
            key = "eval_kwargs"
            if env.evaluation_wrappers != env.wrappers:
                key = "eval_wrappers"
            if env.evaluation_vec_wrappers != env.vec_wrappers:
                key = "eval_vec_wrappers"
            _check_same_spaces(training, facts, key, getattr(env, key))
            facts = _with_fingerprint(facts, training, "training")
            facts = replace(facts, vector=training.vector or facts.vector)
        if env.test_kwargs:
            held_out = self._probe_held_out(config, seed, episodes)
            _check_same_spaces(facts, held_out, "test_kwargs", env.test_kwargs)
            facts = replace(_with_fingerprint(facts, held_out, "the test"), held_out=held_out)
        return facts

    def _probe_held_out(self, config: TrainConfig, seed: int, episodes: int) -> EnvFacts:
        """Probes the env with `env.test_kwargs`, whose errors would otherwise show only after the search."""
        at = ("env", "test_kwargs")
        arguments = config.env.test_kwargs
        try:
            facts = self.probe(config.held_out(), seed, episodes)
        except SpecError as error:
            raise SpecError(at, f"with these, {error.problem}", arguments) from error.__cause__
        if facts.failure is not None:
            raise SpecError(at, f"with these, the env raised {facts.failure} Check them.", arguments)
        return facts

    def _open(self, config: TrainConfig) -> EpisodePlayer:
        def build() -> gym.Env:
            env = EnvBuilder.for_evaluation(config, self.code).build_unadapted()
            try:
                check_spaces(*spaces_of(env))
            except ContractError:
                env.close()
                raise
            return Adapter(env.observation_space, env.action_space).wrap(Checked(env))

        rules = replace(InfoRules.of(config), auto=True, skipped=())
        with building(config):
            return EpisodePlayer(build, rules, config.eval.max_episode_steps)

    def _probe_single_env(self, config: TrainConfig, seed: int, episodes: int) -> EnvFacts:
        env = self._open(config)
        try:
            entry = env.unwrapped.spec
            has_masks = env.has_wrapper_attr("action_masks")
            made = [entry.id] if entry else []
            threshold = entry.reward_threshold if entry else None
            facts = EnvFacts(
                env.observation_space, env.action_space, made, threshold, env.step_limit, has_masks
            )
            if hasattr(env.unwrapped, "ale") and hasattr(env.unwrapped, "get_action_meanings"):
                # ALE gives its frame skip no public name. A pair of numbers stands for a random one.
                frame_skip = getattr(env.unwrapped, "_frameskip", 1)
                facts = replace(facts, atari_frame_skip=float(np.mean(frame_skip)))
            if isinstance(first := env.unwrapped, FirstOfVector):
                source = first.source
                vector = VectorFacts(source.size, source.has_reset_steps)
                facts = replace(facts, vector=vector, step_limit=source.step_limit)
            player = RandomPlayer(env, takes_masks(algorithm_class(config)))
            try:
                if episodes:
                    seeds = episode_seeds(seed, episodes, config.env.sequential)
                    facts = replace(facts, random_score=player.score(seeds, self.seconds_for_score))
                facts = replace(facts, behaviour=self._behaviour(player, config))
                facts = replace(facts, fault_of_goals=find_fault_of_goals(env.env))
            except InputError:
                raise
            except Exception as error:
                self._refuse_small_seeds(env, seed if episodes else 0)
                facts = replace(facts, failure=f"{cause_of(error)}\n{place_of(error)}")
            seconds = median(player.step_seconds or [0])
            return replace(facts, step_seconds=seconds, reducers=fitting_reducers(player.infos))
        finally:
            env.close()

    def _probe_native_vector(self, config: TrainConfig, single: EnvFacts) -> VectorFacts:
        """Probes an id's native vector env, and checks that it matches the single env that evaluation uses."""
        with building(config):
            envs = VectorEnvs(partial(EnvBuilder.for_evaluation(config, self.code).vector, 1))
        with closing(envs):
            for name in ("observation_space", "action_space"):
                vector_space = getattr(envs, name)
                if gym.spaces.flatdim(vector_space) != gym.spaces.flatdim(getattr(single, name)):
                    problem = f"the vector form has the {name} {vector_space}, and the single env another. Use `dummy`."
                    raise SpecError(("env", "vec_env"), problem, config.env.vec_env)
            needs_masks = single.has_masks and takes_masks(algorithm_class(config))
            if needs_masks and not envs.has_attr("action_masks"):
                problem = "the vector form has no action_masks(). Give it one, or use `dummy`."
                raise SpecError(("env", "vec_env"), problem, config.env.vec_env)
            return VectorFacts(envs.num_envs, envs.source.has_reset_steps)

    def _behaviour(self, player: RandomPlayer, config: TrainConfig) -> EnvBehaviour:
        """Plays the same seeds and actions twice, to see whether the env is reproducible, and to fingerprint it."""
        first, varies = player.trace(self.last_seed, config.metric)
        second, _ = player.trace(self.last_seed, config.metric)
        unsteady = differences(first, second)
        # If the episode lengths differ, the two traces can't be aligned, so none of their sequences is kept.
        steady = {}
        if "episode lengths" not in unsteady:
            steady = {name: first[name] for name in first.keys() - unsteady}
        fingerprint = {name: marks[: len(second.get(name, []))] for name, marks in sorted(steady.items())}
        spaces = player.env.observation_space, player.env.action_space
        fingerprint["spaces"] = [gym.spaces.flatdim(space) for space in spaces]
        # A wrapper may scale training's rewards by running statistics. Scores are in the returns from below it.
        repeats = not unsteady or (unsteady == ["rewards"] and bool(first.get("returns")))
        return EnvBehaviour(repeats, varies if repeats else True, fingerprint, _source(player.env))

    def _refuse_small_seeds(self, env: EpisodePlayer, seed: int) -> None:
        """Raises ContractError if `reset` works with a small seed, but fails with the large ones that tunerl uses."""

        def failure(seed: int) -> Exception | None:
            try:
                call_env(Call.RESET, lambda: env.env.reset(seed=seed))
            except Exception as error:
                return error
            return None

        for large in (seed, self.last_seed):
            if (error := failure(large)) and not (failure(0) and failure(1)) and failure(large):
                raise ContractError(
                    f"reset(seed={large}) raised {cause_of(error)}, though a small seed works. It must take any "
                    "seed below 2**31. To choose a scenario, call super().reset(seed=seed), and draw its number "
                    "with self.np_random.integers()."
                )


def _check_same_spaces(without: EnvFacts, changed: EnvFacts, key: str, arguments: object) -> None:
    for kind in ("observation_space", "action_space"):
        before = getattr(without, kind)
        after = getattr(changed, kind)
        if gym.spaces.flatdim(before) != gym.spaces.flatdim(after):
            problem = f"changes the {kind} from {before} to {after}. Leave out what does that."
            raise SpecError(("env", key), problem, arguments)


def _with_fingerprint(facts: EnvFacts, other: EnvFacts, place: str) -> EnvFacts:
    more = {f"{name} in {place}": marks for name, marks in other.behaviour.fingerprint.items()}
    return replace(facts, behaviour=replace(facts.behaviour, fingerprint=facts.behaviour.fingerprint | more))


@contextmanager
def building(config: TrainConfig) -> Iterator[None]:
    """Turns an exception from building the env into a SpecError that says what to check."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise_if_refused(error, find_unknown_env_arguments(config, find_unnamed))
        advice = "Check its arguments and wrappers."
        if "Gym is incompatible" in str(error):
            advice = OLD_GYM_ADVICE
        raise SpecError(
            ("env",), f"building it raised {cause_of(error)}. {advice}", config.env.label
        ) from error


def _source(env: gym.Env) -> str:
    """A checksum of the source files of the env's and its wrappers' classes.

    Those of tunerl, Gymnasium and SB3 are left out, as their versions are recorded instead.
    """
    files = set()
    for kind in (kind for layer in layers(env) for kind in type(layer).__mro__):
        with suppress(TypeError, OSError):
            package = kind.__module__.partition(".")[0]
            if package not in _PACKAGES_WITHOUT_CHECKSUM:
                files.add(Path(inspect.getfile(kind)).read_bytes())
    return f"{zlib.crc32(b''.join(sorted(files))):08x}"
