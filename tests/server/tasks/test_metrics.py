"""A leak and a slow first call, from the run to the mail, the fix, the trend and the exports."""

import csv
import io

import pytest

from tests.support.pages import Shown
from tests.support.product import write_workloads
from torchtrend.model.cases import Case
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.runs import bisecting
from torchtrend.server.services import rules
from torchtrend.store.tables import RuleRow
from torchtrend.tracking.observations import Observation
from torchtrend.worker.subjects.workloads import first_pass

WORKLOADS = """
def since(first, last="3"):
    order = ["2.8.0", "2.9.0", "2.9.1", "2.10.0", "3"]
    return order.index(first) <= order.index(torch.__version__) < order.index(last)

@workload()
def serve(device):
    kept, waits, leaked = [], [1 + since("2.9.0")], 2**13 * since("2.9.1", "2.10.0")
    return lambda: kept.append(b"x" * leaked) or torch.spend(0.02 + (waits.pop() if waits else 0))

@workload()
def hoard(device):
    kept, leaked = [], 2**13 * since("2.9.0")
    return lambda: kept.append(b"x" * leaked) or torch.op("aten::sort", 0.04 if leaked else 0.02)
"""


@pytest.fixture
def lab(lab):
    write_workloads(lab.service.settings.workloads[0] / "serving.py", WORKLOADS)
    return lab


@pytest.mark.slow
def test_they_are_confirmed_mailed_bisected_and_fixed(lab):
    lab.run("2.9.1", "2.8.0", workloads="serve")  # the newer one first
    leak, first = lab.items("/regressions")
    assert [(one["metric"], one["ratio"]) for one in (leak, first)] == [
        ("memory_growth", None),
        ("first_call", None),
    ]
    assert lab.items("/regressions", metric="first_call") == [first]
    assert lab.items("/regressions", metric="time") == []
    (mail,) = lab.items("/mails")
    assert mail["subject"].startswith("[torchtrend] serve leaks 8.")
    assert "Takes 1.00 s longer for its first call in 2.9.1, against 2.8.0." in mail["text"]

    text = lab.client.get(f"/runs/{leak['run']}/comparisons.csv").text
    (row,) = csv.DictReader(io.StringIO(text))
    assert (row["verdict"], row["memory_growth_verdict"]) == ("same", "worse")
    assert "Memory growth: 0 → 8." in lab.client.get(f"/runs/{leak['run']}/report.md").text

    asked = lab.post(
        "/bisections", good="2.8.0", bad="2.9.1", workloads="serve", metric="first_call"
    )
    while lab.work():
        bisecting.advance(lab.service.database, asked["id"])
    found = lab.client.get(f"/bisections/{asked['id']}").json()
    assert (found["first_bad"], found["metric"]) == ("2.9.0", "first_call")

    lab.run("2.9.1", "2.10.0", workloads="serve")
    assert [one["fixed_in"] for one in lab.items("/regressions")] == ["2.10.0", None]
    (trend,) = lab.items("/trends", case="serve")
    assert [round(p["metrics"]["memory_growth"] / 1024) for p in trend["points"]] == [0, 0, 8, 0]
    page = Shown(lab, f"/regressions/{leak['id']}")
    assert "Leaks 8." in page.text and "verdict on time is “same”" in page.text
    assert [round(height) for height in page.figures[0]["data"][1]["y"]] == [0, 0, 8, 0]
    assert "From 2.8.0 to 2.9.1, it leaks 8." in Shown(lab, "/trend", case="serve").text
    assert (
        "■ has a slower first call"
        in Shown(lab, "/compare", baseline="2.8.0", candidate="2.9.0").text
    )


@pytest.mark.slow
def test_a_case_that_is_slower_and_leaks_is_listed_under_its_blamed_op(lab):
    lab.run("2.8.0", "2.9.0", workloads="hoard")
    leak, slower = lab.items("/regressions")
    assert (leak["kind"], leak["op"]) == ("memory_growth", "hoard")
    assert (slower["kind"], slower["op"], round(slower["ratio"])) == ("slower", "sort", 2)
    assert slower["cause"].startswith("It leaks, which may be why it is slower. aten::sort")
    assert lab.items("/regressions", op="sort") == [slower]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "left"),
    [
        ({"metric": "memory_growth", "muted": True}, ["first_call"]),
        ({"muted": True}, []),
    ],
)
@pytest.mark.thorough
def test_a_rule_can_be_about_one_metric(lab, rule, left):
    lab.post("/rules", pattern="serve", **rule)
    lab.run("2.8.0", "2.9.1", workloads="serve")
    assert [one["metric"] for one in lab.items("/regressions")] == left


@pytest.mark.parametrize(("threshold", "kinds"), [(0.2, ("first_call",)), (0.6, ())])
def test_a_threshold_for_a_metric_is_a_share_of_the_baseline(threshold, kinds):
    changes = {"first_call": Change("first_call", 1, 1.5, "worse", 0.4, 0.6, 0.15, 4)}
    comparison = Comparison(
        case="serve", workload="serve", baseline="a", candidate="b", threshold=0.05, changes=changes
    )
    observation = Observation(None, comparison, ("first_call",))
    rows = [RuleRow(pattern="all", metric="first_call", threshold=threshold)]
    assert rules.drop_small_harms(rows, Case("serve"), observation).kinds == kinds
    assert rules.threshold(rows, Case("serve")) is None


@pytest.mark.slow
def test_what_a_run_had_no_time_to_confirm_is_checked(lab, monkeypatch):
    monkeypatch.setattr(first_pass, "MIN_BUDGETED_SECONDS", 0)
    monkeypatch.setattr(first_pass, "CONFIRMING_BUDGET_SHARE", 0)
    lab.run("2.8.0", "2.9.0", workloads="serve", budget_seconds=60)
    assert lab.client.get("/runs/1").json()["decision"]["answer"] == "unknown"
    assert [one["metric"] for one in lab.items("/regressions")] == ["first_call"]
