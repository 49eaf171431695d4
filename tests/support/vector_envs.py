"""Simulators that are vector envs, around one env whose every transition can be checked by looking at it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space
from pettingzoo import ParallelEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

LIMIT = 5


class Walk(gym.Env):
    """It shows its episode's length, its age and the last action. One that is to last LIMIT steps is cut off."""

    observation_space, action_space = spaces.Box(0, 9, (3,)), spaces.Discrete(3)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.age = int(self.np_random.integers(2, LIMIT + 1)), 0
        return np.float32([self.length, 0, 0]), {}

    def step(self, action):
        self.age += 1
        over = self.age == self.length
        observation, reward = np.float32([self.length, self.age, action]), 1.0 + self.age * float(action)
        return observation, reward, over and self.age < LIMIT, self.age == LIMIT, {"age": self.age}

    def action_masks(self):
        return np.arange(3) != self.age % 3

    def render(self):
        return np.full((16, 16, 3), 40 * self.age, np.uint8)


class Walks(VectorEnv):
    """As a simulator's own vector env: it writes into one array, and can't reset just some envs unless it must."""

    def __init__(self, num_envs=3, mode="NextStep", gives_last=True):
        self.num_envs, self._mode, self._gives_last = num_envs, AutoresetMode(mode), gives_last
        self.metadata = {"autoreset_mode": self._mode}
        self.single_observation_space, self.single_action_space = Walk.observation_space, Walk.action_space
        self.observation_space = batch_space(Walk.observation_space, num_envs)
        self.action_space = batch_space(Walk.action_space, num_envs)
        self._walks, self._shown = [Walk() for _ in range(num_envs)], np.zeros((num_envs, 3), np.float32)

    def reset(self, *, seed=None, options=None):
        assert not options or self._mode is AutoresetMode.DISABLED
        self._over = np.zeros(self.num_envs, bool)
        for i in np.flatnonzero(options["reset_mask"] if options else ~self._over):
            self._shown[i] = self._walks[i].reset(seed=None if seed is None else seed + int(i))[0]
        return self._shown, {}

    def step(self, actions):
        rewards, infos = np.zeros(self.num_envs), {}
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        for i, walk in enumerate(self._walks):
            if self._over[i]:
                assert self._mode is AutoresetMode.NEXT_STEP
                self._shown[i], info = walk.reset()
            else:
                self._shown[i], rewards[i], terminated[i], truncated[i], info = walk.step(actions[i])
            if (terminated[i] or truncated[i]) and self._mode is AutoresetMode.SAME_STEP:
                info = {"final_info": info} | (
                    {"final_obs": self._shown[i].copy()} if self._gives_last else {}
                )
                self._shown[i] = walk.reset()[0]
            infos = self._add_info(infos, info, i)
        self._over = (terminated | truncated) & (self._mode is not AutoresetMode.SAME_STEP)
        return self._shown, rewards, terminated, truncated, infos

    def action_masks(self):
        return np.array([walk.action_masks() for walk in self._walks])


def gymnasiums(num_envs=3, mode="NextStep", render_mode=None):
    return SyncVectorEnv([lambda: Walk(render_mode)] * num_envs, autoreset_mode=mode)


def stable_baselines(num_envs=3):
    return DummyVecEnv([Walk] * num_envs)


def fixed(size=3):
    return stable_baselines(size)


def in_processes(num_envs=3, shared_memory=True):
    return gym.vector.AsyncVectorEnv([Walk] * num_envs, shared_memory=shared_memory)


def wrapped(num_envs=3, wrapper=None):
    vector = gymnasiums(num_envs)
    return getattr(gym.wrappers.vector, wrapper)(vector) if wrapper else vector


class Unmasked(gym.vector.VectorWrapper):
    def __init__(self, num_envs):
        super().__init__(gym.make_vec("CartPole-v1", num_envs))


def _masked_cartpole():
    env = gym.make("CartPole-v1").unwrapped
    env.action_masks = lambda: [True, True]
    return env


gym.register("OnlyWalks-v0", vector_entry_point=Walks)
gym.register("MaskedAlone-v0", _masked_cartpole, vector_entry_point=Unmasked)


def normalized():
    return VecNormalize(stable_baselines())


class Pair(ParallelEnv):
    """Two agents, each of which is paid for repeating the number that it sees. Time is up after four steps."""

    metadata = {"name": "pair"}  # noqa: RUF012
    possible_agents = ["left", "right"]  # noqa: RUF012 (PettingZoo reads it as a list)
    render_mode = None

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "_random"):
            self._random = np.random.default_rng(seed)
        self.agents, self._age = list(self.possible_agents), 0
        return self._deal(), self._each({})

    def step(self, actions):
        rewards = {agent: float(actions[agent] == self._seen[agent][0]) for agent in self.agents}
        self._age += 1
        result = self._deal(), rewards, self._each(False), self._each(self._age == 4), self._each({})
        if self._age == 4:
            self.agents = []
        return result

    def _deal(self):
        self._seen = {agent: np.float32(self._random.integers(2, size=1)) for agent in self.agents}
        return self._seen

    def _each(self, value):
        return {agent: dict(value) if isinstance(value, dict) else value for agent in self.agents}


def pairs(games=1, base_class="stable_baselines3"):
    import supersuit

    vector = supersuit.pettingzoo_env_to_vec_env_v1(Pair())
    return supersuit.concat_vec_envs_v1(vector, games, base_class=base_class)
