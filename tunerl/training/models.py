"""Builds the SB3 model that a config describes, on the engine that suits it."""

import importlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from tunerl import fast
from tunerl.envs.preprocessing import add_preprocessing
from tunerl.errors import suggest
from tunerl.spec.algorithms import ALGORITHMS, import_path
from tunerl.spec.config import TrainConfig
from tunerl.spec.model import TrainingKeys
from tunerl.spec.problems import SpecError
from tunerl.spec.values import is_number
from tunerl.training.action_scaling import with_scaled_actions
from tunerl.training.arguments import default_of
from tunerl.training.devices import device_of
from tunerl.training.hyperparams import constructor_kwargs
from tunerl.training.isolation import Generators
from tunerl.usercode.code_root import resolve

# In float32, adding 1 to this changes nothing.
_LARGEST_FLOAT32_COUNT = 2**24


def algorithm_class(config: TrainingKeys) -> type[BaseAlgorithm]:
    algorithm = resolve(import_path(config.algo), ("algo",))
    if not (isinstance(algorithm, type) and issubclass(algorithm, BaseAlgorithm)):
        raise SpecError(("algo",), "is not an SB3 algorithm. Name a subclass of BaseAlgorithm.", config.algo)
    return algorithm


def is_off_policy(config: TrainConfig) -> bool:
    """Whether the algorithm has a replay buffer.

    The buffer stores the normaliser's input, so for these algorithms frames are stacked before they are normalised.
    """
    return issubclass(algorithm_class(config), OffPolicyAlgorithm)


def _default_policy_names(observation_space: spaces.Space) -> tuple[str, ...]:
    """SB3's names for the policies that suit these observations, in order of preference."""
    if is_image_space(observation_space):
        return "CnnPolicy", "CnnLstmPolicy", "MlpPolicy"
    if isinstance(observation_space, spaces.Dict):
        return "MultiInputPolicy", "MultiInputLstmPolicy"
    return "MlpPolicy", "MlpLstmPolicy"


def policy_class(config: TrainingKeys, observation_space: spaces.Space) -> type:
    aliases = algorithm_class(config).policy_aliases
    if config.policy is None:
        for name in _default_policy_names(observation_space):
            if name in aliases:
                return aliases[name]
        advice = "Add gymnasium.wrappers.FlattenObservation to `env.wrappers`, or name a `policy`."
        raise SpecError(("algo",), f"has no policy for {observation_space}. {advice}", config.algo)
    if config.policy in aliases:
        return aliases[config.policy]
    if ":" in config.policy or "." in config.policy:
        return resolve(config.policy, ("policy",))
    raise SpecError(
        ("policy",), f"{config.algo} has no such policy. {suggest(config.policy, aliases)}", config.policy
    )


def engine_fault(algorithm: type[BaseAlgorithm]) -> str | None:
    """The error from a short test of the fast engine with this algorithm, or None if it works."""
    with Generators(0).active():
        return fast.fault(algorithm)


def load_kernels(config: TrainingKeys) -> None:
    """Compiles or loads the fast engine's kernels ahead of their first use. It imports none of the user's code."""
    if config.algo in ALGORITHMS:
        engine_fault(algorithm_class(config))


def warm_up(config: TrainingKeys) -> None:
    """Compiles and imports what a first training would, so that no trial's clock counts it."""
    if config.engine != "sb3" and device_of(config) == "cpu":
        load_kernels(config)
    importlib.import_module("torch._dynamo")  # making the first optimiser would


def _fallback_warning(cause: str) -> str:
    return (
        f"The fast engine {cause}, so training uses plain SB3, which is slower. Install the versions of numba, "
        "stable-baselines3 and sb3-contrib that tunerl's constraints.txt names, or set `engine: sb3`."
    )


@dataclass(frozen=True)
class Blueprint:
    """Everything needed to build a model: the algorithm, its constructor arguments and the engine."""

    algorithm: type[BaseAlgorithm]
    policy: type
    env: VecEnv
    kwargs: dict[str, Any]
    device: str
    engine: str
    engine_reason: str
    warning: str | None = None
    has_image_shortcuts: bool = False
    """Whether SB3's own updates run with the shortcuts of `fast/images.py`. The engine is still `sb3`."""

    @classmethod
    def of(cls, config: TrainConfig, envs: VecEnv) -> "Blueprint":
        algorithm = algorithm_class(config)
        policy = policy_class(config, envs.observation_space)
        kwargs = constructor_kwargs(config.hyperparams, algorithm, policy, envs.action_space)
        gamma = kwargs.get("gamma", default_of(algorithm, "gamma", None))
        envs = with_scaled_actions(envs, config)
        env = add_preprocessing(envs, config, gamma if is_number(gamma) else None, is_off_policy(config))
        device = device_of(config)
        if config.engine == "sb3":
            return cls(algorithm, policy, env, kwargs, device, "sb3", "the file asks for it")
        shapes = env.observation_space, env.action_space
        choice = fast.choose(
            algorithm, policy, kwargs, *shapes, device, config.env.n_envs, config.resources.threads
        )
        if config.engine == "fast" and not choice.fast:
            raise SpecError(("engine",), f"does not apply: {choice.reason}. Use `auto`.", "fast")
        if not choice.fast and fast.has_image_shortcuts(algorithm, kwargs, env.observation_space, device):
            reason = "SB3's own updates, with tunerl's shortcuts for images on the CPU"
            return cls(algorithm, policy, env, kwargs, device, "sb3", reason, has_image_shortcuts=True)
        engine = "fast" if choice.fast else "sb3"
        release = choice.untested_release
        warning = _fallback_warning(f"has not been tested with {release}") if release else None
        return cls(algorithm, policy, env, kwargs, device, engine, choice.reason, warning)

    def on_sb3(self) -> "Blueprint":
        return replace(self, engine="sb3", has_image_shortcuts=False)

    def rehearsed(self) -> "Blueprint":
        """Tests the fast engine. Returns this blueprint, or one for plain SB3 with a warning if the test fails."""
        fault = engine_fault(self.algorithm) if self.engine == "fast" else None
        if fault is None:
            return self
        warning = _fallback_warning(f"does not work with the installed libraries ({fault})")
        return replace(self.on_sb3(), engine_reason="the fast engine does not work here", warning=warning)

    @property
    def model_class(self) -> type[BaseAlgorithm]:
        if self.has_image_shortcuts:
            return fast.with_image_shortcuts(self.algorithm)
        return fast.fast_class(self.algorithm) if self.engine == "fast" else self.algorithm

    def build(self, seed: int, **extra: Any) -> BaseAlgorithm:
        return self.model_class(self.policy, self.env, seed=seed, device=self.device, **self.kwargs, **extra)


def gradient_steps(model: Any) -> int:
    """The number of gradient steps that the model has taken.

    On-policy models count epochs in `_n_updates`, so for them the optimiser's step count is used. That is a float32,
    which a training of some hours fills. From there on, every epoch counts as if `target_kl` had not cut it short.
    """
    optimizer = getattr(model.policy, "optimizer", None)
    states = getattr(optimizer, "state", None)
    if not (hasattr(model, "rollout_buffer") and states):
        return model._n_updates
    steps = int(max(state.get("step", 0) for state in states.values()))
    if steps < _LARGEST_FLOAT32_COUNT:
        return steps or model._n_updates
    rollout = model.n_steps * model.n_envs
    batches = math.ceil(rollout / getattr(model, "batch_size", rollout))
    epochs = model._n_updates * getattr(model, "n_critic_updates", 1)  # TRPO counts whole updates
    return max(steps, epochs * batches)


def weights(model: Any) -> Iterable[torch.Tensor]:
    """The policy's parameters. Empty for a policy that is not built on torch."""
    return model.policy.parameters() if isinstance(model.policy, torch.nn.Module) else ()


def has_finite_weights(model: Any) -> bool:
    return all(bool(parameter.isfinite().all()) for parameter in weights(model))
