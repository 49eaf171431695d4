from dataclasses import replace

from synthetic_runs import scripted_run

from tunerl.report.terminal_lines import event_line


def test_a_result_that_stands_for_a_further_mark_is_shown_again_only_if_it_ends_the_trial(tmp_path):
    with scripted_run(tmp_path) as run:
        trial = run.state.trials[run.trial([7, 7], state="running")]
    event = [event for event, _ in run.journal.replay()][-1]
    assert "return 7" in event_line(run.state, event)

    trial.curve[0] = replace(trial.curve[0], timesteps=trial.timesteps)
    assert event_line(run.state, event) is None

    trial.state = "pruned"
    assert event_line(run.state, event).endswith("pruned")
