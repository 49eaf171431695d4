"""How the report copes with a large search: time to build, size, and scrolling in headless Chromium.

    python benchmarks/report_size.py [--trials 1000]

The run is simulated, with nine parameters and up to ten evaluations a trial.
Exits with 1 if a limit is missed.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from chromium import DRAWN, launched_chromium
from synthetic_runs import simulated_search

from tunerl.report.html import write_report
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import read_run

MOST_SECONDS, MOST_MEGABYTES, MOST_FRAME_MILLISECONDS = 10, 15, 50
SCROLL_TO_THE_END = """async () => {
  const frames = [];
  let last = await new Promise(requestAnimationFrame);
  for (let y = 0; y < document.body.scrollHeight - innerHeight; y += 40) {
    scrollTo(0, y);
    const now = await new Promise(requestAnimationFrame);
    frames.push(now - last);
    last = now;
  }
  return frames;
}"""
SORT = """async () => {
  const started = performance.now();
  document.querySelectorAll("#board th")[3].click();
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - started;
}"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as folder:
        simulated_search(Path(folder), trials)
        started = time.perf_counter()
        report = write_report(RunFolder(Path(folder)), read_run(Path(folder)))
        seconds, megabytes = time.perf_counter() - started, report.stat().st_size / 1e6
        with launched_chromium() as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 900})
            started = time.perf_counter()
            page.goto(report.as_uri())
            page.wait_for_selector(DRAWN)
            opening = time.perf_counter() - started
            frames = page.evaluate(SCROLL_TO_THE_END)
            sorting = page.evaluate(SORT)
    slow_frame = quantiles(frames, n=20)[-1]
    print(f"trials     {trials:,}")
    print(f"build      {seconds:.1f} s, from the journal, Optuna's import included (limit {MOST_SECONDS})")
    print(f"size       {megabytes:.1f} MB (limit {MOST_MEGABYTES})")
    print(f"open       {opening:.1f} s until every chart is drawn")
    print(f"scrolling  {median(frames):.0f} ms a frame, with no GPU; 17 is 60 frames a second")
    print(f"           {slow_frame:.0f} ms at the 95th percentile (limit {MOST_FRAME_MILLISECONDS})")
    print(f"sorting    {sorting:.0f} ms")
    return int(seconds > MOST_SECONDS or megabytes > MOST_MEGABYTES or slow_frame > MOST_FRAME_MILLISECONDS)


if __name__ == "__main__":
    sys.exit(main())
