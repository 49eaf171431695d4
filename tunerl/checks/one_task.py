"""Fixes the evaluation env, so that all trials are scored on one task, whatever env arguments they trained with.

An argument that changes only the rewards is a reward weight, and evaluation takes the baseline's value. One that
changes only the observations is a part of the agent, and evaluation takes the trial's own. For any other, the file
must say.
"""

import copy
import time
from dataclasses import dataclass, field
from typing import Any

import yaml

from tunerl.checks.baseline import baseline_config
from tunerl.checks.varied_arguments import (
    Effect,
    VariedArgument,
    find_varied_arguments,
    measure_effect,
    value_in,
)
from tunerl.space.space import Space, short_name
from tunerl.spec import overlays, tree
from tunerl.spec.config import TrainConfig
from tunerl.spec.env_keys import WRAPPER_KEYS
from tunerl.spec.overlays import AS_TRAINED
from tunerl.spec.problems import ABSENT, KeyPath, SpecError, format_key, show
from tunerl.spec.values import split_component
from tunerl.usercode.code_root import CodeRoot

# An argument that the file has settled is played only to find faults early, and gets less time.
_SECONDS_IF_SETTLED = 4
_SECONDS_IF_OPEN = 20
_MOST_CONFIGS_PER_ARGUMENT = 4
_SCORE_CHANGES = {"rewards", "infos"}
_OBSERVATION_CHANGES = {"observations", "inner observations", "observation size"}
_SIZE_CHANGES = {"observation size", "action size"}
_BASELINES = "the baseline's"


@dataclass
class OneTask:
    """The keys of `env` that fix the evaluation task, with notes and warnings for the user."""

    keys: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    other_views: list[TrainConfig] = field(default_factory=list)
    """Configs whose observations differ from the baseline's."""


def settle_task(spaces: list[Space], code: CodeRoot, is_reproducible: bool) -> OneTask:
    """Decides the value that evaluation takes for each varied argument. Raises SpecError if the file must say.

    :param spaces: One for each algorithm, the baseline's first.
    :param is_reproducible: Whether the env plays alike for the same seeds. If not, no difference says anything.
    """
    _check_evaluation_wrappers(spaces[0])
    baseline = baseline_config(spaces[0].spec)
    arguments = sorted(find_varied_arguments(spaces), key=lambda argument: _is_settled(argument, baseline))
    task = OneTask()
    settings = _Settings(baseline)
    choices: dict[str | None, list[VariedArgument]] = {_BASELINES: [], AS_TRAINED: [], None: []}
    reasons = []
    started = time.monotonic()
    for argument in arguments:
        is_settled = _is_settled(argument, baseline)
        seconds = _SECONDS_IF_SETTLED if is_settled else _SECONDS_IF_OPEN
        effect = measure_effect(argument, code, started + seconds)
        effect.is_known &= is_reproducible
        argument.changes_sizes = bool(effect.changes & _SIZE_CHANGES)
        task.warnings += effect.crashes
        if "observations" in effect.changes:
            others = [
                config
                for config in argument.configs
                if value_in(config, argument.path) != value_in(baseline, argument.path)
            ]
            task.other_views += others[:_MOST_CONFIGS_PER_ARGUMENT]
        choice = _choose(argument, effect)
        if not is_settled:
            choices[choice].append(argument)
            if choice is None:
                reasons.append(_reason(argument, effect))
        elif argument.changes_sizes and not settings.follows_trial(argument):
            if choice != AS_TRAINED or argument.is_wrappers:
                raise _must_follow_trial(argument, effect)
            choices[AS_TRAINED].append(argument)
        else:
            settings.keep(argument)
    for choice in (_BASELINES, AS_TRAINED):
        for argument in choices[choice]:
            settings.put(argument, choice)
    if choices[None]:
        raise _ask_to_decide(choices[None], reasons, settings)
    task.keys = settings.changed_keys()
    task.notes = _describe(choices, baseline)
    return task


def _check_evaluation_wrappers(space: Space) -> None:
    """Refuses `as_trained` for a wrapper that no training has, which would silently get its default."""
    for key, eval_key in WRAPPER_KEYS.items():
        lists = space.possible_values(("env", key))
        trained = [split_component(wrapper)[0] for wrappers in lists for wrapper in wrappers]
        for index, eval_wrapper in enumerate(getattr(space.spec.env, eval_key) or []):
            path, arguments = split_component(eval_wrapper)
            if any(overlays.is_same_wrapper(path, other) for other in trained):
                continue
            for name, value in arguments.items():
                if value == AS_TRAINED:
                    problem = f"`{key}` has no {path}. Write its import path as it is there, or give a value."
                    raise SpecError(("env", eval_key, index, path, name), problem, AS_TRAINED)


def _is_settled(argument: VariedArgument, baseline: TrainConfig) -> bool:
    """Whether the file already says which value of the argument evaluation takes."""
    if argument.is_wrappers:
        return getattr(baseline.env, argument.evaluation_key) is not None
    return overlays.setting_at(baseline.env.eval_kwargs, argument.path[2:]) is not ABSENT


def _choose(argument: VariedArgument, effect: Effect) -> str | None:
    """Whose value evaluation takes, or None if that can't be told."""
    if not effect.is_known:
        return None
    changes = effect.changes - {"training rewards"}
    if changes and changes <= _OBSERVATION_CHANGES:
        # A far goal that random play never reaches shows in the observations alone, too.
        is_telling = effect.rewards_show_state and (effect.shows_goal or "observation size" in changes)
        is_same_task = is_telling or "inner observations" not in changes
        return AS_TRAINED if is_same_task else None
    if not argument.is_wrappers:
        return _BASELINES if effect.changes and changes <= _SCORE_CHANGES else None
    if effect.changes == {"training rewards"}:
        return AS_TRAINED  # scores come from below that wrapper
    # A wrapper that showed no effect may be a time limit that random play never reached.
    return _BASELINES if changes <= _SCORE_CHANGES | {"ends"} else None


class _Settings:
    """`eval_kwargs`, `test_kwargs`, `eval_wrappers` and `eval_vec_wrappers`, as they are being filled in."""

    def __init__(self, baseline: TrainConfig) -> None:
        self._baseline = baseline
        env = baseline.env
        self._keys: dict[str, Any] = copy.deepcopy(
            {
                "eval_kwargs": env.eval_kwargs,
                "test_kwargs": env.test_kwargs,
                "eval_wrappers": env.eval_wrappers,
                "eval_vec_wrappers": env.eval_vec_wrappers,
            }
        )
        self._wrappers = {
            eval_key: [dict([split_component(wrapper)]) for wrapper in copy.deepcopy(getattr(env, key))]
            for key, eval_key in WRAPPER_KEYS.items()
        }

    def follows_trial(self, argument: VariedArgument) -> bool:
        """Whether evaluation and test both get each trial's own value of the argument."""
        if argument.is_wrappers:
            evaluated = [getattr(config.env, f"evaluation_{argument.path[1]}") for config in argument.configs]
            return len(set(map(repr, evaluated))) > 1
        return all(
            tree.get(kwargs, argument.path[2:]) == value_in(config, argument.path)
            for config in argument.configs
            for kwargs in (config.env.evaluation_kwargs, config.env.held_out_kwargs)
        )

    def keep(self, argument: VariedArgument) -> None:
        """Makes a mapping that the file gives replace a searched one whole, so that no trial's keys show through."""
        given = tree.get(self._keys["eval_kwargs"], argument.path[2:])
        if not argument.is_wrappers and isinstance(given, dict) and not _is_in_list(argument.path):
            tree.put(self._keys["eval_kwargs"], argument.path[2:], overlays.replacing(given, argument.values))

    def put(self, argument: VariedArgument, choice: str) -> None:
        """Makes evaluation take the baseline's value of the argument, or each trial's own, as `choice` says."""
        path = argument.path[2:]
        if argument.is_wrappers:
            key = argument.evaluation_key
            if choice == AS_TRAINED and path[2:]:
                tree.put(self._wrappers[key], path, AS_TRAINED)
            elif choice == _BASELINES:
                self._keys[key] = self._wrappers[key]
            return
        value = overlays.replacing(value_in(self._baseline, argument.path), argument.values)
        changes = self._keys["eval_kwargs"]
        # A list is given whole, so it begins as the baseline's.
        for length, part in enumerate(path):
            if isinstance(part, int) and tree.get(changes, path[:length]) is ABSENT:
                baseline_list = tree.get(self._baseline.env.kwargs, path[:length])
                tree.put(changes, path[:length], copy.deepcopy(baseline_list))
        tree.put(changes, path, AS_TRAINED if choice == AS_TRAINED else value)
        is_fixed_for_test = tree.get(self._keys["test_kwargs"], path) is not ABSENT
        if choice == AS_TRAINED and is_fixed_for_test and argument.changes_sizes:
            tree.put(self._keys["test_kwargs"], path, AS_TRAINED)

    def changed_keys(self) -> dict[str, Any]:
        return {key: value for key, value in self._keys.items() if value != getattr(self._baseline.env, key)}

    def line(self, arguments: list[VariedArgument], choice: str) -> str:
        """The YAML that makes this choice for these arguments, which all have one `evaluation_key`."""
        settings = copy.copy(self)
        settings._keys, settings._wrappers = copy.deepcopy((self._keys, self._wrappers))
        for argument in arguments:
            settings.put(argument, choice)
        if arguments[0].is_wrappers:
            key = arguments[0].evaluation_key
            listed = [_short_form(wrapper) for wrapper in settings._wrappers[key]]
            return f"{key}: {_in_one_line(listed)}"
        return f"eval_kwargs: {_in_one_line(settings._keys['eval_kwargs'])}"


def _short_form(wrapper: dict[str, Any]) -> dict[str, Any] | str:
    """A wrapper as a file lists it: `{path: arguments}`, or only the path if it has no arguments."""
    return wrapper if all(wrapper.values()) else next(iter(wrapper))


def _is_in_list(path: KeyPath) -> bool:
    return any(isinstance(part, int) for part in path)


def _in_one_line(value: Any) -> str:
    return yaml.safe_dump(
        value, default_flow_style=True, sort_keys=False, allow_unicode=True, width=2**20
    ).strip()


def _name(argument: VariedArgument) -> str:
    return short_name(format_key(argument.path)).removeprefix("kwargs.")


def _reason(argument: VariedArgument, effect: Effect) -> str:
    changes = effect.changes - {"training rewards"}
    if not effect.is_known:
        finding = "can't be compared by playing, as the env is slow, fails or ignores its seed"
    elif not changes:
        finding = "changes nothing that random play reaches"
    elif changes <= _OBSERVATION_CHANGES:
        finding = (
            "changes the observations, and the rewards are too sparse to show whether the task changes too"
        )
    else:
        finding = "changes how episodes go"
    return f"{_name(argument)} {finding}"


def _ask_to_decide(arguments: list[VariedArgument], reasons: list[str], settings: _Settings) -> SpecError:
    lines = []
    for key in ("eval_kwargs", *WRAPPER_KEYS.values()):
        if group := [argument for argument in arguments if argument.evaluation_key == key]:
            if len(group) > 1:
                lines.append("Under `env`, write one of these, or a mix:")
            else:
                lines.append("Under `env`, write one of these:")
            if not all(argument.changes_sizes for argument in group):
                lines.append(f"  {settings.line(group, _BASELINES)}    # score every trial on this task")
            lines.append(
                f"  {settings.line(group, AS_TRAINED)}    # score each with its own value, as a part of the agent"
            )
    problem = f"differs between trials, and the easiest task must not win: {'; '.join(reasons)}. "
    return SpecError(arguments[0].path, problem + "\n".join(lines))


def _must_follow_trial(argument: VariedArgument, effect: Effect) -> SpecError:
    what = "observations" if "observation size" in effect.changes else "actions"
    place = argument.evaluation_key if argument.is_wrappers else "eval_kwargs and any test_kwargs"
    return SpecError(
        argument.path,
        f"changes the size of the {what}, so a model can't be scored with another value than its own. In {place}, "
        f"write `{argument.path[-1]}: {AS_TRAINED}`, or do not search it.",
    )


def _describe(choices: dict[str | None, list[VariedArgument]], baseline: TrainConfig) -> list[str]:
    notes = []
    if fixed := choices[_BASELINES]:
        values = [(_name(argument), value_in(baseline, argument.path)) for argument in fixed]
        listed = ", ".join(
            f"{name} = {'its default' if value is ABSENT else show(value)}" for name, value in values
        )
        notes.append(f"every trial is scored on the baseline's task, with {listed}")
    if as_trained := [argument for argument in choices[AS_TRAINED] if not argument.is_wrappers]:
        names = ", ".join(map(_name, as_trained))
        notes.append(f"each trial is scored with its own {names}, which only the observations depend on")
    return notes
