"""The report as one HTML file."""

from html import escape
from pathlib import Path

from tunerl.report.wording import verdict_sentences
from tunerl.runs.folder import RunFolder, write_atomically
from tunerl.runs.ranking import best
from tunerl.runs.state import RunState


def write_report(folder: RunFolder, state: RunState) -> Path:
    findings = "".join(f"<p>{escape(sentence)}</p>" for sentence in verdict_sentences(state, best(state)))
    head = f'<!doctype html><meta charset="utf-8"><title>{escape(state.spec.name)}</title>'
    write_atomically(folder.report, head + findings)
    return folder.report
