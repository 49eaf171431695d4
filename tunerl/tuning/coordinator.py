"""Hands out jobs, and records their results in the journal."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunerl.errors import RunError
from tunerl.findings import outcomes, race_results
from tunerl.planning.race_budget import make_budget
from tunerl.runs import events
from tunerl.runs.folder import Storage
from tunerl.runs.inbox import Inbox
from tunerl.runs.journal import Journal
from tunerl.runs.progress import scores_best_model
from tunerl.runs.records import Trial, TrialState
from tunerl.runs.state import RunState
from tunerl.space.space import Params
from tunerl.spec.methods import Population
from tunerl.tuning import steering
from tunerl.tuning.conclusion import warn_of_ties
from tunerl.tuning.confirmation import ConfirmPhase
from tunerl.tuning.executor import Demand, Executor
from tunerl.tuning.failures import Failures
from tunerl.tuning.final_test import TestPhase
from tunerl.tuning.job import Job, StepResult
from tunerl.tuning.phase import NewTrial, Phase, RunContext
from tunerl.tuning.population import PopulationPhase
from tunerl.tuning.schedulers import Scheduler
from tunerl.tuning.search_phase import SearchPhase
from tunerl.tuning.searchers import Searcher, random_draw
from tunerl.tuning.seeds_phase import SeedsPhase
from tunerl.tuning.solved_test import SolvedTestPhase
from tunerl.tuning.steered_race import SteeredRacePhase

PHASES_AFTER_SEARCH: Sequence[type[Phase]] = (ConfirmPhase, TestPhase)


@dataclass(frozen=True)
class Methods:
    """The searcher and the schedulers of one command, before they have observed any event."""

    searcher: Searcher
    schedulers: list[Scheduler]
    new_schedulers: Callable[[], list[Scheduler]]
    """Builds fresh schedulers, which is the only way to make them forget a restarted trial's results."""


class Coordinator:
    """The logic of one command's work on a run.

    It asks the phases what to train, and the schedulers what to stop. Time comes from the journal's clock, files go
    through `storage`, and training through `executor`. So it runs the same on a cluster and in a simulation.

    :param inbox: Where users' requests to add, stop and finish arrive.
    """

    def __init__(
        self,
        journal: Journal,
        methods: Methods,
        storage: Storage,
        executor: Executor,
        later_phases: Sequence[type[Phase]] = PHASES_AFTER_SEARCH,
        inbox: Inbox | None = None,
    ) -> None:
        self.journal = journal
        self.budget = make_budget(journal.state, journal.clock)
        self._state = journal.state
        self._methods = methods
        self._schedulers = methods.schedulers
        self._storage = storage
        self._executor = executor
        self._inbox = inbox
        self._running: dict[str, Job] = {}
        self._jobs_since_reopening: int | None = None
        self._phases = self._make_phases(later_phases)
        self.budget.later_share = sum(phase.share_of_budget for phase in self._phases.values())
        self._failures = Failures(journal, storage)
        self._failures.begin_command()
        self._catch_up([methods.searcher, *self._schedulers])
        if methods.searcher.warning:
            journal.warn(methods.searcher.warning)
        journal.observers.append(self._observe)

    def _make_phases(self, later_phases: Sequence[type[Phase]]) -> dict[str, Phase]:
        busy = self._running.keys()
        context = RunContext(self.journal, self.budget, self._storage, busy, self._executor.can_lend_cores)
        if not self._state.is_search:
            return {SeedsPhase.name: SeedsPhase(context)}
        if self._state.is_race:
            return {phase.name: phase for phase in (SteeredRacePhase(context), SolvedTestPhase(context))}

        def is_called_off() -> bool:
            return any(scheduler.ends_search() for scheduler in self._schedulers)

        options = self._state.settings.search.scheduler
        search = SearchPhase(context, is_called_off)
        if isinstance(options, Population):
            search = PopulationPhase(context, is_called_off, options)
        return {phase.name: phase for phase in (search, *(kind(context) for kind in later_phases))}

    def _catch_up(self, methods: Sequence[Searcher | Scheduler]) -> None:
        for method in methods:
            method.start(self.budget)
        for event, state in self.journal.replay():
            for method in methods:
                method.observe(event, state)

    def _observe(self, event: events.Event, state: RunState) -> None:
        self._methods.searcher.observe(event, state)
        for scheduler in self._schedulers:
            scheduler.observe(event, state)

    def run(self) -> None:
        """Trains all that the journal's state calls for, as far as the time allows."""
        steering.take_requests(self.journal, self._inbox)
        self.advance()
        if self.has_work():
            self._executor.run(self)
            # The time budget may have ended the work before the phases could be closed.
            self._running.clear()
            self.advance()

    def has_work(self) -> bool:
        """Whether a free worker would be given a job, as the journal stands. It writes nothing."""
        return self._next_wanted() is not None

    def advance(self) -> None:
        """Records the decisions that follow from the results so far."""
        self._advance_phases()
        if self._has_time_for_another_round():
            self._jobs_since_reopening = 0
            self.journal.record(events.SearchReopened())
            self._advance_phases()

    def _advance_phases(self) -> None:
        steering.end_stopped_trials(self.journal, self._running)
        for phase in self._phases.values():
            phase.advance()

    def _has_time_for_another_round(self) -> bool:
        """Whether every phase is done, though the search had run out of time and some is now left."""
        current = self._state.round
        if current.search_ended_by != "time_budget" or not current.may_fill_time or not self._state.is_search:
            return False
        if self._state.is_race or self._running or self._jobs_since_reopening == 0:
            return False
        seconds_left = self.budget.end_of_training - self.journal.clock.now
        return seconds_left > self.budget.margin and not self.has_work()

    def workers_found(self, count: int) -> None:
        self.journal.record(events.WorkersFound(count=count))

    def most_jobs_left(self) -> float:
        plan = self.budget.plan
        search_trials = 0 if self._state.round.search_ended_by else self._state.total_trials
        return search_trials + plan.sizes.confirmations + 2 * plan.sizes.test_seeds

    def demand(self) -> Demand:
        running = len(self._running)
        waiting = max(self.budget.most_trials_at_once() - running, 0)
        if self.has_work():
            return Demand(running, max(waiting, 1))
        # A race by the clock has as many leaders as workers, so it would find work for more.
        is_racing = self._state.is_race and self._state.has_deadline and not self._state.round.search_ended_by
        return Demand(running, waiting if is_racing else 0)

    def is_out_of_time(self) -> bool:
        return self.journal.clock.now >= self.budget.cut_off

    def next_deadline(self) -> float:
        search = self._phases["search"]
        deadlines = [self.budget.cut_off]
        if isinstance(search, SearchPhase) and search.is_busy:
            deadlines.append(search.deadline)
        return min((moment for moment in deadlines if moment > self.journal.clock.now), default=math.inf)

    def unwanted(self) -> list[str]:
        if self.is_out_of_time():
            return list(self._running)
        steering.take_requests(self.journal, self._inbox)
        self._advance_phases()  # the time alone can end a confirmation
        trials = [self._state.trials[trial_id] for trial_id in self._running]
        unwanted = [trial for trial in trials if trial.id in self._state.stop_requests]
        for name, phase in self._phases.items():
            if running := [trial for trial in trials if trial.phase == name and not trial.ended]:
                unwanted += phase.unwanted(running)
                # A job's cores are set when it starts, so it pauses and goes on with the new ones.
                unwanted += [
                    trial for trial in running if phase.cores_for(trial) != self._running[trial.id].cores
                ]
        return list(dict.fromkeys(trial.id for trial in unwanted)) or self._in_the_way()

    def _in_the_way(self) -> list[str]:
        """A trial that began early on an idle worker, if an earlier phase after the search now lacks one."""
        state = self._state
        if not state.has_deadline or len(self._running) < state.workers:
            return []
        _, *phases = self._phases.values()
        for position, phase in enumerate(phases):
            later = [other.name for other in phases[position + 1 :]]
            early = [state.trials[name] for name, job in self._running.items() if job.phase in later]
            if early and phase.wanted():
                return [max(early, key=lambda trial: trial.repeat).id]
        return []

    def _next_wanted(self) -> tuple[Phase, Trial | NewTrial] | None:
        if self.is_out_of_time():
            return None
        for phase in self._phases.values():
            if wanted := phase.wanted():
                return phase, wanted
        for phase in self._phases.values():
            if spare := phase.spare():
                return phase, spare
        return None

    def next_job(self) -> Job | None:
        self.advance()
        if (next_wanted := self._next_wanted()) is None:
            return None
        phase, wanted = next_wanted
        if isinstance(wanted, Trial):
            return self._make_job(phase, wanted)
        params = self._propose() if wanted.params is None else wanted.params
        if params is None:
            return self._after_last_proposal(phase)
        trial = self._create(phase, replace(wanted, params=params))
        # Only once a trial exists does its phase know that it is too expensive.
        return self.next_job() if phase.unwanted([trial]) else self._make_job(phase, trial)

    def _propose(self) -> Params | None:
        state = self._state
        params = self._methods.searcher.propose(state)
        # A searcher that waits for results would wait for ever, as no trial of a race ends early.
        if params is None and state.is_race:
            return random_draw(state, len(state.trials))
        return params

    def _after_last_proposal(self, search: Phase) -> Job | None:
        if search.is_busy:
            return None
        self.journal.record(events.SearchEnded(reason="searcher"))
        return self.next_job()

    def _create(self, phase: Phase, new: NewTrial) -> Trial:
        state = self._state
        trial_id = state.next_trial_id
        params = new.params or {}
        fields: dict[str, Any] = vars(new) | {"horizon": new.horizon or phase.horizon_for(params)}
        candidate = state.candidates.ids_for(params)[0]
        self.journal.record(
            events.TrialCreated(trial=trial_id, phase=phase.name, candidate=candidate, **fields)
        )
        return state.trials[trial_id]

    def _make_job(self, phase: Phase, trial: Trial) -> Job:
        if self._failures.restart_if_damaged(trial):
            trial = self._state.trials[trial.id]
            self._schedulers = self._methods.new_schedulers()
            self._catch_up(self._schedulers)
        timeout = self._state.settings.search.trial_timeout
        seconds_allowed = phase.seconds_allowed(trial)
        is_searched = self._state.is_search and trial.phase == "search"
        job = Job(
            trial=trial.id,
            phase=trial.phase,
            params=trial.candidate.at(trial.index + 1).params,
            seeds=trial.seeds,
            env_names=self._state.experiment.listed_names,
            eval_seed=trial.eval_seed,
            horizon=trial.horizon,
            checkpoint=trial.checkpoint,
            pause_after=phase.pause_after(trial),
            timeout=timeout and timeout - trial.seconds,
            first_result_by=time.time() if phase.is_due_at_once(trial) else self._first_result_by(),
            ends_by=None if seconds_allowed is None else time.time() + seconds_allowed,
            tie_margin=race_results.tie_margin(self._state) if trial.horizon.may_grow else 0,
            checks_size=is_searched,
            keeps_last_miss=is_searched and not scores_best_model(trial, self._state.settings.search),
            is_held_out=self._state.is_held_out(trial),
            cores=phase.cores_for(trial),
        )
        self._running[trial.id] = job
        if self._jobs_since_reopening is not None:
            self._jobs_since_reopening += 1
        return job

    def _first_result_by(self) -> float | None:
        if self.budget.cut_off == math.inf or self._state.has_results:
            return None
        seconds = (
            self.budget.end_of_training - self.budget.costs.evaluation_seconds() - self.journal.clock.now
        )
        return time.time() + seconds

    def started(self, trial_id: str) -> None:
        self.journal.record(events.Started(trial=trial_id))

    def released(self, trial_id: str) -> None:
        del self._running[trial_id]

    def reported(self, trial_id: str, result: StepResult) -> bool:
        trial = self._state.trials[trial_id]
        if trial_id in self._state.stop_requests and result.outcome not in ("evaluated", "blocked"):
            # Even after a failure it ends as stopped, so that no retry brings it back.
            result = replace(result, outcome="stopped")
        match result.outcome:
            case "evaluated":
                self._record_evaluation(trial, result)
            case "saved":
                self._record_checkpoint(trial, result)
            case "stopped":
                if result.checkpoint is not None:
                    self._record_checkpoint(trial, result)
                self.journal.record(events.Paused(trial=trial_id))
            case "too_large":
                self.journal.record(events.Ended(trial=trial_id, state="pruned", weights=result.weights))
            case "blocked":
                raise RunError(result.error)
            case "died" | "hung" | "out_of_memory":
                self._failures.lose_worker(trial, result)
            case "crashed":
                self._failures.crash(trial, result.error)
            case failure:
                self._failures.fail(trial, failure, result.error)
        return trial.state == "running"

    def _record_checkpoint(self, trial: Trial, result: StepResult) -> None:
        steps = result.steps_since_evaluation
        self.journal.record(
            events.Saved(trial=trial.id, checkpoint=result.checkpoint, steps=steps, seconds=result.seconds)
        )

    def _record_evaluation(self, trial: Trial, result: StepResult) -> None:
        """Records the result, its checkpoint and the schedulers' decision, in one journal line."""
        if result.engine_warning:
            self.journal.warn(result.engine_warning)
        event = events.Evaluated(
            trial=trial.id,
            state="running",
            checkpoint=result.checkpoint,
            value=result.value,
            seconds=result.seconds,
            evaluations=result.evaluations,
            engine=result.engine,
            engine_reason=result.engine_reason,
            gpu=result.gpu,
            elapsed=self.journal.clock.now,
        )
        with_result = self._state.preview(event)
        state = self._state_after(with_result)
        cutoff = self._missed_cutoff(with_result) if state == "pruned" else None
        self.journal.record(replace(event, state=state, cutoff=cutoff))
        if any(evaluation.cut_episodes for evaluation in result.evaluations):
            self.journal.warn(self._state.settings.eval.cut_episodes_warning)
        if state == "completed":
            warn_of_ties(self.journal)

    def _missed_cutoff(self, trial: Trial) -> float | None:
        cutoffs = (scheduler.missed_cutoff(self._state, trial) for scheduler in self._schedulers)
        return next((cutoff for cutoff in cutoffs if cutoff is not None), None)

    def _state_after(self, trial: Trial) -> TrialState:
        if trial.id in self._state.stop_requests:
            return "pending"  # no scheduler judges it, and it ends once its worker is free
        schedulers = self._schedulers if trial.phase == "search" else []
        decisions = {scheduler.decide(self._state, trial) for scheduler in schedulers}
        # Tune's `max_t` must not complete a trial that has yet to meet some of the tasks.
        if trial.index == trial.n_evaluations or ("completed" in decisions and trial.n_tasks == 1):
            return "completed"
        if "pruned" in decisions and not outcomes.leads_within_limits(self._state, trial):
            return "pruned"
        return "pending" if trial.index == self._running[trial.id].pause_after else "running"
