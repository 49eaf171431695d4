"""Reads one entry of an RL Baselines3 Zoo recipe file as a config. The env need not be installed."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunerl.errors import InputError, suggest
from tunerl.scaffold.recipe_files import algorithm_of, is_one_recipe, read_entries
from tunerl.scaffold.zoo_literals import read_literal
from tunerl.space.parameter_nodes import SCHEDULABLE
from tunerl.spec.model import ATARI_EPISODE_STEPS
from tunerl.spec.problems import KeyPath, Origin, SpecError
from tunerl.spec.values import split_component

_ATARI_ID = r"ALE/.+|.+(NoFrameskip|Deterministic)-v\d+"
# The Zoo imports these packages whatever the env. Here an id names the module that registers it.
_MODULES = {
    _ATARI_ID: "ale_py",
    r"(MiniGrid|BabyAI)-.+": "minigrid",
    r".+Bullet(Duck)?Env-v\d+": "pybullet_envs_gymnasium",
    r"Panda[A-Z].+": "panda_gym",
    r"Fetch[A-Z].+": "gymnasium_robotics",
    r"(parking|highway|merge|roundabout|intersection|racetrack|exit|u-turn|two-way|lane-keeping)-.+": "highway_env",
    r"donkey-.+": "gym_donkeycar",
    r"RocketLander-v\d+": "rocket_lander_gym",
    r".+NoVel-v\d+": "rl_zoo3.import_envs",
}
_WRAPPERS = {
    "rl_zoo3.wrappers.YAMLCompatResizeObservation": "gymnasium.wrappers.ResizeObservation",
    "gymnasium.wrappers.time_limit.TimeLimit": "gymnasium.wrappers.TimeLimit",
}
_SET_BY_TUNERL = ("seed", "device", "verbose", "tensorboard_log")

_TYPE_NAMES = {dict: "a mapping, or dict(...)", int: "a number", str: "a name", bool: "true or false"}


@dataclass
class Recipe:
    """One entry of a Zoo recipe file, converted to a config."""

    entry: str
    """The entry's name in the file: an env id, `atari` or `default`. Empty if the file is a single recipe."""
    config: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What differs from the Zoo, or needs the user's attention."""


def read_recipe(path: Path, env: str, algo: str | None = None) -> Recipe:
    """Reads the recipe for `env` from a Zoo file.

    By default `algo` is inferred from the file's name, as entries do not say which algorithm they are for.
    """
    origin = Origin(str(path))
    entries = read_entries(path, origin)
    names = [str(name) for name in entries]
    recipe = Recipe("") if is_one_recipe(entries) else _find_entry(path, names, env)
    entry = entries[recipe.entry] if recipe.entry else entries
    with origin.locating():
        if not isinstance(entry, dict):
            raise SpecError((recipe.entry,), "must be a mapping of the Zoo's keys.", entry)
        if "model_class" in entry:
            problem = "belongs to the HER class that SB3 dropped in 1.1. Use sac.yml or tqc.yml, which set"
            raise SpecError(
                (recipe.entry, "model_class"), f"{problem} replay_buffer_class.", entry["model_class"]
            )
        _Converter(recipe, entry).convert(env, algo or algorithm_of(path, entry))
    return recipe


def is_atari(env: str) -> bool:
    return env.startswith("ale_py:") or bool(re.fullmatch(_ATARI_ID, env.rpartition(":")[2]))


def with_module(env: str) -> str:
    """The id as `module:Id`, if it is one of a well-known package."""
    if ":" in env:
        return env
    for pattern, module in _MODULES.items():
        if re.fullmatch(pattern, env):
            return f"{module}:{env}"
    return env


def _find_entry(path: Path, names: list[str], env: str) -> Recipe:
    """Finds the env's entry: its own, or else `atari`, that of its latest listed version, or `default`."""
    env_id = env.rpartition(":")[2]
    candidates = [env, env_id]
    if is_atari(env):
        candidates.append("atari")
    for name in candidates:
        if name in names:
            return Recipe(name)
    if versions := [name for name in names if _strip_version(name) == _strip_version(env_id)]:
        # The length comes first, so that v10 is later than v9.
        name = max(versions, key=lambda name: (len(name), name))
        return Recipe(name, notes=[f"The file has no entry for {env_id}, so that of {name} is used."])
    if "default" in names:
        note = f"The file has no entry for {env_id}, so `default` is used."
        hint = suggest(env_id, names)
        if hint.startswith("Did"):
            note += f" {hint}"
        return Recipe("default", notes=[note])
    raise InputError(f"{path}: has no entry for {env_id}, and no `default`. {suggest(env_id, names)}")


def _strip_version(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id)


class _Converter:
    """Converts a Zoo entry to a config, and notes on the recipe whatever differs from the Zoo.

    An entry mixes the Zoo's own keys, such as `n_timesteps` and `env_wrapper`, with the algorithm's arguments. Each
    method takes its keys out of the entry, and what remains becomes `hyperparams`.
    """

    def __init__(self, recipe: Recipe, entry: dict[str, Any]) -> None:
        self._recipe = recipe
        self._remaining = dict(entry)
        self._note = recipe.notes.append

    def _at(self, key: str) -> KeyPath:
        return (self._recipe.entry, key) if self._recipe.entry else (key,)

    def _take(self, key: str, *kinds: type) -> Any:
        """Removes a key from the entry and returns its value, or None. A string of Python is parsed as a literal."""
        written = value = self._remaining.pop(key, None)
        if isinstance(value, str) and str not in kinds:
            value = read_literal(value, self._at(key))
        if value is not None and not isinstance(value, kinds):
            raise SpecError(self._at(key), f"must be {_TYPE_NAMES[kinds[0]]}.", written)
        return value

    def convert(self, env: str, algo: str) -> None:
        config: dict[str, Any] = {"env": self._env(env, algo), "algo": algo, "policy": self._policy(algo)}
        config["total_timesteps"] = self._timesteps()
        if is_atari(env):
            config["eval"] = {"deterministic": False, "max_episode_steps": ATARI_EPISODE_STEPS}
        elif "MiniGrid-" in env:
            config["eval"] = {"deterministic": False}
        config |= {"callbacks": self._components("callback"), "log": self._log()}
        self._recipe.config = _drop_empty(config) | {"hyperparams": self._hyperparams()}

    def _timesteps(self) -> int:
        steps = self._take("n_timesteps", int, float)
        if steps is None or not 1 <= steps < float("inf"):
            raise SpecError(self._at("n_timesteps"), "must be given, as in n_timesteps: 1e6.", steps)
        return int(steps)

    def _policy(self, algo: str) -> str | None:
        policy = self._take("policy", str)
        if algo == "recurrent_ppo" and policy in ("MlpPolicy", "CnnPolicy", "MultiInputPolicy"):
            recurrent = policy.replace("Policy", "LstmPolicy")
            self._note(f"RecurrentPPO has no {policy}, so {recurrent} is used.")
            return recurrent
        return policy

    def _env(self, env: str, algo: str) -> dict[str, Any]:
        n_envs = self._take("n_envs", int)
        if algo == "ars" and n_envs not in (None, 1):
            self._note(f"n_envs: {n_envs} is left out. ARS tries its candidates in turn, on one env.")
            n_envs = None
        normalize = self._normalize()
        self._convert_minibatches(n_envs or 1)
        vec_wrappers, frames = self._vec_wrappers_and_frames()
        section = {
            "id": with_module(env),
            "kwargs": self._take("env_kwargs", dict),
            "wrappers": self._components("env_wrapper"),
            "vec_wrappers": vec_wrappers,
            "n_envs": n_envs,
            "normalize": self._isaac_normalize() or normalize,
            "frame_stack": frames,
        }
        if section["id"] != env:
            module = section["id"].partition(":")[0]
            package = module.partition(".")[0]
            self._note(f"{env} needs {package} installed.")
        if newer := _newer_version(env):
            self._note(f"Gymnasium no longer runs {env}. Set env.id to {newer}.")
        return _drop_empty(section)

    def _normalize(self) -> dict[str, Any] | bool | None:
        normalize = self._take("normalize", dict, bool)
        if not isinstance(normalize, dict):
            return normalize
        if "gamma" in self._remaining:
            # As in the Zoo, the model's discount wins. Left out, it follows the searched value.
            normalize = {key: value for key, value in normalize.items() if key != "gamma"}
        return normalize or True

    def _convert_minibatches(self, n_envs: int) -> None:
        """Replaces Isaac Lab's `n_minibatches` with SB3's `batch_size`."""
        n_minibatches = self._take("n_minibatches", int)
        n_steps = self._remaining.get("n_steps")
        if n_minibatches and isinstance(n_steps, int):
            self._remaining["batch_size"] = max(n_steps * n_envs // n_minibatches, 2)
            self._note(f"n_minibatches became batch_size, for {n_envs} env. Scale it with env.n_envs.")

    def _isaac_normalize(self) -> dict[str, Any] | None:
        """VecNormalize's arguments from Isaac Lab's keys, with its training script's defaults. None if it is off."""
        norm_obs = bool(self._take("normalize_input", bool))
        norm_reward = bool(self._take("normalize_value", bool))
        clip_obs = self._take("clip_obs", int, float) or 100.0
        if not (norm_obs or norm_reward):
            return None
        return {
            "norm_obs": norm_obs,
            "norm_reward": norm_reward,
            "clip_obs": clip_obs,
            "clip_reward": math.inf,
        }

    def _vec_wrappers_and_frames(self) -> tuple[list[Any], int | None]:
        """Reads the VecEnv wrappers. VecFrameStack becomes a number of frames, and VecMonitor is dropped."""
        frames = self._take("frame_stack", int)
        wrappers = []
        is_stacked = False
        for wrapper in self._components("vec_env_wrapper"):
            path, arguments = split_component(wrapper)
            if path.endswith(".VecFrameStack") and arguments.keys() == {"n_stack"} and not frames:
                frames = arguments["n_stack"]
                is_stacked = True
            elif not path.endswith(".VecMonitor"):
                if is_stacked:
                    problem = "tunerl stacks frames last. List this wrapper before VecFrameStack."
                    raise SpecError(self._at("vec_env_wrapper"), problem, path)
                wrappers.append(wrapper)
        return wrappers, frames

    def _components(self, key: str) -> list[Any]:
        """Reads a list of wrappers or callbacks, each as an import path or as `{path: arguments}`."""
        given = self._remaining.pop(key, None) or []
        if not isinstance(given, list):
            given = [given]
        components = []
        for item in given:
            one_key = isinstance(item, dict) and len(item) == 1
            path, arguments = next(iter(item.items())) if one_key else (item, None)
            if not isinstance(path, str) or not isinstance(arguments, dict | None):
                problem = "must be import paths, each alone or with its arguments indented below it."
                raise SpecError(self._at(key), problem, item)
            path, arguments = _to_gymnasium_wrapper(path, arguments or {})
            if (package := path.partition(".")[0]) not in ("gymnasium", "stable_baselines3"):
                self._note(f"{path} needs {package} installed, or beside this file.")
            components.append({path: arguments} if arguments else path)
        return components

    def _log(self) -> dict[str, Any]:
        monitor = self._take("monitor_kwargs", dict) or {}
        keywords = monitor.pop("info_keywords", [])
        if monitor:
            self._note(f"Of monitor_kwargs, {', '.join(map(str, monitor))} is left out.")
        if not isinstance(keywords, list):
            keywords = [keywords]
        return _drop_empty({"info": {str(key): "last" for key in keywords if key != "is_success"}})

    def _hyperparams(self) -> dict[str, Any]:
        hyperparams = self._remaining
        for key in _SET_BY_TUNERL:
            if key in hyperparams:
                self._note(f"{key}: {hyperparams.pop(key)} is left out, as tunerl sets it for each trial.")
        if action_noise := self._action_noise():
            hyperparams["action_noise"] = action_noise
        for key in ("policy_kwargs", "replay_buffer_kwargs"):
            if arguments := self._take(key, dict):
                hyperparams[key] = arguments
        if "net_arch" in (arguments := hyperparams.get("policy_kwargs", {})):
            hyperparams["policy_kwargs"] = arguments | {"net_arch": self._net_arch(arguments["net_arch"])}
        for key in SCHEDULABLE:
            if isinstance(hyperparams.get(key), str):
                hyperparams[key] = self._schedule(key)
        if (
            hyperparams.get("replay_buffer_class") == "HerReplayBuffer"
            and "learning_starts" not in hyperparams
        ):
            self._note(
                "HER needs learning_starts to cover a whole episode of each env. SB3's default is 100."
            )
        return hyperparams

    def _action_noise(self) -> dict[str, Any] | None:
        kind = self._take("noise_type", str)
        sigma = self._take("noise_std", int, float)
        if kind is None:
            return None
        if sigma is None or not re.search("normal|ornstein-uhlenbeck", kind):
            problem = "must be normal or ornstein-uhlenbeck, with a noise_std beside it."
            raise SpecError(self._at("noise_type"), problem, kind)
        return {"type": "normal" if "normal" in kind else "ornstein_uhlenbeck", "sigma": sigma}

    def _net_arch(self, given: Any) -> Any:
        """Converts `net_arch` to the form of current SB3, which has had no shared layers since 1.8."""
        if isinstance(given, dict) and "shared" in given:
            self._note(f"SB3 ignores the shared layers {given['shared']} of net_arch, so they are left out.")
            return {key: widths for key, widths in given.items() if key != "shared"}
        if not (isinstance(given, list) and given and isinstance(given[-1], dict)):
            return given
        *shared, by_network = given
        if shared:
            self._note(f"SB3 shares no layers, so actor and critic each begin with {shared}.")
        by_network = {"pi": [], "vf": []} | by_network
        for network, widths in by_network.items():
            if isinstance(widths, list):
                by_network[network] = shared + widths
        return by_network

    def _schedule(self, key: str) -> Any:
        """Reads a rate that is written as text: `3e-4`, or `lin_3e-4` for one that falls linearly to 0."""
        text = self._remaining[key]
        match = re.fullmatch(r"(lin_)?([0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?)", text)
        if not match:
            raise SpecError(self._at(key), "unknown schedule. Give a number, or lin_ and a number.", text)
        start = float(match[2])
        if match[1]:
            return {"value": start, "schedule": "linear"}
        return start


def _drop_empty(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, [], {})}


def _to_gymnasium_wrapper(path: str, arguments: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Replaces a wrapper's import path and arguments with Gymnasium's equivalent, if there is one."""
    import gymnasium as gym

    if path == "rl_zoo3.wrappers.FrameSkip" and hasattr(gym.wrappers, "RepeatAction"):
        return "gymnasium.wrappers.RepeatAction", {"num_repeats": arguments.get("skip", 4)}
    return _WRAPPERS.get(path, path), arguments


def _newer_version(env: str) -> str | None:
    """The latest version of one of Gymnasium's envs, if this version is gone."""
    import gymnasium as gym

    # A retired id stays registered, with a function that raises in place of an import path.
    working = [spec.id for spec in gym.registry.values() if isinstance(spec.entry_point, str)]
    versions = [name for name in working if _strip_version(name) == _strip_version(env) != env]
    if env in versions:
        return None
    return max(versions, default=None)
