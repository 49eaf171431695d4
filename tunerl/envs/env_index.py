"""Numbers that no two live envs on a machine share."""

import socket
from contextlib import ExitStack
from typing import Any

import gymnasium as gym

from tunerl.errors import RunError

# A bound port is a lock that holds across users and runs, ends with its process, and leaves no file.
_PORTS = range(28_000, 32_000)


def claim_index() -> tuple[int, socket.socket]:
    """The lowest free number. It stays taken until the socket is closed."""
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
    def __init__(self, env: gym.Env, claim: ExitStack) -> None:
        super().__init__(env)
        self._claim = claim

    def close(self) -> None:
        with self._claim:
            super().close()
