import numpy as np
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import VecNormalize

from tunerl.fast.encoder import parts_of
from tunerl.fast.normalization import stepper

from . import toys

SWITCHES = st.fixed_dictionaries(dict.fromkeys(["training", "norm_obs", "norm_reward"], st.booleans()))


@toys.examples(25)
@given(toys.OBSERVATIONS, st.integers(1, 4), SWITCHES, st.sampled_from([1, 10]))
def test_steps_and_statistics_match_vec_normalize(space, n_envs, switches, limit):
    boxes = [key for key, part in parts_of(space).items() if isinstance(part, spaces.Box)]
    switches = {**switches, "norm_obs": switches["norm_obs"] and bool(boxes)}
    switches |= {"norm_obs_keys": boxes} if isinstance(space, spaces.Dict) else {}

    def run(make_step):
        envs = toys.toy_envs(space, toys.CHOICES, n_envs)
        envs = VecNormalize(envs, clip_obs=limit, clip_reward=limit / 2, gamma=0.9, **switches)
        envs.seed(0)
        envs.reset()
        step = make_step(envs)
        for _ in range(15):
            *arrays, infos = step(np.zeros(n_envs, np.int64))
            yield from (*arrays, envs.get_original_obs(), envs.get_original_reward(), envs.returns)
            yield from (info["terminal_observation"] for info in infos if "terminal_observation" in info)
            for statistics in [envs.ret_rms, *(parts_of(envs.obs_rms).values() if envs.norm_obs else [])]:
                yield from (statistics.mean, statistics.var, statistics.count)

    for actual, expected in zip(run(stepper), run(lambda envs: envs.step), strict=True):
        for key, wanted in parts_of(expected).items():
            np.testing.assert_allclose(parts_of(actual)[key], wanted, rtol=1e-5, atol=2e-6, strict=True)


def test_a_subclass_keeps_its_own_step():
    class Custom(VecNormalize):
        pass

    envs = Custom(toys.toy_envs())
    assert stepper(envs) == envs.step
