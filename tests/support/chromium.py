"""Headless Chromium, with its own background networking turned off."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, expect, sync_playwright

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
DRAWN = "body[aria-busy=false]"
"""Matches once the report has drawn all of its charts."""


def find_chromium() -> str | None:
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def launched_chromium() -> Iterator[Browser]:
    if (program := find_chromium()) is None:
        raise FileNotFoundError("No chromium is on PATH. On Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def drag_to_zoom(page: Page, chart: str) -> list[float]:
    """Zooms into a chart as a reader does, and returns the range of its x axis."""
    page.locator(f"#{chart}").scroll_into_view_if_needed()
    box = page.locator(f"#{chart} .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 150, steps=3)
    page.mouse.up()
    expect(page.locator(f"#{chart} .reset")).to_be_visible()
    return x_range(page, chart)


def x_range(page: Page, chart: str) -> list[float]:
    return page.evaluate("id => document.getElementById(id).layout.xaxis.range", chart)
