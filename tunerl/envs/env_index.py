"""Gives each open env an index that is unique on this machine, for `env.index_kwarg`."""

import socket
from contextlib import ExitStack
from typing import Any

import gymnasium as gym

from tunerl.errors import RunError

# A bound port is a lock that holds across users and runs, ends with its process, and leaves no file.
_PORTS = range(28_000, 32_000)


def claim_index() -> tuple[int, socket.socket]:
    """Claims the lowest free index. Returns it with a socket, which holds the claim until it is closed."""
    claim = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    for index, port in enumerate(_PORTS):
        try:
            claim.bind(("127.0.0.1", port))
        except OSError:
            continue
        return index, claim
    claim.close()
    raise RunError(f"env.index_kwarg: all {len(_PORTS)} numbers are taken. Run fewer envs at a time.")


class HoldsIndex(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that releases the env's index when the env is closed."""

    def __init__(self, env: gym.Env, claim: ExitStack) -> None:
        super().__init__(env)
        self._claim = claim

    def close(self) -> None:
        with self._claim:
            super().close()
