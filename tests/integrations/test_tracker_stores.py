"""Trackers whose stores change under them: copied, deleted, out of date, slow, or somewhere else."""

import shutil
import sqlite3
import threading
import time
from contextlib import closing

import pytest
from driving import tiny
from fake_wandb import fake_wandb
from slotted_search import SlottedSearch
from tracker_stores import QUIET, mlflow_client, mlflow_in_process, mlflow_runs, wandb_runs

import tunerl
from tunerl.findings import ranking
from tunerl.integrations import tracker, tracker_process
from tunerl.integrations.tracked_runs import SUMMARY, TrackerClient, summary_run, trial_run
from tunerl.integrations.tracker_identity import TrackedSearch
from tunerl.integrations.tracker_options import MlflowOptions
from tunerl.processes.scoped import environment
from tunerl.runs import events
from tunerl.runs.folder import RunFolder
from tunerl.spec.model import Mlflow


@pytest.fixture(scope="module", autouse=True)
def quiet_and_patient():
    with environment(**QUIET), pytest.MonkeyPatch.context() as patch:
        for name in ("SECONDS_OF_SILENCE", "SECONDS_AT_THE_END"):
            patch.setattr(tracker, name, 180)  # a busy machine must not fail these tests
        yield


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """Making one takes seconds, so the tests copy this one."""
    path = tmp_path_factory.mktemp("empty") / "mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)
        mlflow_client(path)
    return path


def run_to_export(simulation, model, **options):
    with simulation.command(**options) as coordinator:
        coordinator.run()
        best = simulation.journal.folder.best
        best.mkdir(exist_ok=True)
        (best / "model.zip").write_text(model)
        winner = ranking.best(simulation.state).trial
        simulation.journal.record(events.Exported(trial=winner, seed=0, mean_reward=0, winner=winner))
        simulation.journal.record(events.Closed(state="finished"))
    return simulation


def finished(path):
    path.mkdir()
    return run_to_export(SlottedSearch(path, search={"trials": 2}), "model")


def contents(folder):
    """Without links: W&B links to a log in its own cache, which its service still writes while it exits."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and not path.is_symlink()}


@pytest.mark.slow
def test_a_copy_of_a_run_never_writes_into_the_original(tmp_path, empty_database):
    original, copy = tmp_path / "original", tmp_path / "copy"
    (original / "trackers").mkdir(parents=True)
    shutil.copy(empty_database, original / "trackers")
    simulation = SlottedSearch(original, log={"mlflow": True, "wandb": True}, search={"trials": 2})
    with mlflow_in_process():
        run_to_export(simulation, "first")
    before = contents(original)
    simulation.path = shutil.copytree(original, copy)

    run_to_export(simulation, "second", trials=3)

    assert contents(original) == before
    for runs in wandb_runs(copy / "trackers"), mlflow_runs(copy / "trackers/mlflow.db"):
        assert runs.keys() == {"0000", "0001", "0002", SUMMARY}
        assert len(runs["0000"].curves["mean_reward"]) == len(simulation.state.trials["0000"].curve)
        assert runs[SUMMARY].export == {"model.zip": b"second"}
    assert wandb_runs(copy / "trackers")["0000"].id != wandb_runs(original / "trackers")["0000"].id
    assert not any(bytes(original) in path.read_bytes() for path in copy.rglob("*.wandb"))


def test_a_moved_run_is_the_same_search_and_a_copy_is_another(tmp_path):
    state = finished(tmp_path / "first").state
    (tmp_path / "first/trackers").mkdir()

    def identify(name):
        return TrackedSearch.identify(RunFolder(tmp_path / name), state, "wandb")

    first = identify("first")
    (tmp_path / "first").rename(tmp_path / "moved")
    assert identify("moved").id == first.id
    shutil.copytree(tmp_path / "moved", tmp_path / "copy")
    copy = identify("copy")

    assert identify("copy").id == copy.id != identify("moved").id
    assert copy.place(tmp_path / "moved/own.db") == tmp_path / "copy/own.db"


@pytest.fixture
def mlflow_sender(tmp_path, empty_database, monkeypatch):
    """Opens a client for a finished run, in this process, on a database outside of that run."""
    from tunerl.integrations.mlflow_client import MlflowRuns

    monkeypatch.chdir(tmp_path)
    # MLflow keeps a connection for each relative URI, so each test's database has its own name.
    database = shutil.copy(empty_database, tmp_path / f"{tmp_path.name}.db")
    state = finished(tmp_path / "run").state
    folder = RunFolder(tmp_path / "run")
    folder.trackers.mkdir()

    def connect():
        options = MlflowOptions.of(Mlflow(tracking_uri=f"sqlite:///{database}"))
        return MlflowRuns(TrackedSearch.identify(folder, state, "mlflow"), options)

    runs = [trial_run(state, trial, trial.id, "running", 0) for trial in state.trials.values()]
    return connect, database, [summary_run(state, folder, "running"), *runs]


@pytest.mark.slow
def test_mlflow_skips_a_deleted_run_and_names_a_deleted_experiment(mlflow_sender):
    connect, database, (summary, first, second) = mlflow_sender
    sender, store = connect(), mlflow_client(database)
    for run in summary, first:
        sender.send(run)
    store.delete_run(mlflow_runs(database)[first.key].id)

    for run in first, second:
        sender.send(run)
    assert mlflow_runs(database).keys() == {SUMMARY, second.key}

    store.delete_experiment("1")
    for attempt in (lambda: sender.send(second), connect):
        with pytest.raises(tunerl.RunError, match=r"'search' has been deleted.* restore --experiment-id 1"):
            attempt()


@pytest.mark.slow
def test_mlflows_experiment_id_is_followed(mlflow_sender, monkeypatch):
    connect, database, (summary, *_) = mlflow_sender
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", mlflow_client(database).create_experiment("team"))

    connect().send(summary)

    assert mlflow_runs(database, "team").keys() == {SUMMARY}


@pytest.mark.slow
def test_a_shared_database_of_an_older_mlflow_is_refused_and_left_as_it_is(mlflow_sender):
    connect, database, _ = mlflow_sender
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '4465047574b1'")
        connection.execute("DROP TABLE webhook_events")
    before = database.read_bytes()

    with pytest.raises(tunerl.InputError, match=r"tracking_uri = .* `mlflow db upgrade URI`"):
        tunerl.check(tiny(log={"mlflow": {"tracking_uri": f"sqlite:///{database}"}}))
    with pytest.raises(tunerl.RunError, match="another version of MLflow"):
        connect()

    assert database.read_bytes() == before


def test_the_export_goes_last_and_its_upload_shows_signs_of_life(tmp_path, monkeypatch):
    monkeypatch.setattr(tracker_process, "_SECONDS_BETWEEN_HEARTBEATS", 0.01)
    heard = []

    class SlowLine(TrackerClient):
        def send(self, run):
            heard.append("upload" if run.export else run.key)
            time.sleep(0.2 if run.export else 0)

    client = SlowLine()
    client.held = {}
    folder = finished(tmp_path / "run").journal.folder
    folder.trackers.mkdir()
    ending = threading.Event()
    ending.set()
    tail = tracker_process.JournalTail(folder)

    tracker_process.Sender(folder, tail, client, lambda: heard.append(None)).follow(ending)

    assert list(filter(None, heard)) == [SUMMARY, "0000", "0001", "upload"]
    assert len(heard[heard.index("upload") :]) > 3


@pytest.mark.slow
def test_wandb_gets_what_was_offline_or_refused_and_skips_a_deleted_run(tmp_path, monkeypatch):
    simulation = SlottedSearch(tmp_path, log={"wandb": True}, search={"trials": 3, "scheduler": "none"})
    simulation.run()
    with fake_wandb() as server:
        for name, value in {"MODE": "online", "BASE_URL": server.url, "API_KEY": "a" * 40}.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        server.refused = {"0000", "0001"}
        [warning] = simulation.resume().warnings
        assert "The server refused the points of 2 runs" in warning
        server.deleted, server.refused = {"0000"}, set()
        assert simulation.resume().warnings == [warning]

    points = len(simulation.state.trials["0001"].curve)
    assert {key: len(rows) for key, rows in server.points.items() if rows} == {"0001": points, "0002": points}


def test_wandb_gets_no_key_with_a_dot():
    from tunerl.integrations.wandb_client import nest_keys

    values = {
        "env": "Reach",
        "env.kwargs.size": 2,
        "hyperparams.rate": 0.1,
        "hyperparams.rate.schedule": "linear",
    }

    assert nest_keys(values) == {
        "env": "Reach",
        "env_kwargs": {"size": 2},
        "hyperparams": {"rate": 0.1, "rate_schedule": "linear"},
    }
