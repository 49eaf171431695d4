"""SB3's DummyVecEnv, without the general-purpose copying that costs more than a small env's step."""

from collections import OrderedDict
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

_IMMUTABLE = frozenset({bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64})


class FastVecEnv(DummyVecEnv):
    """A faster DummyVecEnv. As with that class, the caller owns all that a step returns."""

    def step_wait(self) -> VecEnvStepReturn:
        actions = self.actions
        rewards = self.buf_rews
        # SB3 keeps observations that are neither Dict nor Tuple under the key None.
        plain = self.buf_obs.get(None)  # type: ignore[call-overload]
        dones = np.zeros(self.num_envs, bool)
        infos = []
        for index, env in enumerate(self.envs):
            observation, rewards[index], terminated, truncated, info = env.step(actions[index])
            if not info:
                info = {}
            elif _IMMUTABLE.issuperset(map(type, info.values())):
                info = dict(info)
            else:
                info = {key: _snapshot(value) for key, value in info.items()}
            info["TimeLimit.truncated"] = truncated and not terminated
            if terminated or truncated:
                dones[index] = True
                info["terminal_observation"] = _snapshot(observation)
                observation, self.reset_infos[index] = env.reset()
            if plain is None:
                self._save_obs(index, observation)
            else:
                plain[index] = observation
            infos.append(info)
        self.buf_dones[...] = dones
        self.buf_infos = infos
        if plain is None:
            parts = OrderedDict((key, part.copy()) for key, part in self.buf_obs.items())
            is_tuple = isinstance(self.observation_space, spaces.Tuple)
            return tuple(parts.values()) if is_tuple else parts, rewards.copy(), dones, infos
        return plain.copy(), rewards.copy(), dones, infos


def _snapshot(value: Any) -> Any:
    if type(value) in _IMMUTABLE:
        return value
    return value.copy() if type(value) is np.ndarray and value.dtype != object else deepcopy(value)
