"""TensorBoard, in a process of its own that ends when its parent does.

The parent holds the child's standard input open. The system closes it however the parent ends, even by
`kill -9`, and the child takes that as its signal.
"""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tunerl.errors import RunError, missing_extra
from tunerl.report import loopback

_START_SECONDS = 60


@contextmanager
def running_tensorboard(logs: Path) -> Iterator[str]:
    """Runs TensorBoard for the block, and yields its URL. Raises `TunerlError` if it is missing or does not start."""
    # A folder of logs named "tensorboard" looks like a package, but has no origin.
    if (package := find_spec("tensorboard")) is None or package.origin is None:
        raise missing_extra("TensorBoard", "dashboard")
    command = [sys.executable, "-m", __name__, str(logs)]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
        ) as process,
    ):
        patience = threading.Timer(_START_SECONDS, process.kill)
        try:
            patience.start()
            address = next((line for line in process.stdout or () if line.startswith(b"http://")), None)
            patience.cancel()
            if address is None:
                errors.seek(0)
                lines = errors.read().decode(errors="replace").strip().splitlines()
                raise RunError(f"TensorBoard did not start: {lines[-1] if lines else 'it gave no answer'}")
            yield address.decode().strip()
        finally:
            patience.cancel()
            process.kill()


def _local_server(application: Any, flags: Any) -> Any:
    from tensorboard.program import create_port_scanning_werkzeug_server

    def guarded(environ: dict[str, Any], start_response: Any) -> Any:
        if loopback.is_local(environ.get("HTTP_HOST")):
            return application(environ, start_response)
        start_response("403 Forbidden", [("Content-Type", "text/plain")])
        return [loopback.REFUSAL.encode()]

    return create_port_scanning_werkzeug_server(guarded, flags)


def _serve(logs: str) -> None:
    def follow_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=follow_parent).start()
    from tensorboard.program import TensorBoard

    board = TensorBoard(server_class=_local_server)
    # The fast loader is one more process, with a port of its own. A resumed trial has several event files.
    board.configure(
        ["tensorboard", "--load_fast=false", "--reload_multifile=true"], logdir=logs, host=loopback.ADDRESS
    )
    print(board.launch(), flush=True)


if __name__ == "__main__":
    try:
        _serve(sys.argv[1])
    except BaseException as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
