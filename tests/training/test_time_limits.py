"""Trainings whose horizon is a time. The clock here is one that only the env's steps move."""

from contextlib import closing
from types import SimpleNamespace

import pytest
from driving import saved_training, tiny, training_of
from stable_baselines3 import PPO

from tunerl.runs.records import Horizon
from tunerl.spacefile.loading import load_spec
from tunerl.training import evaluation_series, loop, time_limit
from tunerl.training.lockstep import advance
from tunerl.training.time_limit import TimeLimit

LINEAR = {"learning_rate": {"value": 1.0e-3, "schedule": "linear"}}


@pytest.fixture(autouse=True)
def a_second_for_each_step(monkeypatch):
    import toy_envs

    clock = SimpleNamespace(now=0.0, time=lambda: 0.0)
    clock.perf_counter = clock.monotonic = lambda: clock.now

    def reward(self, action):
        clock.now += 1
        return 1.0

    monkeypatch.setattr(toy_envs.Toy, "reward", reward)
    for module in (time_limit, loop, evaluation_series):
        monkeypatch.setattr(module, "time", clock)


def load(steps=10**9, episodes=1, **keys):
    spec = tiny(total_timesteps=steps, **keys)
    return load_spec(spec | {"eval": {"episodes": episodes}})


def limit_of(seconds, deadline=None, **keys):
    return TimeLimit(Horizon([10**9], 10, seconds, **keys), deadline)


def train_to_the_end(training):
    """The evaluations, each with the time and the share of the schedules that was left."""
    seen = []
    while training.progress.index < training.config.n_evaluations:
        [(evaluation, _)] = advance([training], training.progress.index + 1)
        seen.append((evaluation, training.stopwatch.seconds, training.model._current_progress_remaining))
    return seen


@pytest.mark.parametrize("engine", ["fast", "sb3"])
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_evaluations_and_schedules_span_the_time(tmp_path, algo, engine):
    loaded = load(algo=algo, engine=engine, hyperparams=LINEAR)
    with (
        loaded.code.entered(),
        closing(training_of(loaded, tmp_path, time_limit=limit_of(1000))) as training,
    ):
        seen = train_to_the_end(training)

    assert [seconds for _, seconds, _ in seen] == pytest.approx(range(100, 1001, 100), abs=25)
    assert [left for _, _, left in seen] == pytest.approx([1 - k / 10 for k in range(1, 11)], abs=0.025)
    assert training.model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(0, abs=2e-5)
    assert training.engine == engine


def test_a_timed_model_is_saved_as_a_plain_one(tmp_path):
    loaded = load(hyperparams=LINEAR)
    with loaded.code.entered(), closing(training_of(loaded, tmp_path, time_limit=limit_of(100))) as training:
        train_to_the_end(training)
        training.best.write(tmp_path)

    assert not any(
        "progress_remaining" in name and callable(v) for name, v in vars(PPO.load(tmp_path / "model")).items()
    )


def test_steps_that_come_first_end_the_training_and_its_schedules(tmp_path):
    loaded = load(steps=160)
    with (
        loaded.code.entered(),
        closing(training_of(loaded, tmp_path, time_limit=limit_of(9000))) as training,
    ):
        seen = train_to_the_end(training)

    assert [evaluation.timesteps for evaluation, _, _ in seen] == list(range(16, 161, 16))
    assert seen[-1][2] == 0


def test_slow_evaluations_leave_half_of_the_time_to_training_and_keep_the_limit(tmp_path):
    loaded = load(episodes=40)
    with (
        loaded.code.entered(),
        closing(training_of(loaded, tmp_path, time_limit=limit_of(1500))) as training,
    ):
        last, seconds, _ = train_to_the_end(training)[-1]

    assert last.index == 10
    assert last.train_seconds >= 0.45 * seconds
    assert 0.9 * 1500 <= seconds <= 1.03 * 1500


def test_a_pause_between_evaluations_keeps_the_time_and_the_schedule(tmp_path):
    loaded = load(hyperparams=LINEAR)
    options = {"time_limit": limit_of(1000), "history_file": tmp_path / "history"}
    with loaded.code.entered():
        with closing(training_of(loaded, tmp_path, **options)) as first:
            advance([first], 1)
            assert advance([first], 2, should_pause=lambda: first.stopwatch.seconds > 150) == []
            saved = saved_training(first, tmp_path / "checkpoint")
        with closing(training_of(loaded, tmp_path, saved=saved, **options)) as second:
            seen = train_to_the_end(second)

    assert [seconds for _, seconds, _ in seen] == pytest.approx(range(200, 1001, 100), abs=25)
    assert seen[0][2] == pytest.approx(0.8, abs=0.025)


def test_evaluations_that_turn_out_slow_are_put_off_to_keep_their_share(tmp_path):
    loaded = load(episodes=20)
    limit = limit_of(4000, evaluation_share=0.1)
    with loaded.code.entered(), closing(training_of(loaded, tmp_path, time_limit=limit)) as training:
        seen = train_to_the_end(training)

    last, seconds, _ = seen[-1]
    assert last.index == 10
    assert (last.eval_seconds - 100) / seconds <= 0.1


def test_a_deadline_allows_for_the_time_that_a_training_waits(tmp_path):
    loaded = load(hyperparams=LINEAR)
    limit = limit_of(1000, deadline=1000)
    with loaded.code.entered(), closing(training_of(loaded, tmp_path, time_limit=limit)) as training:
        advance([training], 1)
        time_limit.time.now += 300
        _, seconds, schedule_left = train_to_the_end(training)[-1]

    assert seconds == pytest.approx(700, abs=25)
    assert schedule_left == pytest.approx(0, abs=0.025)
