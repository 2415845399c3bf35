"""The report as one page."""

from dataclasses import replace

import pytest
from axe_playwright_python.sync_playwright import Axe

from tests.core.exports.sample_report import REPORT, SAME, SLOW_PROGRAM, SLOWER, report_of
from torchtrend import formatting
from torchtrend.exports.axes import RatioAxis
from torchtrend.exports.html import render


def test_every_kind_of_cause_is_there_and_names_stay_text():
    text = render(REPORT)
    causes = ["at model.py:41", "expm1f", "Write it with exp", "the results DIFFER", "Use float64"]
    for words in [*causes, "x.sinh()", "A gain hides a loss.", "ended after 1 of", "newly fails"]:
        assert words in text
    assert "<img" not in text and "<script" not in text


def test_the_only_cases_name_stays_text_in_the_heading():
    text = render(report_of(SLOWER))
    assert "sinh[&lt;img src=x&gt;] is 4.00x slower.</h1>" in text and "<img" not in text


@pytest.mark.thorough
def test_a_slow_program_is_told_once():
    text = render(report_of(SLOW_PROGRAM))
    assert "1 slower" not in text and ">4.00x slower a step<" in text
    assert "worse in another metric" not in text


@pytest.mark.parametrize(
    ("state", "message"),
    [("cancelled", "was cancelled"), ("failed", "No disk"), ("running", "has not ended")],
)
def test_a_run_without_results_says_so(state, message):
    text = render(replace(REPORT, state=state, error="No disk", comparisons=[]))
    assert message in text and "No case was measured" in text


def test_a_large_run_folds_away_all_but_its_regressions():
    many = [replace(SAME, case=f"case{number}") for number in range(2100)]
    shown, _, folded = render(replace(REPORT, comparisons=[SLOWER, *many])).partition("<details>")
    assert "sinh[" in shown and "case0" not in shown
    assert "2,100 cases: same" in folded and "100 more are left out" in folded


def test_the_axis_is_logarithmic_and_a_hopeless_interval_does_not_stretch_it():
    axis = RatioAxis.around([0.5, 2], [1e-20, 1e20], 0.05)
    assert axis.position(1) == 50 and axis.position(2) - 50 == pytest.approx(
        50 - axis.position(0.5)
    )
    assert axis.position(2) > 70 and axis.span(None, 1e20) == (0, 100)


def test_it_opens_from_a_file_with_no_request_and_draws_to_scale(page, tmp_path):
    (file := tmp_path / "report.html").write_text(render(REPORT), encoding="utf-8")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(file.as_uri())
    assert requested == [file.as_uri()]
    assert page.locator("h1").inner_text() == formatting.decision(REPORT.decision)
    before, after = (bar.bounding_box()["width"] for bar in page.locator(".bar").all()[:2])
    assert after == pytest.approx(4 * before, rel=0.01)
    results = Axe().run(page)
    assert results.violations_count == 0, results.generate_report()
