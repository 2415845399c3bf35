"""The report for an issue or a pull request."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from tests.core.exports.sample_report import (
    BROKEN,
    MARKUP,
    REPORT,
    SAME,
    SLOW_PROGRAM,
    SLOWER,
    report_of,
)
from torchtrend.exports.markdown import render
from torchtrend.model.decisions import Gap
from torchtrend.model.measurements import Failure
from torchtrend.model.programs import ProgramRun

INCOMPLETE = replace(REPORT.decision, gaps=[Gap("unusable_build", MARKUP)], last_good=MARKUP)
MARKED_UP_RUN = ProgramRun(MARKUP, f"module {MARKUP}", 9, loop=MARKUP, unreached=[MARKUP])
MARKED_UP_FAILURE = replace(BROKEN.failure, failure=Failure("error", MARKUP))


def markdown(report):
    return render(report, lambda _: None)


@pytest.mark.parametrize(
    "report",
    [
        REPORT,
        report_of(SLOWER),
        report_of(replace(SAME, changes={}, doubt=MARKUP)),
        replace(REPORT, decision=INCOMPLETE),
        report_of(replace(SLOW_PROGRAM, program=MARKED_UP_RUN)),
        report_of(replace(SAME, program=MARKED_UP_RUN)),
        report_of(replace(BROKEN, program=MARKED_UP_RUN, failure=MARKED_UP_FAILURE)),
    ],
    ids=[
        "every result",
        "the only case",
        "a doubt",
        "other builds",
        "a command",
        "a line",
        "an error",
    ],
)
def test_a_users_text_never_becomes_markup(report):
    page = MarkdownIt("commonmark").enable("table").render(markdown(report))
    assert "&lt;img src=x&gt;" in page and "<img" not in page


def test_the_heading_has_code_spans_only_for_names_that_need_them():
    heading = markdown(report_of(SLOWER)).splitlines()[0]
    assert heading == f"## Not safe: From `{MARKUP}` to 2.9.0, `sinh[{MARKUP}]` is 4.00x slower."


def test_a_slow_program_is_told_once():
    text = markdown(report_of(SLOW_PROGRAM))
    assert f"train.py takes 4.00x longer a step in 2.9.0 than in `{MARKUP}` (100 ms to" in text
    assert "1 slower" not in text and "| **Time of a step** | **100 ms** | **400 ms** |" in text
