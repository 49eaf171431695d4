"""Real Chromium. A test that uses `page` also fails on a console error or a request to the outside."""

import os
import sys

import pytest
from chromium import find_chromium, launched_chromium
from playwright.sync_api import expect

expect.set_options(timeout=30_000)
# Chromium's own words for a dashboard that has stopped, which the page then explains.
SERVER_IS_GONE = ("ERR_CONNECTION_REFUSED", "ERR_CONNECTION_RESET", "ERR_EMPTY_RESPONSE")


@pytest.fixture(scope="module")
def browser():
    if find_chromium() is None and not os.environ.get("CI"):
        pytest.skip("no chromium is on PATH")
    with launched_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    problems, requests = [], []
    page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert [problem for problem in problems if not problem.endswith(SERVER_IS_GONE)] == []
    assert [url for url in requests if not url.startswith((requests[0], "data:"))] == []
