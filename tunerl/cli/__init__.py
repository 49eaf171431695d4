"""The command line: it parses, calls the public API, and prints."""

import gc
import logging
import signal
import sys

from tunerl.errors import InputError, TunerlError

_FAILED, _BAD_INPUT, _INTERRUPTED = 1, 2, 130


def main() -> None:
    # A shell starts a background job with Ctrl-C ignored, and `kill -INT` should still stop it in good order.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    # At its usual pace the collector takes a fifth of the time that importing torch and Ray does.
    gc.set_threshold(200_000)
    try:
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
