"""Tiny envs, wrappers and callbacks with known behaviour."""

import ctypes
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

in_training = {}


class Toy(gym.Env):
    """Pays 1 for each of `length` steps. With `length` 0 an episode never ends."""

    def __init__(self, length=5, continuous=False, size=2):
        self.length = length
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = gym.spaces.Box(-2, 2, (1,), np.float32) if continuous else gym.spaces.Discrete(2)

    def observe(self):
        return self.np_random.normal(size=self.observation_space.shape).astype(np.float32)

    def reward(self, action):
        return 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), self.reward(action), self.steps == self.length, False, {}


class Aim(Toy):
    """Pays for an action near the first observation, which lies far from zero and drifts."""

    def __init__(self, size=2):
        super().__init__(length=10, continuous=True, size=size)

    def observe(self):
        self.target = super().observe()
        return self.target * 10 + 50 + self.steps

    def reward(self, action):
        return -float((action[0] - self.target[0]) ** 2)


class Paid(Toy):
    """Pays `pay` for each step, whatever the agent does. A negative one is refused."""

    def __init__(self, pay=1.0, size=2, continuous=False):
        super().__init__(size=size, continuous=continuous)
        if pay < 0:
            raise ValueError("no such split")
        self.pay = pay

    def reward(self, action):
        return self.pay


class Rich(Paid):
    def reward(self, action):
        return 100 * self.pay


class Slow(Toy):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def reward(self, action):
        time.sleep(self.seconds)
        return 1.0


class FarFromZero(gym.wrappers.TransformObservation):
    def __init__(self):
        env = Aim()
        space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)
        super().__init__(env, lambda observation: observation.astype(np.float64) + 1e7, space)


class Counted(Toy):
    """Keeps the largest number of its kind that were open at a time."""

    now = most = 0

    def __init__(self):
        super().__init__()
        Counted.now += 1
        Counted.most = max(Counted.most, Counted.now)

    def close(self):
        Counted.now -= 1


class Clock(BaseCallback):
    """Lets the scripted envs see how far training has come."""

    def _on_training_start(self):
        in_training["model"] = self.model

    def _on_step(self):
        return True

    def _on_training_end(self):
        in_training["ended"] = self.model


def trained_steps():
    return in_training["model"].num_timesteps if "model" in in_training else 0


class Scripted(Toy):
    """Scores `curve[k - 1]` at the k-th multiple of `every` steps, whatever the agent does."""

    def __init__(self, curve=(1,), every=16, pause=0.0):
        super().__init__(length=1)
        self.curve, self.every, self.pause = curve, every, pause

    def reward(self, action):
        if trained_steps():
            time.sleep(self.pause)
        return float(self.curve[min(max(trained_steps() // self.every, 1), len(self.curve)) - 1])


class Faulty(Toy):
    """Goes wrong in the named way once training has passed `after` steps."""

    def __init__(self, fault="none", after=20, marker=None):
        super().__init__()
        self.fault, self.after, self.marker = fault, after, marker

    def reward(self, action):
        if trained_steps() <= self.after:
            return 1.0
        print(f"the env says: {self.fault}")
        if self.fault == "raise":
            raise ValueError("the arm fell off")
        if self.fault == "raises_once" and not Path(self.marker).exists():
            Path(self.marker).touch()
            raise ValueError("the arm is stuck")
        if self.fault == "raises_until_mended" and not Path(self.marker).exists():
            # The checks and the export play the env too, outside any trial.
            trial = sys.modules["tunerl"].current_trial()
            if trial is not None and trial.id:
                raise ValueError("the licence server is down")
        if self.fault == "nan_weights":
            with torch.no_grad():
                for parameter in in_training["model"].policy.parameters():
                    parameter.fill_(np.nan)
        if self.fault == "hang":
            time.sleep(3600)
        if self.fault == "hang_natively":
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            ctypes.PyDLL(None).sleep(3600)
        if self.fault == "terminated_once" and not Path(self.marker).exists():
            Path(self.marker).touch()
            os.kill(os.getpid(), signal.SIGTERM)
        if self.fault == "loses_folder_once" and not Path(self.marker).exists():
            Path(self.marker).touch()
            shutil.rmtree(sys.modules["tunerl"].current_trial().folder)
        if self.fault == "die":
            os._exit(1)
        if self.fault == "abort":
            os.abort()
        return np.nan if self.fault == "nan_reward" else 1.0


class Simulator(Faulty):
    """Starts a child process, and keeps a file in `folder` for as long as it is open."""

    def __init__(self, folder, fault="none", pay=1.0):
        super().__init__(fault)
        self.pay = pay
        self.child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)", folder])
        self.sign = Path(folder) / f"open-{self.child.pid}"
        self.sign.touch()

    def reward(self, action):
        return self.pay * super().reward(action)

    def close(self):
        self.child.terminate()
        self.child.wait()
        self.sign.unlink(missing_ok=True)


class Lives(gym.Wrapper):
    """Reports an end after every second step, and resets only at the true end, as Atari's wrapper does."""

    really_over = True

    def step(self, action):
        self.last, reward, terminated, truncated, info = self.env.step(action)
        self.really_over = terminated or truncated
        return self.last, reward, self.really_over or self.unwrapped.steps % 2 == 0, False, info

    def reset(self, **kwargs):
        if self.really_over:
            self.last, _ = self.env.reset(**kwargs)
        self.really_over = False
        return self.last, {}


class Scaled(gym.RewardWrapper):
    def __init__(self, env, by=100.0):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return reward * self.by


class Halves(torch.nn.Module):
    """A features extractor."""

    def __init__(self, observation_space, width=6):
        super().__init__()
        self.features_dim = width
        self.layer = torch.nn.Linear(observation_space.shape[0], width)

    def forward(self, observations):
        return self.layer(observations) / 2


class FullDisk(Clock):
    """While `marker` exists, saving a checkpoint fails as it does on a full disk."""

    def __init__(self, marker):
        super().__init__()
        self.marker = marker

    def on_evaluation(self, evaluation):
        checkpoint = sys.modules["tunerl.runs.trial_store"].Checkpoint
        seal = checkpoint.seal

        def fail(*_):
            checkpoint.seal = seal
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        if evaluation.index == 2 and Path(self.marker).exists():
            checkpoint.seal = fail


class Watcher(BaseCallback):
    """Appends the live values of the model to a file at each evaluation."""

    def __init__(self, file):
        super().__init__()
        self.file = file

    def _on_step(self):
        return True

    def on_evaluation(self, evaluation):
        model = self.model
        row = {
            "seed": evaluation.seed,
            "index": evaluation.index,
            "pid": os.getpid(),
            "priority": os.nice(0),
            "threads": torch.get_num_threads(),
            "learning_rate": model.policy.optimizer.param_groups[0]["lr"],
            "gamma": [model.gamma, model.rollout_buffer.gamma, getattr(model.env, "gamma", None)],
            "n_steps": model.rollout_buffer.buffer_size,
        }
        with open(self.file, "a") as file:
            file.write(json.dumps(row) + "\n")
