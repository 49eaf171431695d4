"""Serves the report of a live or ended run, or an index of runs, on loopback.

No request names a file: every answer is made from a journal.
"""

import errno
import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from tunerl.errors import InputError, TunerlError
from tunerl.report import loopback
from tunerl.report.html import index_page, page_content, report_page
from tunerl.report.live_runs import Views, is_run, overview, runs_in
from tunerl.report.tensorboard_process import running_tensorboard

DEFAULT_PORT = 8650
_PORTS_TO_TRY = 100


@dataclass(frozen=True)
class Addresses:
    page: str
    tensorboard: str | None
    notes: list[str]
    """What the user should be told, such as why there is no TensorBoard."""


@contextmanager
def serving(path: Path, port: int | None = None) -> Iterator[Addresses]:
    """Serves from a background thread. `path` is a run, a folder of runs, or a run that is yet to begin."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Name a run's folder, or a folder of runs.")
    site = _Site(path.resolve())
    with ExitStack() as stack:
        server = stack.enter_context(_listen(site, port))
        notes = []
        try:
            site.tensorboard = stack.enter_context(running_tensorboard(site.root))
        except TunerlError as error:
            notes.append(str(error))
        threading.Thread(target=server.serve_forever, args=(0.1,), name="dashboard", daemon=True).start()
        stack.callback(server.shutdown)
        yield Addresses(f"http://{loopback.ADDRESS}:{server.server_address[1]}/", site.tensorboard, notes)


class _Answer(NamedTuple):
    status: HTTPStatus
    body: str = ""
    kind: str = "text/plain"


_NOT_FOUND = _Answer(HTTPStatus.NOT_FOUND, "There is no such page.")


class _Site:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.tensorboard: str | None = None
        self._pages, self._overviews = Views(page_content), Views(overview)

    def answer(self, target: str) -> _Answer:
        route, _, query = target.partition("?")
        alone = is_run(self.root)
        match route.split("/")[1:]:
            case [page] if alone:
                return self._report(self.root, page, query)
            case [""]:
                return self._index()
            case ["runs", name, page] if not alone:
                run = runs_in(self.root).get(unquote(name, errors="surrogateescape"))
                return self._report(run, page, query) if run else _NOT_FOUND
        return _NOT_FOUND

    def _report(self, run: Path, page: str, query: str) -> _Answer:
        if page not in ("", "update"):
            return _NOT_FOUND
        view = self._pages.of(run)
        if page == "":
            live = {"version": view.version, "index": run != self.root, "tensorboard": self.tensorboard}
            return _Answer(HTTPStatus.OK, report_page(view.content, live), "text/html")
        if query == f"after={view.version}":
            return _Answer(HTTPStatus.NO_CONTENT)
        return _Answer(
            HTTPStatus.OK, json.dumps(view.content | {"version": view.version}), "application/json"
        )

    def _index(self) -> _Answer:
        runs = []
        for name, path in runs_in(self.root).items():
            run: dict[str, Any] = {"name": name, "link": f"runs/{quote(os.fsencode(name))}/", "problem": None}
            try:
                runs.append(run | self._overviews.of(path).content)
            except (TunerlError, OSError) as error:
                runs.append(run | {"problem": str(error), "created": ""})
        runs.sort(key=lambda run: (run["created"], run["name"]), reverse=True)
        return _Answer(HTTPStatus.OK, index_page(self.root.name, runs, self.tensorboard), "text/html")


class _Server(ThreadingTCPServer):
    daemon_threads = True
    # On Windows this option would let two servers share a port.
    allow_reuse_address = os.name != "nt"

    def __init__(self, site: _Site, port: int) -> None:
        super().__init__((loopback.ADDRESS, port), _Handler)
        self.site = site

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that hangs up is no error."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        if not loopback.is_local(self.headers.get("Host")):
            return self._send(_Answer(HTTPStatus.FORBIDDEN, loopback.REFUSAL))
        try:
            answer = self.server.site.answer(self.path)
        except (TunerlError, OSError) as error:
            answer = _Answer(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        return self._send(answer)

    def _send(self, answer: _Answer) -> None:
        body = answer.body.encode("utf-8", "replace")
        self.send_response(answer.status)
        self.send_header("Content-Type", f"{answer.kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal belongs to the search."""


def _listen(site: _Site, port: int | None) -> _Server:
    if port is not None and not 0 <= port <= 65535:
        raise InputError(f"--port {port}: not a port. Give a number from 1 to 65535.")
    # Port 0 has the system choose.
    for candidate in [*range(DEFAULT_PORT, DEFAULT_PORT + _PORTS_TO_TRY), 0] if port is None else [port]:
        try:
            return _Server(site, candidate)
        except OSError as error:
            problem = "is in use" if error.errno == errno.EADDRINUSE else f"can't be used: {error.strerror}"
    raise InputError(f"Port {candidate} {problem}. Choose another --port, or leave it out to get a free one.")
