"""Plays an env to learn what could make its scores wrong, and chooses the keys of `env` that prevent that."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import gymnasium as gym

from tunerl.checks.history import SEED, History, may_follow_a_course, play_one_episode_only, watch_history
from tunerl.checks.interference import (
    Neighbour,
    NeighbourFailedError,
    find_disturbance,
    neighbour_in_own_process,
)
from tunerl.checks.long_episodes import find_long_episode
from tunerl.checks.probe import LABEL
from tunerl.checks.replays import Player, Replay, are_alike
from tunerl.checks.reward_source import RewardSource, find_reward_source
from tunerl.checks.running_statistics import (
    refuse_normalizer,
    refuse_statistics_in_env,
    refuse_statistics_in_wrappers,
)
from tunerl.checks.vector_rewards import find_vectors_reward_source
from tunerl.envs.building import EnvBuilder
from tunerl.envs.layers import layers
from tunerl.envs.vector_sources import VectorSource
from tunerl.envs.vectors import FirstOfVector
from tunerl.errors import InputError, RunError, cause_of
from tunerl.processes.supervision import Call, call_env, can_fork, is_supervised, run_supervised
from tunerl.spec.config import TrainConfig
from tunerl.spec.problems import SpecError
from tunerl.training.isolation import Generators
from tunerl.usercode.code_root import CodeRoot

T = TypeVar("T")
IN_TURN = "episodes are evaluated in turn on a new env (sequential)"
_SUBPROC = "each env gets its own process (vec_env: subproc)"


@dataclass(frozen=True)
class Safeguards:
    """The keys of `env` that an env needs in order to be scored rightly, and a line on each for the user."""

    keys: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_reproducible: bool = False
    """Whether a new instance plays the same episodes for the same seeds and actions."""
    episode_cap: int | None = None
    """The value for `eval.max_episode_steps`, if episodes end by themselves but the usual cap would cut them."""
    is_only_noisy: bool = False
    """Whether it ignores its seed, but its episodes are independent of each other."""

    def adding(self, note: str | None, **keys: Any) -> "Safeguards":
        return replace(self, keys=self.keys | keys, notes=self.notes + ([note] if note else []))


@dataclass(frozen=True)
class _Seen:
    """What one instance did."""

    history: History
    reward: RewardSource = field(default_factory=RewardSource)
    agents: int = 1
    long_episode: int | None = None
    is_vector: bool = False
    disturbance: str | None = None
    in_next_instance: Replay | None = None
    """The same episode in a new instance of the same process."""

    @property
    def alone(self) -> Replay | None:
        """How the first episode goes with no other instance open, if it always goes the same way."""
        return self.history.episodes[0] if self.history.repeats else None


@dataclass(frozen=True)
class SafeguardFinder:
    """Finds the safeguards that an env needs, in child processes. Use it within `code.entered()`.

    :param shares_process: Whether a trial would have several instances in one process.
    """

    config: TrainConfig
    code: CodeRoot
    shares_process: bool
    timeout: float | None = None
    say: Callable[[str], None] | None = None

    def find(self) -> Safeguards:
        """Raises SpecError if no keys can make the env's scores right."""
        seen = self._watch()
        if seen is None:
            return Safeguards()
        safeguards = Safeguards(is_reproducible=seen.history.repeats)
        if seen.reward.name != self.config.env.reward_from:
            safeguards = safeguards.adding(seen.reward.note, reward_from=seen.reward.name)
        if seen.agents > 1 and self.config.env.agents == 1:
            note = f"an episode is one game, scored by the mean of its {seen.agents} agents, each of whose steps counts"
            safeguards = safeguards.adding(note, agents=seen.agents)
        if seen.long_episode:
            cap = 2 * seen.long_episode
            note = f"evaluation episodes may last {cap:,} steps (eval.max_episode_steps), twice a random one"
            safeguards = replace(safeguards.adding(note), episode_cap=cap)
        if seen.disturbance:
            safeguards = self._keep_apart(safeguards, seen)
        if not seen.history.repeats:
            safeguards = self._allow_for_history(safeguards, seen)
        elif seen.history.is_rewound_by_seeds:
            safeguards = self._in_turn(safeguards, "a seed puts the env back to its first episode")
        return safeguards

    def refuse_statistics(self) -> None:
        """Raises SpecError if the env has running statistics. For an env that is only trained on, no more matters."""

        def watch() -> _Seen:
            with closing(self._open()[0]) as player:
                history = watch_history(player)
                refuse_statistics_in_wrappers(player, history)
                return _Seen(history)

        if (seen := self._run_supervised(watch)) is not None and not seen.history.repeats:
            self._allow_for_history(Safeguards(), seen)

    def _run_supervised(self, work: Callable[[], T]) -> T | None:
        """The result of the work, or None if the env failed. The check of the API, which follows, says how."""

        def attempt() -> T | None:
            try:
                with Generators(SEED).active():
                    return work()
            except InputError:
                raise
            except Exception:
                return None

        return run_supervised(LABEL, attempt, self.timeout, say=self.say)

    def _open(self, for_training: bool = False) -> tuple[Player, gym.Env]:
        """Opens the env with a tap on each layer from the env proper on. Also returns what the id or factory gave."""
        config = self.config.changed(env={"reward_from": None})
        builder = (EnvBuilder.for_training if for_training else EnvBuilder.for_evaluation)(config, self.code)
        with Generators(SEED).active(), ExitStack() as on_failure:
            env = made = call_env(Call.CONSTRUCTOR, builder.bare)
            on_failure.callback(made.close)
            for wrap in builder.wrappers():
                env = call_env(Call.CONSTRUCTOR, wrap, env)
            refuse_normalizer(env)
            proper = builder.proper(made)
            around = list(takewhile(lambda layer: layer is not proper, layers(env)))
            player = Player(env, [proper, *reversed(around)])
            on_failure.pop_all()
        return player, made

    def _watch(self) -> _Seen | None:
        with tempfile.TemporaryDirectory() as folder:
            # The child makes this file before it opens a second instance, which may crash or hang it.
            return self._watch_noting(Path(folder) / "second")

    def _watch_noting(self, has_second: Path) -> _Seen | None:
        try:
            return self._run_supervised(lambda: self._watch_one(has_second if self.shares_process else None))
        except RunError as error:
            if not has_second.exists():
                raise
            seen = self._run_supervised(lambda: self._watch_one(None))
            cause = str(error).removeprefix(f"{LABEL} failed: ").partition(". ")[0].partition("\n")[0]
            return seen and replace(seen, disturbance=f"with a second instance, {cause.rstrip('.')}")

    def _watch_one(self, has_second: Path | None) -> _Seen:
        player, made = self._open()
        try:
            seen = _Seen(watch_history(player))
            first = made.unwrapped
            given = self.config.env.reward_from
            if isinstance(first, FirstOfVector):
                reward = find_vectors_reward_source(first, given)
                agents = _count_agents(first.source, self.config.env.n_envs_kwarg is not None)
                seen = replace(seen, reward=reward, agents=agents, is_vector=True)
            else:
                reward = (
                    RewardSource(given) if given else find_reward_source(player, made, self.config.metric)
                )
                seen = replace(seen, reward=reward, is_vector=self.config.env.is_vector)
            refuse_statistics_in_wrappers(player, seen.history)
            if self.config.eval.max_episode_steps is None and not seen.history.episodes[0][-1].is_end:
                with suppress(Exception):  # random actions may be illegal
                    seen = replace(seen, long_episode=find_long_episode(player.env))
            if has_second is not None and not self.config.env.single_instance:
                has_second.touch()
                seen = replace(seen, disturbance=self._try_beside(player, seen))
        finally:
            with suppress(Exception):
                player.close()
        is_reopened = self.config.env.single_instance or not seen.history.repeats
        if has_second is not None and is_reopened and not seen.disturbance:
            seen = replace(seen, in_next_instance=self._try_after(seen))
        return seen

    def _try_after(self, seen: _Seen) -> Replay | None:
        """Plays the first episode on a second instance, after the first has been closed."""
        try:
            second, _ = self._open()
        except Exception as error:
            if not self.config.env.single_instance:
                return None
            problem = (
                f"opens the env anew for each evaluation, and a second one in a process raised {cause_of(error)}. "
                "In its place, write `vec_env: subproc`."
            )
            raise SpecError(("env", "single_instance"), problem, True) from None
        with closing(second):
            return second.play(SEED, len(seen.history.episodes[0]) - 1)

    def _try_beside(self, player: Player, seen: _Seen) -> str | None:
        try:
            second, _ = self._open(for_training=True)
        except InputError:
            raise
        except Exception as error:
            return f"opening a second instance raised {cause_of(error)}"
        try:
            return find_disturbance(player, Neighbour(second).move, seen.alone)
        finally:
            with suppress(Exception):
                second.close()

    def _keep_apart(self, safeguards: Safeguards, seen: _Seen) -> Safeguards:
        """Gives each instance a process, or opens just one vector at a time, once that is seen to help."""
        outcome = self._run_supervised(lambda: self._try_in_two_processes(seen))
        if outcome is None and not seen.is_vector:
            return safeguards.adding(f"{_SUBPROC}, as {seen.disturbance}", vec_env="subproc")
        if outcome is None:
            return safeguards.adding(
                f"one env is open at a time (single_instance), as {seen.disturbance}", single_instance=True
            )
        if outcome == "":
            return safeguards  # the fault is not the second instance's, and the check of the API will name it
        raise SpecError(
            ("env",),
            f"{seen.disturbance}. `vec_env: subproc` would not help, as {outcome} in another process too. Under "
            "`env`, write one of these:\n"
            "  index_kwarg: NAME        # that argument gets a number, from which to make a port or a path\n"
            "  single_instance: true    # and, at the top level, resources: {max_concurrent: 1}",
        )

    def _try_in_two_processes(self, seen: _Seen) -> str | None:
        """What goes wrong with instances in two processes. None if nothing does, and "" if one fails even alone."""
        if not (is_supervised() and can_fork()):
            return None
        try:
            with neighbour_in_own_process(lambda: self._open(for_training=True)[0]) as move:
                try:
                    player, _ = self._open()
                except Exception:
                    return "that fails"
                with closing(player):
                    is_disturbed = find_disturbance(player, move, seen.alone)
                    return "that happens" if is_disturbed else None
        except NeighbourFailedError:
            return ""

    def _allow_for_history(self, safeguards: Safeguards, seen: _Seen) -> Safeguards:
        """Deals with an env that played the same seed and actions in different ways."""
        history = seen.history
        first = history.episodes[0]

        def play_afresh() -> list[Replay]:
            with closing(self._open()[0]) as player:
                return play_one_episode_only(player, history)

        afresh = self._run_supervised(play_afresh)
        if afresh is None:
            return safeguards
        safeguards = replace(safeguards, is_reproducible=are_alike(first, afresh[0]))
        if history.holds_resets:
            return safeguards
        if not (safeguards.is_reproducible or may_follow_a_course(history, afresh)):
            return replace(safeguards, is_only_noisy=True)
        if safeguards.is_reproducible and not self.config.env.sequential:
            refuse_statistics_in_env(history, afresh[-1])
        safeguards = self._in_turn(safeguards, "each may depend on those before it")
        next_instance = seen.in_next_instance
        if (
            safeguards.is_reproducible
            and next_instance
            and not are_alike(first, next_instance)
            and not seen.is_vector
        ):
            note = f"{_SUBPROC}, as a new instance goes on where the last left off"
            safeguards = safeguards.adding(note, vec_env="subproc")
        return safeguards

    def _in_turn(self, safeguards: Safeguards, reason: str) -> Safeguards:
        if self.config.env.sequential:
            return safeguards
        return safeguards.adding(f"{IN_TURN}, as {reason}", sequential=True)


def can_play_side_by_side(make_env: Callable[[], gym.Env]) -> bool:
    """Whether a seed fixes an env's episode, with another instance beside it too. It plays in this process."""
    with Generators(SEED).active(), ExitStack() as opened:
        first, second = (opened.enter_context(make_env()) for _ in range(2))
        player = Player(first, [first.unwrapped])
        history = watch_history(player)
        if history.is_rewound_by_seeds or not history.repeats:
            return history.holds_resets
        return find_disturbance(player, Neighbour(Player(second, [])).move, history.episodes[0]) is None


def _count_agents(source: VectorSource, was_asked_for_one: bool) -> int:
    """How many envs of the vector make up one game."""
    if was_asked_for_one:
        return source.size
    # SuperSuit's vectors: games side by side, games in processes, or a single game.
    vector = source.vector.unwrapped
    if games := getattr(vector, "vec_envs", None):
        return int(games[0].num_envs)
    if starts := getattr(vector, "idx_starts", None):
        return int(starts[1])
    return source.size if hasattr(vector, "par_env") else 1
