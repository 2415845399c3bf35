"""The report as one page."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from axe_playwright_python.sync_playwright import Axe

from torchtrend.exports.axes import RatioAxis
from torchtrend.exports.html import render
from torchtrend.model.causes import Attempt, Minimal, NativeChange, OpCall, OpChange, Remedy
from torchtrend.model.comparisons import Comparison, PhaseChange
from torchtrend.model.decisions import Decision
from torchtrend.model.findings import Finding
from torchtrend.model.report import BuildReport, Report

ODD = "<img src=x>"
SAME = Comparison("steady", "w", ODD, "2.9.0", "same", 1.0, 0.98, 1.02, None, 6, None, None, 1, 1)
SLOWER = replace(
    SAME,
    case=f"sinh[{ODD}]",
    verdict="slower",
    ratio=4.0,
    low=3.8,
    high=4.2,
    candidate_seconds=4,
    cause=f"aten::sinh accounts for it, {ODD}.",
    phases=[PhaseChange("forward", 1, 4)],
    ops=[OpChange("aten::sinh", 1, 4, source="model.py:41", share=1.0)],
    native=[NativeChange("expm1f", "libm.so.6", 0, 2)],
    minimal=Minimal(OpCall("aten::sinh", "", ["x = torch.ones(8)"], "x.sinh()"), 4.0, 1, 4),
    remedies=[Remedy("Write it with exp", 1.02, "differ", 1.0, 1.04)],
    tried=[Attempt("Use float64", "no_gain")],
)
HIDDEN = replace(SAME, case="mixed", hidden_loss="A gain hides a loss.", ops=SLOWER.ops)
BROKEN = Comparison("broken", "w", ODD, "2.9.0", "error", error=f"Oh\n{ODD}", newly_fails=True)
NOISY = replace(SAME, case="noisy", verdict="unsure", low=None, high=None, reason="Too few rounds.")
REPORT = Report(
    id=1,
    state="finished",
    device="cpu",
    testbed=None,
    builds=[BuildReport(ODD), BuildReport("2.9.0")],
    workloads=[],
    pool=None,
    threshold=0.05,
    confirms=None,
    watch=None,
    progress=None,
    error=None,
    created_at=datetime(2026, 1, 1, tzinfo=UTC),
    finished_at=None,
    decision=Decision("not_safe", f"Not safe: From {ODD} to 2.9.0, 1 case is slower."),
    cases=5,
    notes=[ODD],
    summaries=[],
    comparisons=[SLOWER, BROKEN, HIDDEN, NOISY, SAME],
    differences=[],
    findings=[Finding("cliff", "steady", "2.9.0", ODD)],
    measurements=[],
)


def test_every_kind_of_cause_is_there_and_names_stay_text():
    text = render(REPORT)
    causes = ["at model.py:41", "expm1f", "Write it with exp", "the results DIFFER", "Use float64"]
    for words in [*causes, "x.sinh()", "A gain hides a loss.", "Too few rounds.", "newly fails"]:
        assert words in text
    assert "<img" not in text and "<script" not in text


@pytest.mark.parametrize(
    ("state", "said"),
    [("cancelled", "was cancelled"), ("failed", "No disk"), ("running", "has not ended")],
)
def test_a_run_without_results_says_so(state, said):
    text = render(replace(REPORT, state=state, error="No disk", comparisons=[]))
    assert said in text and "No case was measured" in text


def test_a_large_run_folds_away_all_but_its_regressions():
    many = [replace(SAME, case=f"case{number}") for number in range(2100)]
    shown, _, folded = render(replace(REPORT, comparisons=[SLOWER, *many])).partition("<details>")
    assert "sinh[" in shown and "case0" not in shown
    assert "2,100 cases: same" in folded and "100 more are left out" in folded


def test_the_axis_is_logarithmic_and_a_hopeless_interval_does_not_stretch_it():
    axis = RatioAxis.around([0.5, 2], [1e-20, 1e20], 0.05)
    assert axis.place(1) == 50 and axis.place(2) - 50 == pytest.approx(50 - axis.place(0.5))
    assert axis.place(2) > 70 and axis.span(None, 1e20) == (0, 100)


def test_it_opens_from_a_file_with_no_request_and_draws_to_scale(page, tmp_path):
    (file := tmp_path / "report.html").write_text(render(REPORT), encoding="utf-8")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(file.as_uri())
    assert asked == [file.as_uri()]
    assert page.locator("h1").inner_text() == REPORT.decision.sentence
    before, after = (bar.bounding_box()["width"] for bar in page.locator(".bar").all()[:2])
    assert after == pytest.approx(4 * before, rel=0.01)
    results = Axe().run(page)
    assert results.violations_count == 0, results.generate_report()
