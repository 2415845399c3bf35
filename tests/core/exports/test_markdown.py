"""The report for an issue or a pull request."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from tests.core.exports.sample_report import MARKUP, REPORT, SAME, SLOW_PROGRAM, SLOWER, report_of
from torchtrend.exports.markdown import render
from torchtrend.model.decisions import Gap

INCOMPLETE = replace(REPORT.decision, gaps=[Gap("unusable_build", MARKUP)], last_good=MARKUP)


def markdown(report):
    return render(report, lambda _: None)


@pytest.mark.parametrize(
    "report",
    [
        REPORT,
        report_of(SLOWER),
        report_of(replace(SAME, changes={}, doubt=MARKUP)),
        replace(REPORT, decision=INCOMPLETE),
    ],
    ids=["every result", "the only case", "a doubt", "other builds"],
)
def test_a_users_text_never_becomes_markup(report):
    page = MarkdownIt("commonmark").enable("table").render(markdown(report))
    assert "&lt;img src=x&gt;" in page and "<img" not in page


def test_the_heading_has_code_spans_only_for_names_that_need_them():
    heading = markdown(report_of(SLOWER)).splitlines()[0]
    assert heading == f"## Not safe: From `{MARKUP}` to 2.9.0, `sinh[{MARKUP}]` is 4.00x slower."


def test_a_slow_program_is_told_once():
    text = markdown(report_of(SLOW_PROGRAM))
    assert "the program takes 4.00x longer a step (100 ms to 400 ms).\n" in text
    assert ": 1 slower.\n" in text and "| **4.00x slower a step** |" in text
