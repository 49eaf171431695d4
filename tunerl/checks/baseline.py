"""The values that searched parameters take in the baseline, where the file gives none."""

from typing import Any

from gymnasium import spaces

from tunerl.checks.env_arguments import env_source
from tunerl.space.distributions import Choice
from tunerl.space.space import Parameter, Params, Space
from tunerl.spec import tree
from tunerl.spec.config import TrainConfig
from tunerl.spec.env_keys import Env
from tunerl.spec.model import Spec
from tunerl.spec.problems import ABSENT
from tunerl.spec.values import is_number
from tunerl.training.arguments import default_of
from tunerl.training.models import algorithm_class, policy_class
from tunerl.usercode.code_root import resolve


def env_defaults(space: Space) -> Params:
    """The baseline's values for searched `env` and `callbacks` parameters: the defaults of the code that takes them.

    Where there is no default, it is the first choice or the middle of the range.
    """
    creator, registered = env_source(space.spec)
    defaults = {}
    for parameter in space.parameters.values():
        match parameter.path:
            case ("env", "kwargs", str(name), *inner):
                default = tree.get(registered.get(name, default_of(creator, name, ABSENT)), tuple(inner))
            case ("env", "wrappers" | "vec_wrappers" as key, int(index), str(path), str(name), *inner):
                wrapper = resolve(path, ("env", key, index))
                default = tree.get(default_of(wrapper, name, ABSENT), tuple(inner))
            case ("callbacks", int(index), str(path), str(name), *inner):
                callback = resolve(path, ("callbacks", index))
                default = tree.get(default_of(callback, name, ABSENT), tuple(inner))
            case ("env", str(name)):
                default = Env.model_fields[name].default
            case _:
                continue
        defaults[parameter.name] = default if _is_plain(default) else _central(parameter)
    return defaults


def baseline_config(spec: Spec) -> TrainConfig:
    """The baseline's config as far as the env goes. Hyperparameters that the file leaves open are left out."""
    space = Space(spec)
    return space.config(space.baseline(env_defaults(space)))


def algorithm_defaults(space: Space, observation_space: spaces.Space) -> Params:
    """SB3's defaults for the searched hyperparameters, where they are a number, a text or a boolean.

    Any other is omitted, such as `net_arch`. `Matcher` adds those of them that the space can draw.
    """
    algorithm = algorithm_class(space.spec)
    policy = policy_class(space.spec, observation_space)
    defaults = {}
    for parameter in space.parameters.values():
        match parameter.path:
            case ("hyperparams", "policy_kwargs", str(name)):
                default = default_of(policy, name, None)
                default = default.__name__.lower() if name == "activation_fn" and default else default
            case ("hyperparams", str(name)):
                default = default_of(algorithm, name, None)
            case _:
                continue
        if default is not None and _is_plain(default):
            defaults[parameter.name] = default
    return defaults


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, str | bool) or (is_number(value) and abs(value) < float("inf"))


def _central(parameter: Parameter) -> Any:
    return parameter.distribution.from_unit(0 if isinstance(parameter.distribution, Choice) else 0.5)
