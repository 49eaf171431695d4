"""Checks that a config's algorithm, policy, preprocessing and env go together."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_wrapper

from tunerl.checks.goals import GOAL_KEYS
from tunerl.checks.probe import EnvFacts
from tunerl.checks.vector_envs import check_reset_steps
from tunerl.errors import cause_of
from tunerl.spacefile.python_values import is_class_key
from tunerl.spec import tree
from tunerl.spec.algorithms import ALGORITHMS, USUAL_ALGORITHMS
from tunerl.spec.config import TrainConfig
from tunerl.spec.problems import KeyPath, SpecError, show
from tunerl.training.action_scaling import WIDEST_ACTIONS, VecScaledActions, needs_of_scaling
from tunerl.training.arguments import check_names, default_of, find_unnamed, raise_if_refused
from tunerl.training.folding import needs_of_linear_inputs
from tunerl.training.models import Blueprint, is_off_policy
from tunerl.training.policy_runner import takes_masks


def check_compatible(config: TrainConfig, env: EnvFacts, construct: bool = True) -> Blueprint:
    """Checks that a config works with the env, and returns the model's blueprint. Raises SpecError.

    `construct` also runs the checks in the algorithm's constructor.
    """
    _check_action_bounds(config, env)
    if isinstance(config.env.normalize, dict):
        check_names(VecNormalize, config.env.normalize, ("env", "normalize"), hidden=("venv",))
        for name in config.env.normalize.keys() & {"norm_obs", "norm_reward"}:
            if not isinstance(config.env.normalize[name], bool):
                raise SpecError(
                    ("env", "normalize", name), "must be true or false.", config.env.normalize[name]
                )
    try:
        # The engine is the one that trials will have, but a model that is only looked at is built on the CPU.
        blueprint = replace(Blueprint.of(config, _stub_envs(config, env)), device="cpu")
    except (AssertionError, ValueError, TypeError) as error:
        advice = "Change `normalize` or `frame_stack`."
        raise SpecError(
            ("env",), f"its observations can't be preprocessed so: {error} {advice}", config.env.label
        ) from None
    _check_hindsight(config, blueprint, env)
    _check_replay(config, blueprint)
    check_reset_steps(config, blueprint, env)
    _check_cnn(config, blueprint, env)
    _check_net_arch(config, blueprint)
    _check_train_freq(config, blueprint)
    _check_normalised_replay(config, env)
    _check_folds(config, env)
    _check_scaled_actions(config, blueprint)
    if takes_masks(blueprint.algorithm) and not env.has_masks:
        raise SpecError(
            ("algo",), "needs an env with an action_masks() method. Add one, or use ppo.", config.algo
        )
    if construct and config.algo in ALGORITHMS:
        _construct(config, blueprint, env)
    return blueprint


def check_builds(config: TrainConfig, blueprint: Blueprint, env: EnvFacts) -> None:
    """Builds the whole model. If SB3 fails, raises a SpecError at the key whose removal lets it build."""
    if (error := _building_error(config, blueprint)) is None:
        return
    at: KeyPath = ("hyperparams",)
    suspects = find_unnamed(blueprint.algorithm, config.hyperparams, at)
    suspects += find_unnamed(
        blueprint.policy, config.hyperparams.get("policy_kwargs") or {}, (*at, "policy_kwargs")
    )
    raise_if_refused(error, suspects)
    cause = f"SB3 can't build this for {env.observation_space} ({' '.join(cause_of(error).split())[:300]})."
    keys: list[KeyPath] = [("policy_kwargs", key) for key in blueprint.kwargs.get("policy_kwargs") or {}]
    keys += [(key,) for key in blueprint.kwargs if key != "policy_kwargs"]
    # Where two keys conflict, the message tends to name the one that asks for the other.
    for path in sorted(keys, key=lambda path: str(path[-1]) not in str(error)):
        if _building_error(config, replace(blueprint, kwargs=_without(blueprint.kwargs, path))) is None:
            advice = "Change it, or make it conditional with `when`."
            if is_class_key(path[-1]) and config.algo not in ALGORITHMS:
                advice = "Short names are PyTorch's. For another library, give an import path, such as flax.linen.relu."
            raise SpecError(("hyperparams", *path), f"{cause} {advice}", tree.get(config.hyperparams, path))
    at = ("policy",) if config.policy else ("algo",)
    value = config.policy or config.algo
    if config.hyperparams and _building_error(config, replace(blueprint, kwargs={})) is None:
        at = ("hyperparams",)
        value = show(config.hyperparams)
    elif config.algo not in ALGORITHMS:
        return  # the user's own algorithm may need more of an env than the stub has
    raise SpecError(at, f"{cause} Change it.", value) from error


def _without(arguments: dict[str, Any], path: KeyPath) -> dict[str, Any]:
    """A copy of nested arguments, without the key at `path`."""
    rest = {key: value for key, value in arguments.items() if key != path[0]}
    if len(path) > 1:
        outer_key = str(path[0])
        rest[outer_key] = _without(arguments[outer_key], path[1:])
    return rest


def build_small(config: TrainConfig, blueprint: Blueprint) -> BaseAlgorithm:
    """Builds the model for inspection only: on plain SB3, with a tiny replay buffer."""
    small: dict[str, Any] = {"buffer_size": 100} if is_off_policy(config) else {}
    arguments = dict(blueprint.kwargs.get("policy_kwargs") or {})
    small["policy_kwargs"] = arguments
    # SB3's own optimiser needs no check, and making a first one imports torch's compiler, which takes over a second.
    if blueprint.engine == "fast" and not {"optimizer_class", "optimizer_kwargs"} & arguments.keys():
        arguments["optimizer_class"] = lambda *_, **__: None
    return replace(blueprint.on_sb3(), kwargs=blueprint.kwargs | small).build(0)


def _building_error(config: TrainConfig, blueprint: Blueprint) -> Exception | None:
    """The error from building the model, or None if it builds."""
    try:
        build_small(config, blueprint)
    except Exception as error:
        return error
    return None


def can_be_scaled_to(space: gym.spaces.Box) -> bool:
    """Whether a policy can scale its output to these bounds."""
    return _fault_of_bounds(space) is None


def _fault_of_bounds(space: gym.spaces.Box) -> str | None:
    half_widths = space.high.astype(float) / 2 - space.low.astype(float) / 2
    if half_widths.min() == 0:
        return "equal"
    if half_widths.max() > WIDEST_ACTIONS:
        return "vast"
    return None


def _check_action_bounds(config: TrainConfig, env: EnvFacts) -> None:
    """Refuses equal or huge action bounds, for policies that scale their output to the bounds."""
    space = env.action_space
    arguments = config.hyperparams.get("policy_kwargs")
    is_squashed = is_off_policy(config) or (isinstance(arguments, dict) and arguments.get("squash_output"))
    if is_squashed and isinstance(space, gym.spaces.Box) and (fault := _fault_of_bounds(space)):
        problem = (
            f"scales its actions to their bounds, and those of {space} are {fault}. "
            "Give each action the bounds that it really has, such as -1 and 1."
        )
        raise SpecError(("algo",), problem, config.algo)


def _check_replay(config: TrainConfig, blueprint: Blueprint) -> None:
    n_steps = blueprint.kwargs.get("n_steps", 1)
    if not is_off_policy(config) or n_steps == 1:
        return
    if blueprint.kwargs.get("replay_buffer_class") is not None:
        problem = "SB3 ignores it where replay_buffer_class is given, as for HER. Remove one of the two."
        raise SpecError(("hyperparams", "n_steps"), problem, n_steps)
    if isinstance(blueprint.env.observation_space, gym.spaces.Dict):
        problem = (
            "SB3 has no n-step returns for Dict observations. Set it to 1, or flatten them with a wrapper."
        )
        raise SpecError(("hyperparams", "n_steps"), problem, n_steps)


def _check_net_arch(config: TrainConfig, blueprint: Blueprint) -> None:
    net_arch = (blueprint.kwargs.get("policy_kwargs") or {}).get("net_arch")
    if (
        not isinstance(net_arch, dict)
        or config.algo not in ALGORITHMS
        or config.policy not in (None, *blueprint.algorithm.policy_aliases)
    ):
        return
    at = ("hyperparams", "policy_kwargs", "net_arch")
    if ALGORITHMS[config.algo].one_network:
        raise SpecError(at, f"{config.algo} has one network. Give a list, such as [64, 64].", net_arch)
    critic = "qf" if is_off_policy(config) else "vf"
    if net_arch.keys() - {"pi", critic} or (critic == "qf" and len(net_arch) < 2):
        raise SpecError(at, f"{config.algo} takes the keys pi and {critic}. Give those.", net_arch)


def _check_train_freq(config: TrainConfig, blueprint: Blueprint) -> None:
    train_freq = blueprint.kwargs.get("train_freq")
    if isinstance(train_freq, tuple) and "episode" in train_freq and config.env.n_envs > 1:
        problem = "SB3 counts episodes with one env only. Give a number of steps, or set `env.n_envs` to 1."
        raise SpecError(("hyperparams", "train_freq"), problem, train_freq)


def _construct(config: TrainConfig, blueprint: Blueprint, env: EnvFacts) -> None:
    """Runs the constructor's own checks, without the cost of making networks and buffers."""
    try:
        blueprint.on_sb3().build(0, _init_setup_model=False)
    except (AssertionError, ValueError, TypeError, NotImplementedError) as error:
        if "as action spaces" in str(error):
            kind = "discrete" if isinstance(env.action_space, gym.spaces.Discrete) else "several"
            others = USUAL_ALGORITHMS["continuous" if env.kind.continuous else kind]
            problem = (
                f"does not work with the actions of {config.env.label}, {env.action_space}. Use {others}."
            )
            raise SpecError(("algo",), problem, config.algo) from None
        hyperparams = config.hyperparams
        named = [
            key for key in hyperparams if key in str(error) or (key == "use_sde" and "gSDE" in str(error))
        ]
        if not named:
            return check_builds(config, blueprint, env)
        raise SpecError(
            ("hyperparams", named[0]), f"SB3 refuses this: {error}", hyperparams[named[0]]
        ) from None


class _Spaces(gym.Env):
    def __init__(self, env: EnvFacts) -> None:
        self.observation_space = env.observation_space
        self.action_space = env.action_space


def _stub_envs(config: TrainConfig, env: EnvFacts) -> VecEnv:
    """A stub VecEnv that has only the env's spaces, so that no simulator is opened again."""
    return DummyVecEnv([lambda: _Spaces(env)] * config.env.n_envs)


def _check_hindsight(config: TrainConfig, blueprint: Blueprint, env: EnvFacts) -> None:
    buffer_class = blueprint.kwargs.get("replay_buffer_class")
    if not (isinstance(buffer_class, type) and issubclass(buffer_class, HerReplayBuffer)):
        return
    keys = getattr(env.observation_space, "spaces", {})
    if not set(keys) >= GOAL_KEYS:
        problem = "needs Dict observations with achieved_goal and desired_goal. Use a goal env, or remove it."
        raise SpecError(("hyperparams", "replay_buffer_class"), problem, buffer_class.__name__)
    if env.fault_of_goals:
        problem = (
            f"{env.fault_of_goals}. HER needs an array with a reward for each row: work along `axis=-1`."
        )
        raise SpecError(("hyperparams", "replay_buffer_class"), problem, buffer_class.__name__)
    lengths = [episode.length for episode in env.random_score.episodes] if env.random_score else []
    needed = (env.step_limit or max(lengths, default=0)) * config.env.n_envs
    warm_up = blueprint.kwargs.get("learning_starts", default_of(blueprint.algorithm, "learning_starts", 0))
    if warm_up < needed:
        problem = f"HER can't sample before an episode has ended, at up to {needed} steps. Set it to {needed} or more."
        raise SpecError(("hyperparams", "learning_starts"), problem, warm_up)


def _check_cnn(config: TrainConfig, blueprint: Blueprint, env: EnvFacts) -> None:
    arguments = blueprint.kwargs.get("policy_kwargs") or {}
    default_extractor = default_of(blueprint.policy, "features_extractor_class", None)
    extractor = arguments.get("features_extractor_class", default_extractor)
    is_cnn = extractor is NatureCNN and arguments.get("normalize_images", True)
    if (
        is_cnn
        and is_image_space(env.observation_space)
        and not is_image_space(blueprint.env.observation_space)
    ):
        problem = "turns the images into numbers that SB3's CNN refuses. It scales pixels itself: write"
        raise SpecError(("env", "normalize"), f"{problem} {{norm_obs: false}}.", config.env.normalize)


def _check_normalised_replay(config: TrainConfig, env: EnvFacts) -> None:
    """Refuses `normalize` for an off-policy algorithm with scalar observations, such as Discrete ones.

    At an episode's end, SB3 indexes a normalised env's observations as rows.
    """
    if config.env.normalize is not False and env.observation_space.shape == () and is_off_policy(config):
        problem = (
            f"SB3's off-policy algorithms can't use it with {env.observation_space} observations, even for "
            "rewards alone. Remove it, or add gymnasium.wrappers.FlattenObservation to `env.wrappers`."
        )
        raise SpecError(("env", "normalize"), problem, config.env.normalize)


def _check_folds(config: TrainConfig, env: EnvFacts) -> None:
    """Refuses `fold_normalize` where the normaliser's statistics can't be folded into the network's weights."""
    if not config.env.fold_normalize or config.env.normalize is False:
        return
    needs = {
        "observations that are one Box of floats": env.kind.observations == "floats",
        **needs_of_linear_inputs(config),
        "no frame_stack": config.env.frames == 1,
        "no clip_obs": not (isinstance(config.env.normalize, dict) and "clip_obs" in config.env.normalize),
    }
    for need, is_met in needs.items():
        if not is_met:
            problem = f"needs {need}. Set it to false, and keep vecnormalize.pkl."
            raise SpecError(("env", "fold_normalize"), problem, True)


def _check_scaled_actions(config: TrainConfig, blueprint: Blueprint) -> None:
    if unwrap_vec_wrapper(blueprint.env, VecScaledActions) is None:
        return
    for need, is_met in needs_of_scaling(config).items():
        if not is_met:
            advice = "Remove it, and add gymnasium.wrappers.RescaleAction to `env.wrappers`."
            raise SpecError(("env", "scale_actions"), f"needs {need}. {advice}", True)
