"""The command line: it parses, calls the public API, and prints."""

import gc
import io
import logging
import os
import signal
import sys
from typing import Any

from tunerl.caller import speak_to_command_line
from tunerl.errors import InputError, TunerlError, refuse_windows
from tunerl.secrecy.masking import mask

_FAILED = 1
_BAD_INPUT = 2
_INTERRUPTED = 130


class _LosableOutput(io.FileIO):
    """A terminal that has been closed, or a log disk that is full, must not end a search."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


class _MaskedText(io.TextIOWrapper):
    """Masks secrets in whatever Python prints: a callback's lines, Ray's with `--verbose`, or a traceback."""

    def write(self, text: str) -> int:
        super().write(mask(text))
        return len(text)


def _secure_streams() -> None:
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # closed, so the next file to be opened would take its place
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r"))
    raw = _LosableOutput(2, "w", closefd=False)
    sys.stderr = _MaskedText(raw, sys.stderr.encoding, "backslashreplace", write_through=True)


def main() -> None:
    _secure_streams()
    speak_to_command_line()
    # A shell starts a background job with Ctrl-C ignored, and `kill -INT` should still stop it in good order.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    # At its usual pace the collector takes a fifth of the time that importing torch and Ray does.
    gc.set_threshold(200_000)
    try:
        refuse_windows()
        from tunerl.cli.commands import app

        app(prog_name="tunerl")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except (TunerlError, OSError) as error:
        from tunerl.report.terminal_board import printable

        logging.getLogger(__name__).debug("the error came from here", exc_info=True)
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(_BAD_INPUT if isinstance(error, InputError) else _FAILED)
    finally:
        gc.freeze()  # spares the interpreter a last walk through all of torch as it exits
