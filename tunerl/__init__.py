"""Hyperparameter search for Stable-Baselines3 on Ray Tune. The names below are the whole public interface."""

import importlib
from typing import TYPE_CHECKING, Any

from tunerl.errors import InputError, RunError, TunerlError

if TYPE_CHECKING:
    from tunerl.api.checking import check
    from tunerl.api.comparing import compare
    from tunerl.api.exports import evaluate, load
    from tunerl.api.own_tuner import param_space, trainable
    from tunerl.api.resuming import resume
    from tunerl.api.run import Run, open_run
    from tunerl.api.searching import search
    from tunerl.api.train import train
    from tunerl.envs.vectors import as_vec_env
    from tunerl.export.agent import Agent
    from tunerl.integrations.eval_callback import TuneEvalCallback
    from tunerl.training.context import current_trial

__all__ = [
    "Agent",
    "InputError",
    "Run",
    "RunError",
    "TuneEvalCallback",
    "TunerlError",
    "as_vec_env",
    "check",
    "compare",
    "current_trial",
    "evaluate",
    "load",
    "open_run",
    "param_space",
    "resume",
    "search",
    "train",
    "trainable",
]

# Imported on first use, as torch and Ray take seconds.
_MODULES = {
    "Agent": "export.agent",
    "Run": "api.run",
    "TuneEvalCallback": "integrations.eval_callback",
    "as_vec_env": "envs.vectors",
    "check": "api.checking",
    "compare": "api.comparing",
    "current_trial": "training.context",
    "evaluate": "api.exports",
    "load": "api.exports",
    "open_run": "api.run",
    "param_space": "api.own_tuner",
    "resume": "api.resuming",
    "search": "api.searching",
    "train": "api.train",
    "trainable": "api.own_tuner",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tunerl' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tunerl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
