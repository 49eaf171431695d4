"""Refuses a spec that would put a secret into a run, or whose `from_env` can't work."""

import re
from typing import Any

from tunerl.errors import InputError
from tunerl.secrecy import literals
from tunerl.secrecy.literals import FROM_ENV, NOT_SECRET, WrittenSecret
from tunerl.spec.problems import KeyPath, Origin, SpecError, format_key
from tunerl.spec.references import require_variables
from tunerl.usercode import pickled_modules

# The keys below which a reference may stand, by their dotted paths. Code of the user's or a tracker gets those values.
_TAKES_REFERENCES = re.compile(
    r"(per_algo\.[^ ]+?\.)?("
    r"((baseline|search\.try_first(\.\d+)?)\.)?(env\.(\d+\.)?)?((eval_|test_)?kwargs|\w*wrappers\.\d+)"
    r"|callbacks\.\d+|search\.(searcher|scheduler|stopper)|log\.(tune_callbacks\.\d+|wandb|mlflow)"
    r")\..+|search\.warm_start\.(\d+\.)?optuna|log\.mirror",
    re.DOTALL,
)
_WRITTEN_CONFIG = re.compile(r"(baseline|search\.try_first)\.")
_SAVED_WITH_THE_MODEL = "SB3 saves the hyperparameters in model.zip. Let your class read it from os.environ."


def check_references(data: dict[str, Any]) -> None:
    """Raises SpecError for a `from_env` that is miswritten, or stands where it would not be read."""
    for path, node in literals.mappings_with(FROM_ENV, data):
        # Where that is not the only key, or holds no text, it is an argument of the env's own.
        if not literals.is_reference(node):
            if node.keys() <= {FROM_ENV, "default"} and not isinstance(node[FROM_ENV], bool):
                raise SpecError(
                    path, "write {from_env: NAME}, with the name of one variable and nothing else."
                )
            continue
        # The name is not shown, as it may be the secret itself, which a shell has put in place of $NAME.
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", node[FROM_ENV]):
            raise SpecError(
                path, "from_env takes the name of a variable, without $, as in {from_env: API_KEY}."
            )
        if not _takes_reference(path):
            problem = (
                "from_env can't stand here. It gives one argument of the env, a wrapper, a callback, a searcher, "
                "a scheduler, a stopper or a tracker, the storage of an Optuna study, or log.mirror."
            )
            if _is_hyperparameter(path):
                problem += f" {_SAVED_WITH_THE_MODEL}"
            raise SpecError(path, problem)


def check_secrets(data: dict[str, Any], origin: Origin) -> None:
    """Raises InputError if the spec of a new run writes a secret out, or refers to a variable that is not set."""
    refusals = [origin.describe(_refusal(written)) for written in literals.written_secrets(data)]
    if refusals:
        raise InputError("\n".join(refusals))
    refuse_pickled_secrets(data)
    with origin.locating():
        require_variables(data)


def refuse_pickled_secrets(data: dict[str, Any]) -> None:
    """Raises InputError if a Python object that the spec carries holds a secret, as it is pickled into the run."""
    text = repr(data)
    cleared = literals.cleared_names(data)
    for module, (label, names) in pickled_modules.SECRET_NAMES.items():
        if module in text and (suspects := sorted(names - cleared)):
            raise InputError(
                f"The object `{label}` holds `{suspects[0]}`, which looks like a secret, and would be pickled "
                "into the run. Pass it as an argument in the spec, written {'from_env': 'NAME'}, or read os.environ "
                f"where it is used. If it is no secret, add '{NOT_SECRET}': {suspects}."
            )


def _refusal(written: WrittenSecret) -> SpecError:
    is_whole = written.secrets[0] == str(written.value)
    finding = "looks like a secret" if is_whole else "has a password or a token in it"
    fix = "Remove the secret."
    if _is_hyperparameter(written.path):
        fix = _SAVED_WITH_THE_MODEL
    elif _takes_reference(written.path):
        variable = written.variable
        fix = f"Write `{{{FROM_ENV}: {variable}}}` in place of the value, and set the variable {variable} to it."
    alternative = f"If it is no secret, add the line `{NOT_SECRET}: [{written.name}]`."
    return SpecError(written.path, f"{finding}, and would be stored in the run. {fix} {alternative}")


def _takes_reference(path: KeyPath) -> bool:
    name = format_key(path)
    if _is_hyperparameter(path):
        return False
    # The baseline may name a searched argument by its last part alone.
    return bool(_TAKES_REFERENCES.fullmatch(name) or _WRITTEN_CONFIG.match(name))


def _is_hyperparameter(path: KeyPath) -> bool:
    return not {"hyperparams", "policy_kwargs"}.isdisjoint(_keys_above_env(path))


def _keys_above_env(path: KeyPath) -> list[str]:
    """The keys of a path, up to where the arguments of the env begin."""
    keys = format_key(path).split(".")
    return keys[: keys.index("env")] if "env" in keys else keys
