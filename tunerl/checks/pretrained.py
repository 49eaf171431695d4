"""Checks that a model initialised from `init_from` acts the same as the pretrained model."""

import pickle
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from tunerl.space.space import Space
from tunerl.spec.config import TrainConfig
from tunerl.spec.env_keys import Env
from tunerl.spec.model import Spec
from tunerl.spec.problems import SpecError, show
from tunerl.training import folding
from tunerl.training.arguments import default_of, parameters_of
from tunerl.training.description import Description, normalizer_arguments
from tunerl.training.models import Blueprint
from tunerl.training.snapshots import Snapshot, load_pretrained
from tunerl.usercode import pickled_modules

# Arguments of a policy that change what it computes from the same weights.
_OUTPUT_ARGUMENTS = (
    "activation_fn",
    "squash_output",
    "use_expln",
    "clip_mean",
    "normalize_images",
    "features_extractor_class",
    "share_features_extractor",
)
_SET_BY_WEIGHTS = ("log_std_init", "ortho_init")


def with_pretrained_network(spec: Spec) -> Spec:
    """A copy of the spec in which the network and normalisation that the file omits are the `init_from` model's."""
    if (start := load_pretrained(spec.init_from)) is None:
        return spec
    for parameter in Space(spec).parameters.values():
        if parameter.path[0] == "hyperparams" and parameter.path[-1] in _SET_BY_WEIGHTS:
            problem = "only sets first weights, and those come from init_from. Remove it."
            raise SpecError(parameter.path, problem, parameter.distribution.extremes())
    saved = start.settings(spec.init_from)
    hyperparams = dict(spec.hyperparams or {})
    arguments = saved.get("policy_kwargs") or {}
    given = hyperparams.get("policy_kwargs") or {}
    taken = {
        key: arguments[key]
        for key in ("net_arch", "squash_output", "use_expln")
        if arguments.get(key) is not None
    }
    activation = arguments.get("activation_fn")
    if getattr(activation, "__module__", "").startswith("torch.nn"):
        taken["activation_fn"] = pickled_modules.import_path_of(activation)
    if taken and isinstance(given, dict) and "choice" not in given:
        hyperparams["policy_kwargs"] = taken | given
    if saved.get("use_sde"):
        hyperparams.setdefault("use_sde", True)
    env = _with_its_normalization(spec, start, saved)
    return spec.model_copy(update={"hyperparams": hyperparams, "env": env})


def _with_its_normalization(spec: Spec, start: Snapshot, saved: dict[str, Any]) -> Env:
    """The spec's `env`, with the normalisation that the model was trained with unless the file sets its own."""
    if start.lacks_normalizer:
        problem = (
            "was trained on normalised observations. Name a folder with its model.zip and vecnormalize.pkl."
        )
        raise SpecError(("init_from",), problem, spec.init_from)
    env = spec.env
    arguments = _normalizer_arguments(start, saved)
    if arguments is None or "normalize" in env.model_fields_set:
        return env
    folds = env.fold_normalize
    if folds is None and folding.STATISTICS in saved:
        folds = True
    if folds:
        arguments.pop("clip_obs", None)
    return env.model_copy(update={"normalize": arguments or True, "fold_normalize": folds})


def _normalizer_arguments(start: Snapshot, saved: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments of the model's VecNormalize that differ from the defaults, or None if it had none."""
    description = Description.among(saved)
    if description is not None and description.normalize is not None:
        return dict(description.normalize)
    if start.normalizer is not None:
        arguments = normalizer_arguments(pickle.loads(start.normalizer))
        arguments.pop("norm_reward", None)  # It is off in a saved normaliser, whatever training had.
        return arguments
    return {} if folding.STATISTICS in saved else None


def check_pretrained(config: TrainConfig, blueprint: Blueprint) -> None:
    if (start := load_pretrained(config.init_from)) is None:
        return
    saved = start.settings(config.init_from)
    model = blueprint.on_sb3().build(0)
    start.initialise(model, str(config.init_from))
    _check_normalization(config, blueprint, start.normalizer, saved)
    for key in _OUTPUT_ARGUMENTS:
        if key not in parameters_of(blueprint.policy)[0]:
            continue
        default = default_of(blueprint.policy, key, None)
        ours = (blueprint.kwargs.get("policy_kwargs") or {}).get(key, default)
        theirs = (saved.get("policy_kwargs") or {}).get(key, default)
        if _name(ours) != _name(theirs):
            problem = f"the model of init_from has {_name(theirs)}, and would act otherwise. Use that."
            raise SpecError(("hyperparams", "policy_kwargs", key), problem, _name(ours))
    before = saved.get("action_space")
    now = model.action_space
    if model.policy.squash_output and isinstance(before, spaces.Box) and before != now:
        problem = f"scales its actions to {before}, and this env has {now}. Rescale the env's actions."
        raise SpecError(("init_from",), problem, config.init_from)


def _if_normalizing_observations(normalizer: Any) -> Any:
    """The given VecNormalize, or None if there is none or it leaves observations unchanged."""
    return normalizer if normalizer and normalizer.norm_obs else None


def _check_normalization(
    config: TrainConfig, blueprint: Blueprint, stored: bytes | None, saved: dict[str, Any]
) -> None:
    our_normalizer = unwrap_vec_normalize(blueprint.env)
    their_normalizer = pickle.loads(stored) if stored else None
    ours = _if_normalizing_observations(our_normalizer)
    theirs = _if_normalizing_observations(their_normalizer)
    if theirs and not ours:
        problem = "was trained on normalised observations. Remove `env.normalize`, or set it to true."
        raise SpecError(("init_from",), problem, config.init_from)
    if ours and not theirs and not saved.get(folding.STATISTICS):
        problem = (
            "the model of init_from comes with no statistics, so it takes raw observations. Write false, or "
            "{norm_obs: false}. If it was normalised, name a folder with its model.zip and vecnormalize.pkl."
        )
        raise SpecError(("env", "normalize"), problem, config.env.normalize)
    if not (ours and theirs):
        return
    for key in ("clip_obs", "epsilon", "norm_obs_keys"):
        our_value = getattr(ours, key)
        their_value = getattr(theirs, key)
        if our_value != their_value and not (key == "clip_obs" and np.isinf(our_value)):
            problem = f"the model of init_from has {show(their_value)}, and would act otherwise. Use that."
            raise SpecError(("env", "normalize", key), problem, our_value)


def _name(value: Any) -> str:
    return getattr(value, "__name__", None) or show(value)
