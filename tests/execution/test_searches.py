"""Whole searches with real Ray and real SB3, on one shared Ray."""

import csv
import errno
import json
import os
from pathlib import Path

import pytest
import ray
from driving import events, scripted, tiny, wait_for, weights, without_ray
from stable_baselines3.common.callbacks import BaseCallback

import tunerl
from tunerl.execution import dispatcher, tune_loop
from tunerl.runs.journal import JournalFile
from tunerl.tuning import failures

pytestmark = pytest.mark.usefixtures("shared_ray")


def lines_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.fixture(scope="module")
def full_run(shared_ray, tmp_path_factory):
    """Every phase, with two seeds for each trial and a fixed features extractor beside a searched `net_arch`."""
    folder = tmp_path_factory.mktemp("full")
    policy = {"features_extractor_class": "toy_envs:Halves", "net_arch": {"choice": [[4], [4, 4]]}}
    spec = tiny(
        "Aim",
        hyperparams={
            "learning_rate": {"loguniform": [1e-3, 0.1]},
            "gamma": {"uniform": [0, 0.9]},
            "policy_kwargs": policy,
        },
        env_keys={"normalize": True},
        search={"trials": 5, "seeds_per_trial": 2},
        confirm={"top": 2, "seeds": 2, "test_seeds": 3},
        resources={"max_concurrent": 2},
        callbacks=[{"toy_envs.Watcher": {"file": str(folder / "seen.jsonl")}}],
    )
    return tunerl.search(spec, folder / "run")


def test_a_run_leaves_its_record_and_no_resume_state(full_run):
    run, trials = full_run.path, full_run.trials

    assert full_run.state == "finished"
    assert {path.name for path in run.iterdir()} - {".lock"} == {
        *("space.yaml", "journal.jsonl", "trials.csv", "evaluations.csv", "report.html", "best", "trials")
    }
    assert len(list(csv.DictReader((run / "trials.csv").open()))) == len(trials)
    assert len(list(csv.DictReader((run / "evaluations.csv").open()))) == len(full_run.evaluations)
    assert not list(run.rglob("resume-*"))
    for pattern in (
        "best/*/model.zip",
        "best/*/vecnormalize.pkl",
        "seed-*/evaluations.npz",
        "seed-*/events.*",
    ):
        assert len(list((run / "trials" / "0001").glob(pattern))) == 2
    assert set(trials["engine"]) == {"sb3"}


def test_a_search_gives_back_the_cpus_of_a_ray_that_outlives_it(full_run):
    wait_for(lambda: ray.available_resources().get("CPU") == 2)

    assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}


def test_the_baseline_is_first_and_the_winner_is_tested(full_run):
    first, best = events(full_run.path, "trial")[0], full_run.best

    assert first["params"] == {"hyperparams.learning_rate": 3e-4, "hyperparams.gamma": 0.99}
    assert len(best.test.scores) == len(best.baseline.scores) == 3
    assert best.test.low < best.test.mean < best.test.high


def test_the_scheduler_sees_the_mean_of_the_seeds(full_run):
    for event in events(full_run.path, "evaluated"):
        returns = [evaluation["mean_reward"] for evaluation in event["evaluations"]]
        assert event["value"] == pytest.approx(sum(returns) / len(returns))


def test_two_actors_serve_every_phase_with_their_share_of_threads(full_run):
    seen = lines_of(full_run.path.parent / "seen.jsonl")

    assert len({row["pid"] for row in seen}) <= 2
    assert {row["threads"] for row in seen} == {1}
    assert {row["priority"] for row in seen} == {os.nice(0)}
    assert all(len(set(row["gamma"])) == 1 for row in seen)


def test_any_trial_is_reproduced_from_its_export(full_run, tmp_path):
    exported = full_run.export(tmp_path / "trial", trial=4)
    seed = json.loads((exported / "metrics.json").read_text())["training_seed"]

    again = tunerl.train(exported / "config.yaml", tmp_path / "again")

    recorded = full_run.evaluations.query(f"trial == '0004' and seed == {seed}")["mean_reward"].tolist()
    assert [evaluation["mean_reward"] for evaluation in again["evaluations"]][: len(recorded)] == recorded
    assert type(tunerl.load(exported).model.policy.features_extractor).__name__ == "Halves"


def test_the_winner_is_reproduced_and_exported_again_the_same(full_run, tmp_path):
    tunerl.train(full_run.path / "best" / "config.yaml", tmp_path / "again")
    top = full_run.export(tmp_path / "top", top=2)

    assert weights(tmp_path / "again") == weights(full_run.path / "best") == weights(top / "1")
    assert json.loads((top / "1" / "metrics.json").read_text())["params"] == full_run.best.params
    with pytest.raises(tunerl.InputError, match="never overwritten"):
        full_run.export(top)
    with pytest.raises(tunerl.InputError, match="already holds a run"):
        tunerl.search(tiny(), full_run.path)


def test_tune_keeps_no_record_of_the_jobs_that_are_over(tmp_path, monkeypatch):
    kept = []

    def count_trials(self, iteration, trials, trial, **info):
        kept.append(len(trials))
        self._dispatcher.started(trial)

    monkeypatch.setattr(tune_loop._Events, "on_trial_start", count_trials)

    tunerl.search(scripted([[value] for value in range(6)], engine="sb3"), tmp_path / "run")

    assert len(kept) >= 6
    assert max(kept) <= 3


def test_each_way_to_lose_a_worker_has_its_own_outcome(tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "RETRIES", 1)
    faults = ["none", "also none", "raise", "hang", "terminated_once", "die", "hang_natively"]
    kwargs = {"fault": {"choice": faults}, "marker": str(tmp_path / "died")}
    search = {"searcher": "grid", "trial_timeout": 3, "scheduler": "none"}
    callbacks = ["toy_envs.Clock", {"toy_callbacks.Leak": {"file": str(tmp_path / "pids")}}]
    spec = tiny("Faulty", kwargs, search=search, engine="sb3", callbacks=callbacks)

    run = tunerl.search(spec | {"baseline": {"env.kwargs.fault": "none"}}, tmp_path / "run")

    trials = run.trials.set_index("env.kwargs.fault")
    assert trials["state"].tolist()[2:] == ["crashed", "timed_out", "completed", "crashed", "timed_out"]
    assert "died 2 times" in trials.loc["die", "error"]
    assert run.evaluations.query("trial == '0004'")["evaluation"].tolist() == [1, 2, 3, 4]
    assert "the env says: raise" in (run.path / "trials/0002/output.log").read_text()
    assert "time.sleep(3600)" in (run.path / "trials/0003/error.txt").read_text()
    assert "toy_envs.py" in (run.path / "trials/0006/error.txt").read_text()
    # A leak from one trial to the next, a crash and a timeout each cost their worker.
    first, second, *later = (tmp_path / "pids").read_text().split()[:5]
    assert first == second
    assert len({second, *later}) == 4


def test_a_trial_whose_folder_vanishes_from_its_node_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatcher, "leave_marker", lambda folder: folder.scratch / "elsewhere")
    kwargs = {"fault": "loses_folder_once", "marker": str(tmp_path / "lost")}
    keys = {"hyperparams": {"gamma": {"uniform": [0, 1]}}, "search": {"trials": 1}}
    spec = tiny("Faulty", kwargs, engine="sb3", callbacks=["toy_envs.Clock"], **keys)

    run = tunerl.search(spec, tmp_path / "run")

    assert ["vanished" in event["error"] for event in events(run.path, "died")] == [True]
    assert not events(run.path, "restarted")
    assert run.evaluations["evaluation"].tolist() == [1, 2, 3, 4]


def test_a_journal_that_can_not_grow_fails_the_command_and_loses_nothing(tmp_path):
    run = tmp_path / "run"
    store = JournalFile._store

    def store_until_full(journal, event):
        if len(events(run, "evaluated")) == 2:
            with journal.folder.journal.open("ab") as file:
                file.write(b'{"event":"evalua')
            raise OSError(errno.EFBIG, "File too large")
        return store(journal, event)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JournalFile, "_store", store_until_full)
        with pytest.raises(tunerl.RunError, match=r"File too large(.|\n)*To go on.*resume"):
            tunerl.search(scripted([[1, 2, 3, 4]], engine="sb3"), run)

    with without_ray():
        tunerl.resume(run)

    assert [event["value"] for event in events(run, "evaluated")] == [1, 2, 3, 4]


def test_a_worker_keeps_no_buffers_and_a_trial_is_the_same_first_or_last(tmp_path):
    import psutil

    class Memory(BaseCallback):
        def _on_training_start(self):
            self.model.replay_buffer.observations[:] = 1  # touches all 50 MB

        def _on_step(self):
            return True

        def on_evaluation(self, evaluation):
            with (tmp_path / "memory.jsonl").open("a") as file:
                print(psutil.Process().memory_info().rss, file=file)

    hyperparams = {"buffer_size": 125_000, "learning_rate": {"loguniform": [1e-4, 1e-2]}}
    spec = tiny(
        "Aim", {"size": 100}, algo="sac", hyperparams=hyperparams, search={"trials": 20}, callbacks=[Memory]
    )

    run = tunerl.search(spec | {"eval": {"every": 16, "episodes": 1}}, tmp_path / "run")

    memory = lines_of(tmp_path / "memory.jsonl")
    assert max(memory[8:]) < memory[7] + 100e6
    assert not list(run.path.rglob("resume-*"))
    assert len(list(run.path.glob("trials/*/best/*/model.zip"))) == 20
    alone = tunerl.train(run.export(tmp_path / "last", trial=19) / "config.yaml", tmp_path / "alone")
    recorded = run.evaluations.query("trial == '0019'")["mean_reward"].tolist()
    assert [evaluation["mean_reward"] for evaluation in alone["evaluations"]][: len(recorded)] == recorded


def test_workers_that_cannot_see_the_run_folder_leave_the_same_run(tmp_path, monkeypatch):
    """A population pauses after each evaluation, so every checkpoint and buffer goes both ways."""

    class Whereabouts(BaseCallback):
        def _on_step(self):
            (tunerl.current_trial().folder / "where.txt").write_text(str(tunerl.current_trial().folder))
            return True

    spec = tiny(
        "Aim",
        algo="sac",
        hyperparams={"learning_rate": {"loguniform": [1e-3, 0.1]}},
        search={"scheduler": "pbt", "trials": 2},
        log={"info": "auto", "checkpoint_every": 32},
        callbacks=[Whereabouts],
    )
    with without_ray():
        shared = tunerl.search(spec, tmp_path / "shared")
    monkeypatch.setattr(dispatcher, "leave_marker", lambda folder: folder.scratch / "out-of-reach")

    apart = tunerl.search(spec, tmp_path / "apart")

    def names(run):
        paths = (path.relative_to(run.path) for path in run.path.glob("trials/**/*"))
        return {path for path in paths if not path.name.startswith(("events.out", "output.log"))}

    scratch = Path((apart.path / "trials/0001/where.txt").read_text())
    assert not scratch.is_relative_to(apart.path)
    wait_for(lambda: not scratch.exists())
    assert names(apart) == names(shared)
    assert apart.episodes.equals(shared.episodes)
    assert apart.evaluations["gradient_steps"].tolist() == shared.evaluations["gradient_steps"].tolist()
    assert weights(apart.path / "best") == weights(shared.path / "best")


def test_a_worker_that_ends_itself_on_a_disk_of_its_own_leaves_its_stack_and_output(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatcher, "leave_marker", lambda folder: folder.scratch / "far-away")
    spec = tiny(
        "Faulty",
        {"fault": {"choice": ["none", "raise", "abort"]}},
        search={"searcher": "grid"},
        callbacks=["toy_envs.Clock"],
        resources={"max_concurrent": 2},
    )
    monkeypatch.setattr(failures, "RETRIES", 0)

    run = tunerl.search(spec, tmp_path / "run")

    assert run.trials["state"].tolist() == ["completed", "crashed", "crashed"]
    assert "the arm fell off" in (run.path / "trials/0001/error.txt").read_text()
    output = (run.path / "trials/0002/output.log").read_text()
    assert output.count("the env says: abort") == 1
    assert "in reward" in output
