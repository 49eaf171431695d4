"""Every space and every common slip is adapted, or refused by name before any training."""

import re
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import odd_envs
import onnxruntime
import psutil
import pytest
from driving import prepared, tiny, training_of, wait_for
from gymnasium import spaces
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tunerl
from tunerl.export.folder import Export
from tunerl.export.onnx import write_onnx
from tunerl.processes import supervision
from tunerl.spacefile.loading import load_spec
from tunerl.usercode import code_root

LEARNING = {"total_timesteps": 1024, "eval": {"every": 1024, "episodes": 5}}
LEARNING["hyperparams"] = {"n_steps": 64, "batch_size": 32, "n_epochs": 5, "learning_rate": 0.02}
THREADED = """
from concurrent.futures import ThreadPoolExecutor
from odd_envs import Signal

pool = ThreadPoolExecutor(1)
pool.submit(int).result()

class Threaded(Signal):
    def reward(self, action):
        return pool.submit(float, 1).result(5)
"""


def odd(name, kwargs=None, env_keys=None, **keys):
    return tiny(kwargs=kwargs, env_keys={"factory": f"odd_envs:{name}"} | (env_keys or {}), **keys)


def train(config, out):
    return tunerl.train(config, out, progress=False)


def run_readme(folder):
    """Returns the names that the README's code for SB3 leaves."""
    source = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        exec(source.replace("range(1000)", "range(8)"), names)
    return names


def multi_discrete(shape, start):
    return spaces.MultiDiscrete(np.full(shape, 3), start=np.full(shape, start))


SHAPES = st.sampled_from([(), (1,), (2,), (2, 3)])
DTYPES = st.sampled_from([np.float32, np.float64, np.int32, np.uint8])
STARTS = st.integers(-2, 2)
SIMPLE = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 3), start=STARTS),
    st.builds(spaces.MultiBinary, st.sampled_from([2, (2,), (2, 2)])),
    st.builds(multi_discrete, SHAPES.filter(bool), STARTS),
    st.builds(spaces.Box, st.just(0), st.sampled_from([1, 4]), SHAPES, DTYPES),
)
BOX = spaces.Box(0, 1, (2,))
UNUSABLE = [
    spaces.Text(3),
    spaces.Sequence(BOX),
    spaces.Graph(BOX, None),
    spaces.OneOf([BOX, BOX]),
    spaces.Tuple([BOX]),
    spaces.Dict({"inner": spaces.Dict({"box": BOX})}),
]


def test_the_walk_knows_every_class_of_space():
    classes = {
        each for each in vars(spaces).values() if isinstance(each, type) and issubclass(each, spaces.Space)
    }
    walked = {spaces.Space, spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete}

    assert classes == walked | set(map(type, UNUSABLE))


@settings(max_examples=8)
@given(
    SIMPLE | st.dictionaries(st.sampled_from(["action", "frames"]), SIMPLE, min_size=1).map(spaces.Dict),
    SIMPLE,
    st.booleans(),
)
@example(
    spaces.Dict(action=spaces.Discrete(2, start=3), b=spaces.Box(0, 1, ())),
    spaces.Box(-2, 2, (2, 2), int),
    True,
)
@pytest.mark.slow
def test_any_usable_spaces_give_legal_actions_in_training_and_from_every_export(
    observations, actions, off_policy
):
    odd_envs.SPACES[:] = observations, actions
    algo = {spaces.Box: "sac", spaces.Discrete: "dqn"}.get(type(actions), "ppo") if off_policy else "ppo"
    with tempfile.TemporaryDirectory() as folder:
        folder = Path(folder)
        assert train(odd("with_spaces", algo=algo, total_timesteps=32), folder)["metrics"]["mean_reward"] == 3
        assert run_readme(folder)["rewards"] == [1]
        write_onnx(Export.open(folder))  # refused unless the graph acts as `predict` does, legally


@pytest.mark.parametrize("space", UNUSABLE, ids=lambda space: type(space).__name__)
@pytest.mark.parametrize("role", ["observation_space", "action_space"])
def test_any_other_space_is_refused_by_name(space, role):
    odd_envs.SPACES[:] = (space, BOX) if role == "observation_space" else (BOX, space)

    with pytest.raises(tunerl.InputError, match=f"{role}.* is (a )?{type(space).__name__}"):
        prepared(load_spec(odd("with_spaces")))


@pytest.mark.parametrize(
    ("algo", "bound", "expected"),
    [("ppo", np.inf, "finite bounds"), ("sac", 3.4e38, "vast"), ("td3", 0, "equal")],
)
def test_action_bounds_that_cannot_be_used_are_named(algo, bound, expected):
    odd_envs.SPACES[:] = BOX, spaces.Box(-bound, bound, (1,))

    with pytest.raises(tunerl.InputError, match=expected):
        prepared(load_spec(odd("with_spaces", algo=algo)))


def test_spaces_of_the_old_gym_are_named_as_that():
    odd_envs.SPACES[:] = BOX, type("Discrete", (), {"__module__": "gym.spaces.discrete"})()

    with pytest.raises(tunerl.InputError, match=r"action_space .* old `gym` .* shimmy"):
        prepared(load_spec(odd("with_spaces")))


@pytest.mark.parametrize("engine", ["fast", "sb3"])
def test_values_that_start_elsewhere_than_at_zero_are_learnt(tmp_path, engine):
    assert train(odd("Offset", engine=engine, **LEARNING), tmp_path)["metrics"]["mean_reward"] == 4

    agent, graph = tunerl.load(tmp_path), onnxruntime.InferenceSession(write_onnx(Export.open(tmp_path)))
    assert [agent.predict(1), agent.predict(2)] == [-5, -4]
    assert graph.run(None, {"observation": np.array([1, 2])})[0].tolist() == [-5, -4]
    assert run_readme(tmp_path)["rewards"] == [1]


@pytest.mark.parametrize("engine", ["fast", "sb3"])
def test_normalised_bytes_are_not_rounded(tmp_path, engine):
    loaded = load_spec(odd("Bytes", env_keys={"normalize": True}, engine=engine, total_timesteps=16))
    with loaded.code.entered(), closing(training_of(loaded, tmp_path)) as training:
        training.train_to(16)

    stored = training.model.rollout_buffer.observations
    assert stored.dtype == np.float32
    assert stored.min() < -0.5


@pytest.mark.parametrize(
    "source", [{}, {"factory": None, "id": "odd_envs:odd/Slip-v0"}], ids=["factory", "id"]
)
@pytest.mark.parametrize(
    ("slip", "expected"),
    [
        ("bare_reset", r"reset\(\) gave an array of shape \(2,\)\. It must give \(observation, info\)"),
        ("four_values", r"step\(\) gave 4 values\. It must give 5"),
        ("array_reward", r"shape \(1,\) as the reward\. It must be one number"),
        ("swapped", "as `terminated`"),
        ("no_info", "None as the info"),
        ("shape", r"shape \(3,\)\. It must be numbers of shape \(2,\)"),
        ("none", "observation that is None"),
        ("whole_numbers", r"\[0\.5, 0\.0\], which Box.* can't hold"),
        ("too_few_states", r"of 1, which Discrete\(1\) can't hold"),
        ("no_space", "action_space is 2"),
        ("small_seeds", r"reset\(seed=\d+\) raised IndexError.*np_random"),
        ("long_masks", r"action_masks\(\) gave 3 values.* 2 booleans"),
        ("empty_masks", "no legal action"),
    ],
)
@pytest.mark.slow
def test_a_slip_is_refused_with_what_the_method_gave_and_must_give(tmp_path, source, slip, expected):
    config = odd("Slip", {"slip": slip}, source, algo="maskable_ppo") | {"hyperparams": {}}

    with pytest.raises(tunerl.InputError, match=expected):
        train(config, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", [tunerl.check, tunerl.search])
def test_check_and_search_hold_to_the_same_contract(command):
    with pytest.raises(tunerl.InputError, match=r"reset\(\) takes no `seed`"):
        command(odd("Seedless"))


def test_the_env_is_opened_with_each_choice():
    with pytest.raises(tunerl.InputError, match=r"env\.kwargs\.slip = no_info: with this value, step"):
        tunerl.search(odd("Slip", {"slip": {"choice": ["sound", "no_info"]}}))


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        ("exit", r"called sys\.exit\(\)"),
        ("hard_exit", "ended its process, with status 0"),
        ("segfault", r"SIGSEGV(.|\n)*odd_envs\.py:\d+"),
        ("hang", r"step did not return within 5 s(.|\n)*odd_envs\.py:\d+"),
    ],
)
@pytest.mark.slow
def test_an_env_that_ends_or_blocks_its_process_fails_with_the_cause(slip, cause):
    with pytest.raises(tunerl.RunError, match=cause):
        tunerl.check(odd("Slip", {"slip": slip}, search={"trial_timeout": 1}))


@pytest.mark.parametrize(
    ("name", "warning", "claim"),
    [
        ("OwnGenerator", "different episodes for the same seed", "another score each time"),
        ("AlwaysTheSame", "same episode for every seed", "copies of the one that chose"),
    ],
)
def test_an_env_that_ignores_its_seed_is_found_and_no_export_claims_otherwise(tmp_path, name, warning, claim):
    [given] = prepared(load_spec(odd(name))).warnings
    train(odd(name), tmp_path)

    assert warning in given
    assert claim in (tmp_path / "README.md").read_text()


@pytest.mark.slow
def test_envs_in_processes_draw_distinct_and_repeatable_numbers_and_print_where_we_do(tmp_path, capfd):
    config = odd("GlobalNoise", env_keys={"vec_env": "subproc", "n_envs": 2}, total_timesteps=32)

    returns = train(config, tmp_path)["metrics"]["returns"]
    capfd.readouterr()

    assert len(set(returns)) == 2
    assert tunerl.evaluate(tmp_path)["returns"] == returns
    assert capfd.readouterr().out.count("a step") == 8


def test_a_running_total_as_the_metric_is_refused_until_its_reducer_is_named():
    space = odd("RunningTotal", search={"metric": "info/balance"}, log={"info": "auto"})

    with pytest.raises(tunerl.InputError, match=r"info: \{balance: last\}"):
        prepared(load_spec(space))
    found = prepared(load_spec(space | {"log": {"info": {"balance": "sum"}}}))

    assert found.spec.metric_label == "info/balance (sum of each episode)"


def test_episodes_that_are_cut_are_warned_of():
    [warning] = prepared(load_spec(tiny(kwargs={"length": 0}, eval={"max_episode_steps": 20}))).warnings

    assert "cut at 20 steps" in warning


@pytest.mark.slow
def test_a_slow_env_is_estimated_without_a_whole_rollout(capfd):
    found = tunerl.check(
        odd("Slow", total_timesteps=20_000, hyperparams={"n_steps": 10_000}, eval={"every": 10_000})
    )

    assert found["seconds_per_training"] == pytest.approx(20_000 * 0.05, rel=0.5)


@pytest.mark.parametrize("engine", ["fast", "sb3"])
def test_nan_in_an_evaluation_is_named_on_either_engine(tmp_path, engine):
    config = odd("BlindInEvaluation", env_keys={"eval_kwargs": {"blind": True}}, engine=engine)

    with pytest.raises(tunerl.RunError, match=r"^Training failed: the env gave an observation with NaN"):
        train(config, tmp_path)


def test_usual_wrappers_work(tmp_path):
    masker = {"sb3_contrib.common.wrappers.ActionMasker": {"action_mask_fn": "odd_envs:allow_all"}}
    wrappers = ["gymnasium.wrappers.RecordEpisodeStatistics", masker]
    config = odd("Signal", env_keys={"wrappers": wrappers}, algo="maskable_ppo")

    train(config | {"hyperparams": {"n_steps": 16, "batch_size": 16, "n_epochs": 1}}, tmp_path)

    assert run_readme(tmp_path)["infos"][0]["episode"]["l"] == 4


@pytest.mark.parametrize("frames", [None, 2])
def test_a_replay_buffer_takes_images_with_their_channels_last_under_a_normaliser(tmp_path, frames):
    odd_envs.SPACES[:] = spaces.Box(0, 255, (36, 40, 3), np.uint8), spaces.Discrete(2)
    described = {"normalize": {"norm_obs": False}, "frame_stack": frames}

    train(odd("with_spaces", env_keys=described, algo="dqn", total_timesteps=24), tmp_path)

    assert run_readme(tmp_path)["rewards"] == [1]


def test_an_env_may_step_a_copy_of_itself():
    assert prepared(load_spec(odd("LooksAhead"))).env.failure is None


def test_what_an_env_starts_while_it_is_tried_is_ended(tmp_path):
    prepared(load_spec(odd("LeavesAChild", {"file": str(tmp_path / "pid")})))

    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int((tmp_path / "pid").read_text()))
        wait_for(lambda: child.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.slow
def test_the_time_limit_is_for_each_env_of_a_vector(tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "_LEAST_TIMEOUT", 0)
    train(odd("SlowToReset", total_timesteps=16), tmp_path)
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("episodes: 2", "episodes: 15"))

    assert (
        supervision.run_supervised("Evaluation", lambda: tunerl.evaluate(tmp_path, episodes=15), 1)[
            "episodes"
        ]
        == 15
    )


def test_an_env_whose_module_starts_a_thread_is_not_forked(tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "modules_with_threads", own := set())
    monkeypatch.setattr(code_root, "modules_with_threads", own)
    (tmp_path / "threaded_env.py").write_text(THREADED)

    found = prepared(
        load_spec(odd("Signal", env_keys={"factory": "threaded_env:Threaded"}, root=str(tmp_path)))
    )

    assert found.random_policy == {"mean_reward": 4}
