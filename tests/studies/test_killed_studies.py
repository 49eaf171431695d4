"""The parts of a study, killed and resumed."""

from driving import Offspring, cli, events, saved, start, tiny, wait_for

import tunerl

_SLOW = {"factory": "toy_envs:Slow", "kwargs": {"seconds": 0.01}}


def killed_and_resumed(*arguments, run, after):
    """The indices of each trial's evaluations."""
    process = start(*arguments, "--out", run)
    wait_for(lambda: len(events(run, "evaluated")) >= after, process)
    offspring = Offspring(process)
    process.kill()
    process.wait()
    wait_for(lambda: not offspring.left())
    assert tunerl.open_run(run).state == "interrupted"
    cli("resume", run)
    return tunerl.open_run(run).evaluations.groupby("trial")["evaluation"].apply(list).tolist()


def test_a_set_of_seeds_loses_no_evaluation(tmp_path):
    config, run = saved(tiny() | {"env": _SLOW}, tmp_path / "config.yaml"), tmp_path / "run"

    assert killed_and_resumed("train", config, "--seeds", 3, run=run, after=6) == [[1, 2, 3, 4]] * 3
    assert len(set(tunerl.open_run(run).best.test.seeds)) == 3


def test_a_search_of_two_algorithms_on_two_envs_goes_on_in_the_second_env(tmp_path):
    envs = [_SLOW | {"name": name, "score_range": [0, 10]} for name in "ab"]
    spec = tiny(search={"searcher": "grid", "scheduler": "none"})
    spec |= {"env": envs, "algo": {"choice": ["ppo", "a2c"]}, "hyperparams": {"n_steps": 16}}
    space, run = saved(spec, tmp_path / "space.yaml"), tmp_path / "run"

    assert killed_and_resumed("search", space, run=run, after=6) == [list(range(1, 9))] * 2
    assert {path.parent.name for path in run.glob("best/*/model.zip")} == {"a", "b"}
