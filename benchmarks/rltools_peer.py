"""RLtools, a C++ library, as a peer for throughput.py.

Install it with `pip install rltools`. It needs g++ and OpenBLAS (Debian's libopenblas-dev), and compiles each row once.
"""

import contextlib
import ctypes
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium

_MOST_STEPS = 1_000_000


def _with_unit_actions(env_id: str) -> gymnasium.Env:
    """RLtools takes only actions from -1 to 1. A wrapper that rescaled them would slow just this side."""
    env = gymnasium.make(env_id)
    env.unwrapped.action_space = gymnasium.spaces.Box(-1, 1, env.action_space.shape)
    return env


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Its compiler's messages and its own progress would land among the table's rows."""
    kept = os.dup(1)
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(kept, 1)
            os.close(kept)


def timer(row: Any, seconds: float) -> Callable[[], float]:
    """As throughput.timer, for the row's algorithm, networks and batches in RLtools."""
    os.environ["RL_TOOLS_DISABLE_MKL"] = "1"
    import rltools

    given, width = row.kwargs, row.kwargs["policy_kwargs"]["net_arch"][0]
    settings = {"ACTOR_HIDDEN_DIM": width, "CRITIC_HIDDEN_DIM": width, "N_ENVIRONMENTS": row.n_envs}
    if row.algorithm == "PPO":
        settings |= {
            "ON_POLICY_RUNNER_STEPS_PER_ENV": given["n_steps"],
            "BATCH_SIZE": given["batch_size"],
            "N_EPOCHS": given["n_epochs"],
            "TOTAL_STEP_LIMIT": 10 * _MOST_STEPS,
        }
    else:
        batches = dict.fromkeys(("ACTOR_BATCH_SIZE", "CRITIC_BATCH_SIZE"), given["batch_size"])
        settings |= batches | {"STEP_LIMIT": _MOST_STEPS}
    with _quiet():
        module = getattr(rltools, row.algorithm)(
            lambda: _with_unit_actions(row.env),
            interface_name=re.sub(r"\W+", "_", row.name),
            EPISODE_STEP_LIMIT=gymnasium.spec(row.env).max_episode_steps,
            enable_evaluation=False,
            **settings,
        )
    state, steps_per_call = module.State(0), row.n_envs * given.get("n_steps", 1)

    @_quiet()
    def rate(steps: int) -> float:
        calls, start = -(-steps // steps_per_call), time.process_time()
        for _ in range(calls):
            if state.step():
                raise SystemExit("RLtools reached its limit of steps. Use fewer --seconds.")
        return calls * steps_per_call / (time.process_time() - start)

    rate(300)  # Past its warm-up.
    steps = max(int(rate(40) * seconds), 1)
    return lambda: rate(steps)
