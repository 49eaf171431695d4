"""A real cluster of two nodes on loopback."""

import json
import shutil
import socket
import subprocess
import sys

import pytest
from driving import SUPPORT, cli, events, saved, scripted, tiny

import tunerl

pytestmark = pytest.mark.slow
SPY = """
import os
import time
import tunerl.runs.journal
from toy_envs import Clock

class Spy(Clock):
    def on_evaluation(self, evaluation):
        print("node", os.environ.get("SECOND_NODE", "0"), "runs", __file__, sorted(os.listdir()), flush=True)
        print(tunerl.runs.journal.__file__, flush=True)
        # However late the second node starts, it must get a trial.
        if "SECOND_NODE" in os.environ:
            open(SEEN, "w").close()
        while not os.path.exists(SEEN):
            time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    file = tmp_path_factory.mktemp("cluster") / "cluster.json"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": file.parent}
    with subprocess.Popen([sys.executable, "-P", SUPPORT / "two_nodes.py", file], **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        details = json.loads(file.read_text())
        yield details["address"], {"RAY_AUTH_TOKEN": details["token"]}


def test_a_need_that_no_node_can_meet_is_refused(nodes, tmp_path):
    address, env = nodes
    config = saved(tiny(resources={"cpus": 2}), tmp_path / "config.yaml")

    done = cli(
        "train", config, "--seeds", 2, "--address", address, "--out", tmp_path / "run", env=env, status=2
    )

    assert "resources.cpus = 2" in done.stderr
    assert "largest node has 1" in done.stderr


def test_a_search_ships_its_code_and_shares_cpus(nodes, tmp_path):
    """`test_separate_hosts.py` has the loss of a node."""
    address, env = nodes
    shutil.copy(SUPPORT / "toy_envs.py", tmp_path)
    (tmp_path / "spy.py").write_text(SPY.replace("SEEN", repr(str(tmp_path / "seen"))))
    resources = {"cpus": 0.6, "max_concurrent": None}
    spec = scripted(
        [[value] * 2 for value in (1, 2, 3)], engine="sb3", search={"scheduler": "none"}, resources=resources
    )
    space = saved(spec | {"root": ".", "callbacks": ["spy.Spy"]}, tmp_path / "space.yaml")
    run = tmp_path / "runs"  # also the name of a subpackage, which must be shipped all the same
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "earlier.csv").touch()
    (tmp_path / ".env").write_text("KEY=1")

    done = cli("search", space, "--address", address, "--out", run, env=env)

    logs = "".join(path.read_text() for path in run.glob("trials/*/output.log"))
    assert events(run, "workers")[0]["count"] == 2
    assert "node 0" in logs and "node 1" in logs
    evaluations = tunerl.open_run(run).evaluations
    assert evaluations.groupby("trial")["evaluation"].apply(list).tolist() == [[1, 2]] * 3
    assert "runtime_resources" in logs
    assert "py_modules_files" in logs
    assert "'results'" not in logs
    assert ".env" not in logs
    assert "Left out (hidden): .env" in done.stderr
    assert str(tmp_path) in (run / "best" / "config.yaml").read_text()


def test_a_dead_or_malformed_address_is_refused_before_a_run_is_made(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address, expected in (
            (f"127.0.0.1:{closed.getsockname()[1]}", "no answer"),
            ("head", "HOST:PORT"),
        ):
            with pytest.raises(tunerl.InputError, match=expected):
                tunerl.search(tiny(), tmp_path / "run", address=address)

    assert not (tmp_path / "run").exists()
