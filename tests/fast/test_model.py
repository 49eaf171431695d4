"""Fast models stay SB3 models: saving, loading, callbacks, prediction, seeds and divergence."""

import base64
import copy
import json
import zipfile

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import SubprocVecEnv

from tunerl.fast import FastVecEnv, fast_class, predictor

from . import toys
from .toys import assert_same_state, quick, quick_envs, silent, state_of

each_algorithm = pytest.mark.parametrize("algorithm", list(toys.QUICK))


# SB3's loop variables for the step before, which its callbacks see by accident.
LEFTOVERS = {"idx", "done", "kwargs", "terminal_obs", "terminal_value", "__class__"}


class Hooks(BaseCallback):
    """Notes each call, and runs `at_pause` before every rollout."""

    def __init__(self, at_pause=lambda model: None, stop_at=None):
        super().__init__()
        self.calls, self.at_pause, self.stop_at = [], at_pause, stop_at

    def _on_rollout_start(self):
        self.calls.append(("start", self.model.num_timesteps, self.model._n_updates))
        self.at_pause(self.model)

    def _on_step(self):
        self.calls.append(("step", self.num_timesteps, self.locals.get("n_steps")))
        return self.num_timesteps != self.stop_at

    def _on_rollout_end(self):
        self.calls.append(("end", self.model.num_timesteps, self.num_timesteps, self.n_calls))
        self.calls.append(("locals", self.locals["actions"].shape, self.locals["new_obs"].shape))


class RolloutHooks(Hooks):
    needs_steps = False


def update_once(model, source):
    """One update on the data that `source` collected."""
    toys.reseed()
    if hasattr(model, "rollout_buffer"):
        model.rollout_buffer = copy.deepcopy(source.rollout_buffer)
        model.train()
    else:
        model.replay_buffer = source.replay_buffer
        model.train(gradient_steps=2, batch_size=8)
    return state_of(model)


@each_algorithm
@pytest.mark.parametrize("saved_fast", [True, False])
def test_a_saved_model_trains_on_alike_in_both_engines(algorithm, saved_fast, tmp_path):
    source = quick(algorithm, saved_fast).learn(24)
    source.save(tmp_path / "model.zip")
    fast, plain = (
        silent(kind.load(tmp_path / "model.zip", quick_envs(algorithm), learning_rate=2e-3, gamma=0.8))
        for kind in (fast_class(algorithm), algorithm)
    )

    assert_same_state(state_of(plain), state_of(source), tolerance=0)
    assert_same_state(state_of(fast), state_of(source), tolerance=0)
    assert_same_state(update_once(fast, source), update_once(plain, source))
    assert fast.learn(8, reset_num_timesteps=False).num_timesteps == 32


@each_algorithm
def test_a_saved_model_names_nothing_of_tunerl(algorithm, tmp_path):
    quick(algorithm).learn(16).save(tmp_path / "fast.zip")
    quick(algorithm, fast=False).learn(16).save(tmp_path / "plain.zip")

    with zipfile.ZipFile(tmp_path / "fast.zip") as fast, zipfile.ZipFile(tmp_path / "plain.zip") as plain:
        data = json.loads(fast.read("data"))
        assert data.keys() == json.loads(plain.read("data")).keys()
        contents = [fast.read(name) for name in fast.namelist() if name.endswith(".pth")]
    pickled = [value for value in data.values() if isinstance(value, dict) and ":serialized:" in value]
    contents += [base64.b64decode(value[":serialized:"]) for value in pickled]
    assert not any(b"tunerl.fast" in content for content in contents)


@each_algorithm
@pytest.mark.parametrize("way", ["set_parameters", "load_state_dict", "load_from_vector"])
def test_training_continues_from_weights_that_were_set(algorithm, way):
    source = quick(algorithm, fast=False, seed=5).learn(24)
    fast, plain = quick(algorithm), quick(algorithm, fast=False)
    for model in (fast, plain):
        update_once(model, source)
        if way == "set_parameters":
            model.set_parameters(copy.deepcopy(source.get_parameters()))
        elif way == "load_state_dict":
            model.policy.load_state_dict(source.policy.state_dict())
        else:
            model.policy.load_from_vector(source.policy.parameters_to_vector())

    assert_same_state(update_once(fast, source), update_once(plain, source))


def test_a_deep_copy_trains_apart_from_its_original():
    original = quick(PPO).learn(8)
    before, clone = state_of(original), copy.deepcopy(original)

    after = update_once(clone, original)

    assert_same_state(state_of(original), before, tolerance=0)
    assert_same_state(update_once(original, original), after, tolerance=0)


def test_loading_unsupported_settings_is_refused(tmp_path):
    quick(PPO, fast=False, policy_kwargs={"activation_fn": torch.nn.GELU}).save(tmp_path / "model.zip")
    with pytest.raises(ValueError, match="does not support activation_fn=GELU"):
        fast_class(PPO).load(tmp_path / "model.zip")


@each_algorithm
@pytest.mark.parametrize("stop_at", [None, 14])
def test_callbacks_fire_as_in_sb3(algorithm, stop_at):
    fast, plain, skipping = Hooks(stop_at=stop_at), Hooks(stop_at=stop_at), RolloutHooks(stop_at=stop_at)

    quick(algorithm).learn(24, [skipping, fast])
    quick(algorithm, fast=False).learn(24, [plain])

    assert fast.calls == skipping.calls == plain.calls
    assert plain.locals.keys() - LEFTOVERS <= fast.locals.keys()


@each_algorithm
def test_steps_are_skipped_when_no_callback_needs_them(algorithm):
    skipping, plain = RolloutHooks(), Hooks()

    quick(algorithm).learn(24, [skipping])
    quick(algorithm, fast=False).learn(24, plain)

    assert skipping.calls == [call for call in plain.calls if call[0] != "step"]
    assert (skipping.num_timesteps, skipping.n_calls) == (plain.num_timesteps, plain.n_calls)
    assert plain.locals.keys() - LEFTOVERS <= skipping.locals.keys()


@each_algorithm
def test_a_seed_gives_the_same_weights_whatever_happens_at_pauses(algorithm, tmp_path):
    def meddle(model):
        predictor(model)(np.ones((1, 5), np.float32))
        predictor(model)(np.ones((8, 5), np.float32))
        model.save(tmp_path / "model.zip")
        model.set_parameters(tmp_path / "model.zip")

    first = state_of(quick(algorithm).learn(24))
    other = state_of(quick(algorithm, seed=1).learn(24))
    again = state_of(quick(algorithm).learn(24, Hooks(meddle)))

    assert_same_state(again, first, tolerance=0)
    with pytest.raises(AssertionError, match="is off by"):
        assert_same_state(other, first)


@pytest.mark.parametrize(
    ("algorithm", "actions", "kwargs"),
    [
        (PPO, toys.CHOICES, {}),
        (PPO, toys.TORQUES, {"use_sde": True}),
        (A2C, spaces.Box(-0.01, 0.01, (2, 2), np.float64), {}),
        (DQN, toys.CHOICES, {}),
        (SAC, spaces.Box(-3, 1, (2, 2), np.float64), {}),
        (SAC, toys.TORQUES, {"use_sde": True, "policy_kwargs": {"net_arch": [16], "clip_mean": 0.1}}),
        (TD3, toys.TORQUES, {}),
        (PPO, spaces.MultiDiscrete([3, 2]), {}),
        (A2C, spaces.MultiBinary(3), {}),
        (MaskablePPO, spaces.MultiBinary(2), {}),
        (QRDQN, toys.CHOICES, {}),
        (TQC, toys.TORQUES, {}),
    ],
)
@pytest.mark.parametrize("observations", [toys.VECTOR, spaces.Discrete(7)])
def test_the_predictor_follows_predict(algorithm, actions, kwargs, observations):
    model = quick(algorithm, env=toys.toy_envs(observations, actions), learning_rate=0.02, **kwargs)
    predict = predictor(model)
    batch = np.array([model.observation_space.sample() for _ in range(20)])
    for size in (20, 1):
        model.learn(16)
        actual = predict(batch[:size])
        predict(batch[-size:])  # This must not overwrite the result before it.
        np.testing.assert_allclose(
            actual, model.predict(batch[:size], deterministic=True)[0], atol=1e-5, strict=True
        )


def test_a_plain_model_has_no_predictor():
    assert predictor(quick(PPO, fast=False)) is None


@each_algorithm
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("fault", ["weights", "reward", "observation", "learning_rate"])
def test_divergence_is_raised_before_the_env_sees_it(algorithm, fault):
    toy = toys.Toy(action_space=toys.actions_for(algorithm))
    env = toy
    if fault == "reward":
        env = gymnasium.wrappers.TransformReward(toy, lambda reward: np.inf)
    if fault == "observation":
        env = gymnasium.wrappers.TransformObservation(toy, lambda observation: observation * np.nan, None)
    model = quick(
        algorithm, env=FastVecEnv([lambda: env]), learning_rate=1e39 if fault == "learning_rate" else 1e-3
    )
    if fault == "weights":
        next(model.policy.parameters()).data.view(-1)[0] = np.nan

    with pytest.raises(FloatingPointError, match="NaN or infinity"):
        model.learn(48)

    assert np.isfinite(toy.received).all()


def test_nan_logits_are_not_turned_into_an_action():
    model = quick(PPO, env=toys.toy_envs(actions=toys.CHOICES))
    model.policy.action_net.bias.data[1] = np.nan
    with pytest.raises(FloatingPointError, match="actions"):
        model.learn(8)
    with pytest.raises(FloatingPointError, match="actions"):
        predictor(model)(np.zeros((1, 5)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_envs_in_other_processes_give_the_same_weights(algorithm):
    envs = quick_envs(algorithm, n_envs=2, kind=lambda makers: SubprocVecEnv(makers, "fork"))
    try:
        apart = state_of(quick(algorithm, env=envs).learn(32))
    finally:
        envs.close()
    assert_same_state(apart, state_of(quick(algorithm, env=quick_envs(algorithm, n_envs=2)).learn(32)), 0)


def test_ppo_learns_to_balance_cartpole():
    model = toys.build(PPO, FastVecEnv([lambda: toys.Monitor(gymnasium.make("CartPole-v1"))]), {}).learn(
        30_000
    )
    assert np.mean([episode["r"] for episode in model.ep_info_buffer][-10:]) > 200
