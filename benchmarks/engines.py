"""What throughput.py and engine_agreement.py share: choosing rows, and building a model on either engine."""

import argparse
import copy
import importlib
from typing import Any

import stable_baselines3
import varied_envs  # noqa: F401
from gymnasium.spaces import Dict
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from tunerl.fast import FastVecEnv, choose

# Left to itself, `make_vec_env` asks for frames, and then LunarLander simulates its exhaust particles too.
NO_FRAMES = {"render_mode": None}
HER = {"replay_buffer_class": stable_baselines3.HerReplayBuffer}


def matching(rows: list[Any], filters: list[str], parser: argparse.ArgumentParser) -> list[Any]:
    """The rows whose name holds all the words of one filter."""
    wanted = [words.lower().split() for words in filters or [""]]
    found = [row for row in rows if any(all(word in row.name.lower() for word in each) for each in wanted)]
    if not found:
        parser.error("no row matches. The rows are: " + "; ".join(row.name for row in rows))
    return found


def build(row: Any, engine: str, seed: int, normalize: bool = False) -> Any:
    """`engine` is sb3, fast or sbx."""
    vec_env = FastVecEnv if engine == "fast" else DummyVecEnv
    env = make_vec_env(row.env, row.n_envs, seed, env_kwargs=NO_FRAMES, vec_env_cls=vec_env)
    if normalize:
        env = VecNormalize(env)
    library = "stable_baselines3" if hasattr(stable_baselines3, row.algorithm) else "sb3_contrib"
    algorithm = getattr(importlib.import_module("sbx" if engine == "sbx" else library), row.algorithm)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, Dict) else "MlpPolicy"
    if engine == "fast":
        choice = choose(
            algorithm, policy, row.kwargs, env.observation_space, env.action_space, "cpu", row.n_envs
        )
        if not choice.fast:
            raise RuntimeError(f"{row.name}: {choice.reason}")
        algorithm = choice.algorithm
    model = algorithm(policy, env, seed=seed, device="cpu", **copy.deepcopy(row.kwargs))
    model.set_logger(Logger(None, []))
    return model
