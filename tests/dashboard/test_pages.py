"""Pages as the server draws them, with no browser."""

import html

import plotly.graph_objects as go
import pytest

from tests.support.history import NASTY
from tests.support.pages import Shown
from torchtrend.dashboard import actions, drawing, routing
from torchtrend.dashboard.figures import comparisons, readings
from torchtrend.dashboard.forms import ButtonPress
from torchtrend.dashboard.parts import badges
from torchtrend.dashboard.visit import Visit
from torchtrend.history import linking
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import CaseFailure, Comparison
from torchtrend.model.measurements import Failure
from torchtrend.model.programs import ProgramRun
from torchtrend.model.results import ResultCheck
from torchtrend.server.tasks import retention


def comparison_with(*changes, **facts):
    names = {"case": "sort", "workload": "sort", "baseline": "2.8", "candidate": "2.9"}
    by_metric = {change.metric: change for change in changes}
    return Comparison(**names, threshold=0.05, changes=by_metric, **facts)


@pytest.mark.slow
def test_every_link_leads_to_a_page_with_sound_figures_or_to_the_api(history):
    seen, waiting = set(), {f"/{section}" for section in routing.PAGES}
    while waiting:
        seen.add(href := waiting.pop())
        if href.startswith("/api/"):
            assert history.client.get(f"http://127.0.0.1{href}").is_success, href
            continue
        shown = Shown(history, href)
        assert "advice" not in repr(shown.panels) and len(shown.panels) <= drawing.SLOTS, href
        for figure in shown.figures if "show=" not in href else ():
            drawn = go.Figure(figure, layout_template="none").to_json(pretty=False)
            assert not any(
                tag in drawn for tag in (r"\u003cimg", r"\u003ci\u003e", r"\u003cb\u003e")
            )
        waiting |= shown.links - seen
    assert len(seen) > 60


def test_a_case_has_its_variants_phases_sweep_and_findings(history):
    shown = Shown(history, "/trend", case="step.slow[n=2]")
    _, variants, phases, sweep, *_ = shown.figures
    assert [line["name"] for line in variants["data"]] == ["quick", "slow"]
    assert [html.unescape(bar["name"]) for bar in phases["data"]] == ["<i>forward</i>", "backward"]
    assert [label["text"] for label in sweep["layout"]["annotations"]] == ["cliff"]
    assert "times as long as step.slow[n=1]" in shown.text


def test_host_and_device_times_share_an_axis_with_a_fitting_unit():
    drawn = readings.lines(["2.9", "2.10"], {"host": [2e-5, None], "device": [4e-5, 6e-5]})
    assert drawn["layout"]["yaxis"]["ticksuffix"] == " µs"
    assert drawn["data"][0]["y"] == [pytest.approx(20), None]


@pytest.mark.parametrize(("high", "height"), [(6, 12), (15, 20)])
def test_a_verdict_stays_in_its_chart_however_wide_its_interval(high, height):
    low = 25 / high
    time = Change("time", 0.002, 0.01, "worse", (low - 1) * 0.002, (high - 1) * 0.002, 1e-4, 6)
    layout = comparisons.case_times(["2.8", "2.9"], [comparison_with(time)])["layout"]
    (label,) = layout["annotations"]
    assert (label["text"], label["y"]) == ("5.00x slower", pytest.approx(height))
    assert label["y"] < layout["yaxis"]["autorangeoptions"]["clipmax"]


def change_of(metric, baseline, candidate, verdict="worse"):
    added = candidate - baseline
    return Change(metric, baseline, candidate, verdict, 0.9 * added, 1.1 * added, 0.05, 6)


@pytest.mark.parametrize(
    ("changes", "facts", "expected"),
    [
        ([change_of("time", 1, 1, "same")], {}, ["= same"]),
        ([change_of("time", 1, 2, "unsure")], {}, ["▲ at least 1.90x slower"]),
        (
            [change_of("time", 1, 1, "same")],
            {"results": ResultCheck("changed")},
            ["≠ other results", "= same"],
        ),
        (
            [change_of("memory_growth", 0, 9000), change_of("time", 1, 2)],
            {},
            ["■ leaks", "▲ 2.00x slower"],
        ),
        (
            [change_of("time", 2, 1, "better"), change_of("peak_memory", 1e6, 1e8)],
            {},
            ["■ needs more memory", "▼ 2.00x faster"],
        ),
        (
            [change_of("time", 20, 30), change_of("step", 1, 2)],
            {"program": ProgramRun("python train.py", "optimizer", steps=10)},
            ["▲ 2.00x slower a step"],
        ),
        (
            [],
            {"failure": CaseFailure(Failure("error", "no kernel"), ["2.9"], works_in="2.8")},
            ["✕ newly fails"],
        ),
    ],
)
def test_each_harm_gets_one_badge(changes, facts, expected):
    row = badges.verdicts(comparison_with(*changes, **facts))
    assert [badge.children for badge in row.children] == expected


def test_a_trend_marks_its_regression_and_fix_and_says_why_it_has_a_gap(history):
    labels = Shown(history, "/trend", case="mended").figures[0]["layout"]["annotations"]
    assert [(one["x"], one["text"]) for one in labels] == [(1, "regressed"), (2, "fixed")]
    assert (
        "No time in 2.9.0: error: RuntimeError: <b>no kernel"
        in Shown(history, "/trend", case="fragile").text
    )


@pytest.mark.parametrize(
    ("query", "best"), [("", "2.9.1"), ("mended", "2.10.0"), ("sorting, fragile", "2.9.1")]
)
def test_the_best_version_depends_on_the_workloads(history, query, best):
    assert f"{best} is the best" in Shown(history, "/compare", q=query).text


@pytest.mark.parametrize(
    ("href", "words"),
    [
        ("/runs/1", "A build in between regressed in 2 cases"),
        ("/?run=1", "in 2.9.1 than in 2.8.0, in 8 cases"),
        ("/runs/1", "Its checks confirmed 2 new regressions"),
        ("/?run=nonsense", "There is no such run"),
        (f"/runs/{10**30}", "There is no such run"),
        ("/regressions/99", "There is no regression 99"),
        ("/regressions?after=2.9.1&min_ratio=2&q=IMG", "1 of 1 regression open"),
        ("/regressions?q=%25&min_ratio=nan", "No confirmed regression fits"),
        ("/regressions?after=soon", "neither a version"),
        ("/nowhere", "There is no such page"),
        ("/?testbed=7", "No run has ended on a testbed 7"),
        ("/?page=²", "a whole number"),
        ("/?family=%00", "None of these builds"),
        ("/compare?baseline=2.10.0", "two different builds"),
        ("/compare?baseline=2.10.0&candidate=2.9.1", "in 2.9.1 than in 2.10.0, in 8 cases"),
        ("/compare?baseline=2.8.0&candidate=2.9.0", "Regression in 2.9.0, fixed"),
        ("/compare?baseline=2.7.0", "never measured together"),
        ("/compare?q=nevr", "No measured case matches “nevr”"),
        ("/compare?q=aten::sort", "2 of 2 cases are up to"),
        ("/regressions?q=torch.sort,fragile&state=all", "2 of 3 regressions open"),
        ("/trend?case=mended", "Peak memorysame in 3"),
        ("/trend?op=sort", "It has 2 unfixed regressions"),
        ("/trend?op=fragile", "No time in 2.9.0: error"),
        ("/compare?baseline=v2.8.0&candidate=2.9", "in 2.9.1 than in 2.8.0"),
        ("/search?q=op_sinh*", "op_sinh"),
        ("/trend?op=sinh", "sinh has not been measuredMeasure it"),
        ("/search?q=aten::sinh", "2 ops and"),
        ("/findings?kind=cliff&build=2.9.0", "the time goes to the backward phase"),
    ],
)
def test_an_address_as_typed_gets_its_page_or_a_reason(history, href, words):
    assert words in Shown(history, href).text


@pytest.mark.slow
def test_testbeds_are_named_and_kept_apart(history):
    history.run("2.8.0", "2.9.0", workloads="mended", hold_heap=False)
    assert "From 2.8.0 to 2.9.0, mended is" in Shown(history, "/", testbed=2).text
    assert "Not safe: From 2.9.1 to 2.10.0" in Shown(history, "/").text
    assert "Other testbeds have 1 unfixed regression on" in Shown(history, "/").text
    lines = [Shown(history, "/trend", case="mended", testbed=id).figures[0] for id in (1, 2)]
    assert [len(line["data"][1]["x"]) for line in lines] == [4, 2]
    assert "/trend?case=mended&testbed=1" in Shown(history, "/runs/1").links
    assert "See it on" in Shown(history, "/trend", case=f"rows[text={NASTY}]", testbed=2).text


def test_a_live_update_sends_only_what_has_changed_and_never_a_form(history):
    visit = Visit(history.service, "/regressions/3")
    drawn, first = drawing.draw(visit, {}, drawing.PageState())
    assert len(first) == drawing.SLOTS and drawing.draw(visit, {}, drawn)[1] == {}
    history.client.patch("/regressions/3", json={"state": "ignored"})
    changed = repr(drawing.draw(visit, {}, drawn)[1])
    assert "ignored" in changed and "Graph" not in changed and "Form" not in changed


def test_watches_and_rules_are_set_changed_and_deleted(history):
    def press(name, target="", **fields):
        return actions.perform(name, ButtonPress(history.service, target, fields))

    press("watch", channel="releases", workloads=["suite:team"], where="cpu/lab", backfill="0")
    press("pause", "1")
    assert [(one["pool"], one["paused"]) for one in history.items("/watches")] == [("lab", True)]
    assert "not a number" in press("rule", pattern="rows", percent="much").message
    assert (
        "Closest: sort"
        in press("subscribe", email="a@b.example", pattern="sotr", percent="").message
    )
    press("rule", pattern="rows", percent="20 %")
    press("rule", pattern="step", percent="")
    assert "rows20 %Deletestepmuted" in Shown(history, "/workers").text
    assert "step.slow[n=2]muted" in Shown(history, "/compare").text
    assert [press("delete_watch", "1").failed for _ in "ab"] == [False, True]


def test_any_two_builds_and_findings_can_be_read_through_the_api(history):
    def compared(baseline, candidate, **more):
        query = {"baseline": baseline, "candidate": candidate, **more}
        return history.client.get("/comparisons", params=query).json()

    assert history.items("/testbeds")[0]["builds"] == ["2.8.0", "2.9.0", "2.9.1", "2.10.0"]
    apart = compared("2.8.0", "2.9.1", workloads="mended")
    assert apart["summary"]["ratio"] == pytest.approx(0.5, rel=0.01)
    assert [one["verdict"] for one in apart["comparisons"]] == ["faster"]
    assert compared("2.8.0", "2.10.0")["runs"] == []
    assert "has not been measured" in compared("2.7", "2.10")["detail"]
    assert "matches 'nevr'" in compared("2.9", "2.10", workloads="nevr")["detail"]
    assert "/runs?builds=2.8.0&builds=2.10.0&device=cpu&threads=1&workloads=rows" in (
        Shown(history, "/compare?baseline=2.8.0&q=sorting").links
    )
    cliffs = history.items("/findings", kind="cliff")
    assert [(one["case"], len(one["builds"])) for one in cliffs][-1] == ("step.slow[n=2]", 4)


@pytest.mark.slow
@pytest.mark.thorough
def test_two_builds_that_only_samples_could_compare_say_when_those_are_gone(history, monkeypatch):
    monkeypatch.setattr(linking, "MAX_COMPARISONS", 0)
    history.run("2.8.0", "2.9.0", "2.9.1", "2.10.0", workloads="rows")
    unpaired = "/compare?baseline=2.9.0&candidate=2.10.0"
    history.set(keep_samples_days=0)
    retention.prune(history.service)
    assert all(words in Shown(history, unpaired).text for words in ("have been dropped", "1 run"))


@pytest.mark.slow
@pytest.mark.thorough
def test_kept_answers_give_way_to_triage_progress_and_pruning(history):
    def read(path):
        answers = [history.client.get(path) for _ in "ab"]
        assert answers[0].content == answers[1].content
        return answers[1].json()

    assert read("/regressions/3")["state"] == "open"
    history.client.patch("/regressions/3", json={"state": "ignored"})
    assert read("/regressions/3")["state"] == "ignored"
    id, seen = history.post("/runs", builds=["2.9.1", "2.10.0"], workloads="rows")["id"], set()
    history.work(lambda text: seen.add(history.client.get(f"/runs/{id}").json()["state"]))
    assert seen == {"running"} and read(f"/runs/{id}")["comparisons"][0]["ops"]
    assert read("/regressions/3")["seen"] == 1
    history.settle()
    assert read("/regressions/3")["seen"] == 2
    history.set(keep_samples_days=0)
    retention.prune(history.service)
    assert read(f"/runs/{id}")["comparisons"][0]["ops"] == []
    assert "in 8 cases" in Shown(history, "/compare?baseline=2.8.0&candidate=2.9.1").text
    assert "have outlived" in Shown(history, "/regressions/3").text
