"""Where a fork is not safe, as on macOS or beside CUDA, an env that hangs or crashes is still ended and explained."""

import os
import threading
import time

import gymnasium as gym
import odd_envs
import pytest
from driving import prepared, tiny

import tunerl
from tunerl.processes import supervision
from tunerl.processes.output_log import OutputLog
from tunerl.processes.supervision import Call, OutOfTimeError, call_env, run_supervised
from tunerl.secrecy.masking import remember
from tunerl.spacefile.loading import load_spec

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_forks(monkeypatch):
    monkeypatch.setattr(supervision, "can_fork", lambda: False)
    monkeypatch.setattr(supervision, "_LEAST_TIMEOUT", 0)


@pytest.fixture(params=["new process", "this process"])
def either_place(request, monkeypatch):
    if request.param == "this process":
        monkeypatch.setenv("TUNERL_NO_FORK", "1")


def test_a_crash_in_the_checks_is_explained():
    space = tiny(kwargs={"slip": "segfault"}, env_keys={"factory": "odd_envs:Slip"})

    with pytest.raises(tunerl.RunError, match=r"SIGSEGV(.|\n)*odd_envs\.py:\d+"):
        tunerl.check(space)


def test_a_hang_in_native_code_is_ended_and_explained():
    with pytest.raises(tunerl.RunError, match=r"step did not return within 0.3 s(.|\n)*odd_envs\.py:\d+"):
        env = odd_envs.Slip("hang")
        env.reset()
        run_supervised("Playing", lambda: call_env(Call.STEP, env.step, 0), 0.3)


def test_a_hang_that_catches_every_exception_is_ended_and_explained(either_place):
    def wait_for_simulator():
        while True:
            try:
                time.sleep(100)
            except Exception:
                continue

    with pytest.raises(tunerl.RunError, match=r"reset did not return within 0.3 s.*\nIt was at .*:\d+"):
        run_supervised("Playing", lambda: call_env(Call.RESET, wait_for_simulator), 0.3)


def test_a_time_limit_is_kept_and_leaves_out_the_warm_up(either_place):
    with pytest.raises(OutOfTimeError):
        run_supervised("Timing", lambda: time.sleep(100), seconds=0.2)

    assert run_supervised("Timing", lambda: "done", seconds=0.5, warm_up=lambda: time.sleep(0.8)) == "done"


def test_a_new_process_has_the_programs_classes_and_registrations(monkeypatch):
    parent = os.getpid()

    class Elsewhere(odd_envs.Signal):
        def reward(self, action):
            return float(os.getpid() != parent)

    monkeypatch.setitem(
        gym.registry, "Elsewhere-v0", gym.envs.registration.EnvSpec("Elsewhere-v0", Elsewhere)
    )

    for space in (tiny("Elsewhere-v0"), tiny(env_keys={"factory": Elsewhere})):
        assert prepared(load_spec(space)).random_policy == {"mean_reward": 4}


def test_a_new_process_masks_the_programs_secrets():
    remember("hunter2hunter2")

    with pytest.raises(tunerl.RunError, match=r"KeyError: '\*\*\*'"):
        run_supervised("Playing", lambda: {}["hunter2hunter2"])


def test_what_a_new_process_prints_goes_to_the_log(capfd):
    with OutputLog() as log:
        run_supervised("Playing", lambda: print("connected"), log=log)

    assert (log.text, capfd.readouterr().out) == ("connected\n", "")


def test_work_that_no_new_process_can_take_is_done_in_this_one():
    lock = threading.Lock()

    class Unreadable:
        def __reduce__(self):
            return int, ("no number",)

    unreadable = Unreadable()

    assert run_supervised("Playing", os.getpid) != os.getpid()
    assert run_supervised("Playing", lambda: lock and os.getpid()) == os.getpid()
    assert run_supervised("Playing", lambda: unreadable and os.getpid()) == os.getpid()
