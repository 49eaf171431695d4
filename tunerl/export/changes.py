"""Applies the overrides of `evaluate --set` to an export, to score it on a changed env."""

import copy
from dataclasses import replace
from typing import Any

from tunerl.caller import option
from tunerl.errors import InputError
from tunerl.export.folder import Export, as_of_format
from tunerl.export.layout import CONFIG_FILE
from tunerl.space.space import Space
from tunerl.spacefile.loading import load_spec
from tunerl.spec.config import TrainConfig
from tunerl.spec.env_keys import ARGUMENT_LAYERS, WRAPPER_KEYS
from tunerl.spec.problems import KeyPath, format_key

_CHANGEABLE_ENV_KEYS = (
    "id",
    "factory",
    *ARGUMENT_LAYERS,
    *WRAPPER_KEYS,
    *WRAPPER_KEYS.values(),
    "reward_from",
    "sequential",
    "agents",
    "vec_env",
    "n_envs_kwarg",
    "index_kwarg",
    "single_instance",
)
_CHANGEABLE = (
    *(f"env.{key}" for key in _CHANGEABLE_ENV_KEYS),
    *(f"eval.{key}" for key in ("deterministic", "max_episode_steps", "n_envs")),
    *("log.info", "log.info_default", "log.info_skip", "root"),
)
_OPTIONS = {"eval.episodes": "episodes", "eval.seed": "seed", "seed": "seed"}


def with_overrides(export: Export, overrides: list[str]) -> Export:
    """The export with these overrides applied to its config.

    Raises InputError for a key that could make no difference to a trained model's score.
    """
    loaded = load_spec(export.path / CONFIG_FILE, overrides).plain("`evaluate`")
    for path in loaded.origin.overridden:
        name = "root" if path[0] == "root" else format_key(path[:2])
        given = option("overrides", name)
        if name == "env":
            raise InputError(f"{given}: set env.id in its place.")
        if name in _OPTIONS:
            raise InputError(f"{given}: give that as {option(_OPTIONS[name])}.")
        if name not in _CHANGEABLE:
            raise InputError(
                f"{given}: can't change once a model is trained. Set one of: {', '.join(_CHANGEABLE)}."
            )
    space = Space(loaded.spec)
    with loaded.origin.locating():
        space.check_fixed("evaluate")
    config = as_of_format(space.config({}), export.metrics["format"])
    config = _let_overrides_win(config, loaded.origin.overridden)
    return replace(export, config=config, origin=loaded.origin, code=loaded.code)


def _let_overrides_win(config: TrainConfig, overridden: list[KeyPath]) -> TrainConfig:
    """Removes the file's env arguments and wrappers that would take precedence over the overrides.

    For `--set env.kwargs.g=3`, a `g` in the file's `eval_kwargs` or `test_kwargs` must go, or it would be used
    instead.
    """
    keys: dict[str, Any] = {}
    set_in_lower_layers: list[KeyPath] = []
    for layer in ARGUMENT_LAYERS:
        arguments = keys[layer] = copy.deepcopy(getattr(config.env, layer))
        set_here = [path[2:] for path in overridden if path[:2] == ("env", layer)]
        if () in set_here:
            # The whole layer was overridden.
            set_here = [(name,) for name in arguments]
        for path in set_in_lower_layers:
            is_set_here = any(path[: len(other)] == other[: len(path)] for other in set_here)
            if not is_set_here:
                _remove(arguments, path)
        set_in_lower_layers += set_here
    names = {path[1] for path in overridden if path[0] == "env"}
    for key, eval_key in WRAPPER_KEYS.items():
        if key in names and eval_key not in names:
            keys[eval_key] = None
    return config.changed(env=keys)


def _remove(arguments: dict[Any, Any], path: KeyPath) -> None:
    """Removes the argument at this path, or the list or other whole value that holds it."""
    inner = arguments.get(path[0])
    if isinstance(inner, dict) and path[1:]:
        _remove(inner, path[1:])
    else:
        arguments.pop(path[0], None)
