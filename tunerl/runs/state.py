"""A run's state, built by applying its journal's events in order."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean

from tunerl.runs import events
from tunerl.runs.candidates import Candidates
from tunerl.runs.progress import add_result, take_checkpoint
from tunerl.runs.race import Race
from tunerl.runs.records import PLACE_IN_RUN, Candidate, Exploit, Horizon, RunStatus, Trial, TrialState
from tunerl.runs.rounds import Round
from tunerl.runs.tasks import Task
from tunerl.runs.trial_index import TrialIndex
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.space.space import Params
from tunerl.spec.experiment import Experiment
from tunerl.spec.search_keys import MAX_TRIALS, Search

BASELINE_ID = "0000"
# Schedulers and searchers go by so many ended trials, so that a decision takes no longer in a search of thousands.
_RECENT_TRIALS = 200


class RunState:
    """What is known of a run after some of its events. Only `apply` changes it, and it decides nothing."""

    def __init__(self, header: events.Header) -> None:
        self.header = header
        self.experiment = Experiment.from_journal(header.experiment)
        self.settings = self.experiment.settings
        self.space = ExperimentSpace(self.experiment)
        self.metric = self.settings.metric
        self.criteria = self.settings.criteria
        self.tasks = header.tasks
        self.chance = self._on_run_scale(task.chance for task in self.tasks)
        """The random policy's score, on the scale of the trials' scores."""

        self.status: RunStatus = "running"
        self.error: str | None = None
        self.warnings: list[str] = []
        self.versions = [header.versions]
        self.hardware = [header.hardware]
        """Like `versions`: that of the first command, and of each resume."""
        self.env_was_changed = False
        self.commands: list[events.Opened] = []

        self.elapsed = 0.0
        self.deadline = math.inf
        """When the time budget ends, on the run's clock."""
        self.trial_limit = self.settings.search.trials
        self.target = self.settings.search.target
        self.workers = 1
        self.most_workers = 1
        """The peak of the last command that had any, as a cluster may grow and shrink."""
        self.knows_workers = False
        self.seconds_to_start: float | None = None
        """The time from the run's beginning until a worker first took a trial."""
        self.training_began: float | None = None
        """When the training began that gave the run's first result."""
        self.command_began = 0.0
        self._earlier_worker_seconds = 0.0
        self._workers_since = 0.0
        self._command_has_workers = False

        self.candidates = Candidates()
        self.baseline = self.candidates.register(header.baseline, None)
        self.queue: list[events.ConfigQueued] = []
        self.trials: dict[str, Trial] = {}
        self._index = TrialIndex(self.metric)
        self.events_applied = 0
        self.trials_ended = 0
        self.generation = 0
        """With pbt and pb2, the last evaluation after which the population was ranked."""
        self.to_repeat: list[str] = []
        """Trials that failed one after another and so stopped the search. A resume runs them again."""
        self.to_retry: set[str] = set()
        """Ended trials that a resume has asked to run again, until they have restarted."""

        self.requests: dict[str, events.Request] = {}
        """All that users have asked of the run, by the requests' ids."""
        self.waiting_additions: list[events.ConfigAdded] = []
        """The added configs that have no trial yet."""
        self.added_trials: dict[str, events.ConfigAdded] = {}
        self.stop_requests: dict[str, events.StopRequested] = {}
        """Like `added_trials`, by the id of the trial."""

        self.race: Race | None = None
        """With `goal: agent`, once the race has begun."""
        self.rounds = [Round()]
        self.winners: list[events.WinnerChosen] = []
        """Each choice of a winner, in order. The last one stands."""
        self.exported: events.Exported | None = None

    @property
    def round(self) -> Round:
        return self.rounds[-1]

    @property
    def has_deadline(self) -> bool:
        return self.deadline < math.inf

    @property
    def has_timed_trainings(self) -> bool:
        """Whether the time budget is the horizon of each training, and not a limit on the whole run."""
        return not self.is_search and self.settings.search.time_budget is not None

    @property
    def total_trials(self) -> int:
        """The most search trials, with those that users have added."""
        return self.trial_limit + len(self.added_trials) + len(self.waiting_additions)

    @property
    def planned_trials(self) -> list[Trial]:
        """The search trials that count towards `search.trials`, which added ones do not."""
        return [trial for trial in self.in_phase("search") if trial.origin != "added"]

    @property
    def n_search_trials(self) -> int:
        return self._index.count_in("search")

    @property
    def n_planned_trials(self) -> int:
        return self.n_search_trials - self._index.origins["added"]

    @property
    def n_given_trials(self) -> int:
        """How many of `given_configs` have a trial."""
        return self.n_planned_trials - self._index.origins[None]

    @property
    def is_open_ended(self) -> bool:
        """Whether only the time budget limits the number of trials."""
        return self.trial_limit == MAX_TRIALS and self.has_deadline

    @property
    def is_search(self) -> bool:
        """Whether it compares configs. Otherwise all its trials train one config, each on a seed of its own."""
        return self.experiment.kind == "search"

    @property
    def is_race(self) -> bool:
        """Whether it searches for the best single agent, and not for the best settings."""
        return self.experiment.is_race

    @property
    def listed_tasks(self) -> dict[int, Task]:
        """By index, the tasks that have results under their own names, beside those of the whole run."""
        return {index: task for index, task in enumerate(self.tasks) if task.is_listed}

    @property
    def chance_in_test(self) -> float | None:
        return self._on_run_scale(task.chance_in_test for task in self.tasks)

    @property
    def reward_threshold(self) -> float | None:
        """The return at which the env counts as solved. Scaled scores have none."""
        return None if self.listed_tasks else self.tasks[0].reward_threshold

    def _on_run_scale(self, scores: Iterable[float | None]) -> float | None:
        scaled = []
        for task, score in zip(self.tasks, scores, strict=True):
            if score is None:
                return None
            scaled.append(task.scale.apply(score))
        return fmean(scaled)

    @property
    def given_configs(self) -> list[events.ConfigQueued]:
        """The queued configs that are tried whatever the searcher is, the baseline first."""
        return [queued for queued in self.queue if queued.origin != "opener"]

    @property
    def openers(self) -> list[Params]:
        """The queued configs that the `auto` searcher tries first, as far as they suit the budget."""
        return [queued.params for queued in self.queue if queued.origin == "opener"]

    @property
    def phases(self) -> list[str]:
        """The names of the phases that have trials."""
        return self._index.phases

    def in_phase(self, phase: str) -> list[Trial]:
        return self._index.in_phase(phase)

    def unfinished(self, phase: str) -> list[Trial]:
        """The phase's trials that have not ended, in their order."""
        return self._index.unfinished(phase)

    @property
    def recent_trials(self) -> list[Trial]:
        """The search trials that ended last and those that have not ended, in their order. In most searches, all."""
        return self._index.recent(_RECENT_TRIALS)

    @property
    def completed_trials(self) -> Sequence[Trial]:
        """The completed search trials, best first. `search.then` plays no part in this order."""
        return self._index.completed

    def has_tried(self, params: Params) -> bool:
        candidate = self.candidates.find(params)
        return candidate is not None and bool(self._index.ids_of(candidate))

    def trials_of(self, candidate: Candidate) -> list[Trial]:
        """The trials of all phases that have this config now, in their order."""
        ids = self._index.ids_of(candidate)
        return [trial for trial in map(self.trials.__getitem__, ids) if trial.candidate == candidate]

    def latest(self, count: int, condition: Callable[[Trial], object]) -> list[Trial]:
        """The last `count` trials that meet the condition, in their order."""
        return list(islice(filter(condition, reversed(self.trials.values())), count))[::-1]

    def file_horizon(self, params: Params) -> Horizon:
        """The horizon that the space file gives this config."""
        specs = self.experiment.specs[self.experiment.algo_of(params)]
        return Horizon([spec.total_timesteps for spec in specs], specs[0].n_evaluations)

    def algo_of(self, trial: Trial) -> str:
        return self.experiment.algo_of(trial.params)

    def rivals_of(self, trial: Trial, among: Iterable[Trial]) -> Iterator[Trial]:
        """Those of these search trials that have the same algorithm as this one.

        Algorithms learn at different speeds, so only final scores can be compared between them. Trials that miss a
        limit of `search.require` are no rivals, as their scores may come from missing it.
        """
        trials = iter(among)
        if self.criteria.requirements:
            trials = (other for other in trials if not other.curve or other.curve[-1].excess <= 0)
        if not self.experiment.searches_algo:
            return trials
        algo = self.algo_of(trial)
        return (other for other in trials if self.algo_of(other) == algo)

    @property
    def has_held_out_split(self) -> bool:
        return any(spec.env.test_kwargs for spec in self.experiment.on_each_env)

    def is_held_out(self, trial: Trial) -> bool:
        """Whether the trial is scored on the held-out split, whose scores must decide nothing."""
        return (trial.phase == "test" or self.experiment.kind == "seeds") and self.has_held_out_split

    def scoring(self, is_held_out: bool) -> Search:
        """The settings that make a score of a trial's evaluations. The held-out split must not pick the best one."""
        search = self.settings.search
        if is_held_out and search.objective == "best":
            return search.model_copy(update={"objective": "final"})
        return search

    @property
    def worker_seconds(self) -> float:
        """The time of each command that has worked on the run, times its workers."""
        return self._earlier_worker_seconds + (self.elapsed - self._workers_since) * self.workers

    @property
    def has_results(self) -> bool:
        return any(trial.curve for trial in self.trials.values())

    @property
    def has_completed_trial(self) -> bool:
        return bool(self.completed_trials)

    @property
    def completed_scores(self) -> list[float]:
        """The scores of the completed search trials."""
        return [trial.score for trial in self.completed_trials if trial.score is not None]

    @property
    def target_reached(self) -> bool:
        best = next((trial.curve[-1] for trial in self.completed_trials if trial.curve), None)
        if self.target is None or best is None:
            return False
        return self.metric.reaches(best.score, self.target) and best.score_excess <= 0

    @property
    def next_trial_id(self) -> str:
        return f"{len(self.trials):04}"

    def preview(self, event: events.Evaluated) -> Trial:
        """A copy of the trial with this result added, on which a scheduler can decide before it is recorded."""
        trial = self.trials[event.trial]
        copy = replace(trial, curve=list(trial.curve), evaluations=list(trial.evaluations))
        add_result(copy, event, self.tasks, self.scoring(self.is_held_out(trial)))
        return copy

    def apply(self, event: events.Event) -> None:
        """Updates the state with one event. Raises KeyError for an event about a trial that does not exist."""
        if isinstance(event, events.Opened):
            self._settle_worker_seconds()
            self._command_has_workers = False
            self.command_began = self.elapsed
        self.elapsed = event.elapsed
        self.events_applied += 1
        match event:
            case events.Opened():
                self._open(event)
            case events.WorkersFound():
                self._count_workers(event.count)
            case events.ConfigQueued():
                self.queue.append(event)
            case events.Request():
                self._note_request(event)
            case events.TrialCreated():
                self._create(event)
            case events.TrialEvent():
                self._apply_to(self.trials[event.trial], event)
            case events.GaveUp():
                self.to_repeat = event.trials
            case events.Generation():
                self._exploit(event)
            case events.RacePlanned():
                self.race = Race(event)
            case events.LeadersChosen() if self.race is not None:
                self.race.choose([self.trials[trial_id] for trial_id in event.trials], event.cuts_made)
            case events.SearchEnded():
                self.round.search_ended_by = event.reason
            case events.SearchReopened():
                self._begin_round("time")
            case events.FinalistsChosen():
                self.round.finalists = [self.trials[trial_id].id for trial_id in event.trials]
                self.round.confirmations = event.confirmations
            case events.FinalistsRanked():
                self.round.rank(event)
            case events.ConfirmationEnded():
                self.round.choice = event
            case events.TestPlanned():
                self.round.test = event
            case events.WinnerChosen():
                self.winners.append(event)
            case events.Warned():
                if event.message not in self.warnings:
                    self.warnings.append(event.message)
            case events.Exported():
                self.exported = event
            case events.Closed():
                self.halt(event.state, event.error)
            case _:
                raise NotImplementedError(f"the state has no rule for {event.kind}")

    def _count_workers(self, count: int) -> None:
        if self._command_has_workers:
            self._settle_worker_seconds()
            self.most_workers = max(self.most_workers, count)
        else:
            self.most_workers = count
        self.workers = count
        self.knows_workers = True
        self._command_has_workers = True

    def _settle_worker_seconds(self) -> None:
        self._earlier_worker_seconds = self.worker_seconds
        self._workers_since = self.elapsed

    def _apply_to(self, trial: Trial, event: events.TrialEvent) -> None:
        if trial.state == "running" and isinstance(event, events.Ended | events.Died | events.Paused):
            trial.lost_seconds += event.elapsed - trial.busy_since
        trial.busy_since = event.elapsed
        match event:
            case events.Started():
                trial.state = "running"
                trial.started_at = event.elapsed
                if self.seconds_to_start is None:
                    self.seconds_to_start = event.elapsed
            case events.Evaluated():
                add_result(trial, event, self.tasks, self.scoring(self.is_held_out(trial)))
                self._move(trial, event.state)
                trial.stopped_early = trial.ended and trial.index < trial.n_evaluations
                trial.cutoff = event.cutoff
                if self.training_began is None:
                    self.training_began = event.elapsed - trial.seconds
            case events.Saved():
                take_checkpoint(trial, event.checkpoint, event.seconds, event.steps)
            case events.HorizonChanged():
                trial.horizon = event.horizon
                if trial.state == "completed":
                    self._put(replace(trial, state="pending", score=None, ended_at=None, was_completed=True))
            case events.Paused():
                trial.state = "pending"
            case events.Died():
                trial.state = "pending"
                trial.deaths += 1
            case events.Recovered():
                self._put(trial.recovered())
                self.to_repeat = [trial_id for trial_id in self.to_repeat if trial_id != trial.id]
                self.to_retry.discard(trial.id)
            case events.Restarted():
                self._put(trial.afresh(event.is_automatic))
                self.to_retry.discard(trial.id)
            case events.Ended():
                trial.error = event.error
                trial.weights = event.weights or trial.weights
                self._move(trial, event.state)
            case _:
                raise NotImplementedError(f"the state has no rule for {event.kind}")

    def halt(self, status: RunStatus, error: str | None = None) -> None:
        """Sets the run's status. Whatever was training waits for a worker again."""
        self.status = status
        self.error = error
        for trial in self.trials.values():
            if trial.state == "running":
                trial.state = "pending"

    def _open(self, event: events.Opened) -> None:
        self.halt("running")
        if event.versions:
            self.versions.append(event.versions)
        if event.hardware:
            self.hardware.append(event.hardware)
        if event.changed_envs:
            pairs = zip(self.tasks, event.changed_envs, strict=True)
            self.tasks = [replace(task, behaviour=behaviour) for task, behaviour in pairs]
            self.env_was_changed = True
        self.commands.append(event)
        self.trial_limit = event.trials
        self.to_retry |= set(event.retried)
        if event.reopens:
            self._begin_round(event.reopens)
        deadline = math.inf if event.deadline is None else event.deadline
        if deadline != self.deadline:
            self.deadline = deadline
            self.round.began = event.elapsed
            self.round.may_fill_time = not event.is_only_retry

    def _begin_round(self, reason: events.Reopening) -> None:
        if reason == "trials" and self.target_reached:
            self.target = None
        search_ended_by = self.round.search_ended_by if reason == "confirmation" else None
        self.rounds.append(Round(reason, self.elapsed, search_ended_by=search_ended_by))

    def _create(self, event: events.TrialCreated) -> None:
        candidate = self.candidates.register(event.params, event.candidate)
        if event.replays:
            candidate = self.trials[str(event.source)].candidate
        place = {name: getattr(event, name) for name in PLACE_IN_RUN}
        self._put(Trial(event.trial, first_candidate=candidate, **place))
        if event.origin == "added":
            self.added_trials[event.trial] = self.waiting_additions.pop(0)
            if self.race is not None:
                self.race.joined_after[event.trial] = self.race.cuts_made

    def _note_request(self, request: events.Request) -> None:
        self.requests[request.request] = request
        match request:
            case events.ConfigAdded():
                self.waiting_additions.append(request)
            case events.StopRequested():
                self.stop_requests[self.trials[request.trial].id] = request
            case events.FinishRequested():
                self.round.finish = request

    def _exploit(self, event: events.Generation) -> None:
        self.generation = event.index
        for takeover in event.exploits:
            trial = self.trials[takeover.trial]
            values = self.candidates.register(takeover.params, takeover.candidate)
            candidate = self.trials[takeover.donor].candidate.changed_to(values, after=trial.index)
            self._index.note_config(trial, candidate)
            trial.checkpoint = takeover.checkpoint
            trial.exploits.append(Exploit(trial.index, trial.timesteps, takeover.donor, candidate))

    def _put(self, trial: Trial) -> None:
        self.trials[trial.id] = trial
        self._index.put(trial)

    def _move(self, trial: Trial, state: TrialState) -> None:
        trial.state = state
        if trial.ended:
            trial.ended_at = self.elapsed
            self.trials_ended += 1
            self._index.note_end(trial)
        if state in ("completed", "pruned") and trial.curve:
            trial.score = trial.curve[-1].score
