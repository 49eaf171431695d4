import json

import pytest
from synthetic_runs import RANDOM_RETURN, played_search, scripted_run

from tunerl.findings import ranking
from tunerl.report.run_summary import RunSummary


def order(trials):
    return [trial.id for trial in trials]


@pytest.mark.parametrize(
    ("objective", "mode", "winner", "score"),
    [
        ("final", "max", "0001", 5),
        ("best", "max", "0000", 9),
        ("mean", "max", "0000", 4),
        ("final", "min", "0000", 2),
        ("best", "min", "0000", 1),
    ],
)
def test_one_rule_decides_the_leaderboard_and_the_winner(tmp_path, objective, mode, winner, score):
    with scripted_run(tmp_path, total_timesteps=3000, search={"objective": objective, "mode": mode}) as run:
        run.trial([1, 9, 2])
        run.trial([3, 4, 5])
    best = ranking.best(run.state)
    assert (best.trial, best.search_score) == (winner, score)
    assert ranking.leaderboard(run.state)[0].id == ranking.rank_trials(run.state)[0].id == winner


def test_only_completed_trials_win_and_ties_go_to_the_larger_area(tmp_path):
    with scripted_run(tmp_path) as run:
        slow, quick = run.trial([10, 20, 30, 400]), run.trial([10, 400, 400, 400])
        failed = run.trial([500], state="diverged", error="NaN")
        pruned = run.trial([500, 500], state="pruned")
    assert order(ranking.leaderboard(run.state)) == [quick, slow, pruned, failed]
    assert order(ranking.rank_trials(run.state)) == [quick, slow]
    assert ranking.steps_saved(run.state) == (2000, 12_000)


@pytest.mark.parametrize(("mode", "worst"), [("max", RANDOM_RETURN), ("min", 320)])
def test_a_diverged_seed_counts_as_the_worst_result_seen(tmp_path, mode, worst):
    scores = [200, 300 if mode == "max" else 100]
    state = played_search(tmp_path, scores, [320, None, 280], [200, 210, 190], search={"mode": mode})
    test = ranking.best(state).test
    assert (test.scores, test.counted) == ([320, None, 280], [320, worst, 280])


def test_a_score_that_does_not_exist_is_null(tmp_path):
    with scripted_run(tmp_path, confirm=False) as run:
        run.trial([50], state="diverged", error="NaN")
        assert RunSummary(run.state, tmp_path).to_json()["best"] is None
        run.trial([60] * 4)
    status = json.loads(json.dumps(RunSummary(run.state, tmp_path).to_json(), allow_nan=False))
    assert [trial["score"] for trial in status["trials"]] == [None, 60]
    assert [status["best"][key] for key in ("trial", "test", "baseline", "verdict")] == [
        "0001",
        None,
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("env", "limit"),
    [
        ("CartPole-v1", 500),
        ({"factory": "own:Env", "score_range": [None, 510]}, 510),
        ({"id": "CartPole-v1", "kwargs": {"max_episode_steps": 505}}, 505),
        ({"id": "InvertedPendulum-v5", "wrappers": [{"a.TimeLimit": {"max_episode_steps": 501}}]}, 501),
    ],
)
def test_no_interval_passes_a_natural_limit(tmp_path, env, limit):
    best = ranking.best(played_search(tmp_path, [100, 500], [500, 500, 300], [100, 100, 100], env=env))

    assert best.test.high == limit
    assert best.baseline.low < 100 < best.baseline.high
    assert (best.test.reliability.reached, best.baseline.reliability.reached) == (2, 0)


def test_a_side_whose_seeds_all_failed_has_no_score_and_there_is_no_verdict(tmp_path):
    best = ranking.best(played_search(tmp_path, [100, 500], [400, 420], [None, None]))

    assert (best.test.mean, best.baseline, best.difference, best.verdict) == (410, None, None, None)
    assert len(best.failed_seeds["baseline"]) == 2


def test_the_verdict_uses_shared_seeds_where_they_move_together(tmp_path):
    winner = [200, 400, 300, 250] * 5
    baseline = [110, 300, 205, 150] * 5
    together = ranking.best(played_search(tmp_path / "a", [100, 300], winner, baseline))
    apart = ranking.best(played_search(tmp_path / "b", [100, 300], winner, [300, 110, 150, 205] * 5))

    assert (together.is_paired, together.verdict, apart.is_paired) == (True, "better", False)
    assert together.difference.low > apart.difference.low
