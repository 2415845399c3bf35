"""In any history, all views give one figure and one verdict for a case between two builds."""

import csv
import io
import math
from itertools import combinations, pairwise

import pytest
from dash import html

from tests.support.pages import Shown, walk
from tests.support.ragged import VERSIONS, World
from torchtrend import formatting
from torchtrend.store import outbox

approx = pytest.approx


def compared(lab, old, new, **more):
    """Return the route's comparisons of two builds by case, with its whole answer."""
    pair = lab.client.get("/comparisons", params={"baseline": old, "candidate": new, **more}).json()
    return {one["case"]: one for one in pair.get("comparisons", [])}, pair


def metric_of(comparison, metric):
    """Return a metric's ratio or amount, its interval, and its verdict in the words of metrics."""
    if metric == "time":
        verdict = {"slower": "worse", "faster": "better"}.get(comparison["verdict"])
        figures = comparison["ratio"], comparison["low"], comparison["high"]
        return *figures, verdict or comparison["verdict"]
    change = next(one for one in comparison["metrics"] if one["metric"] == metric)
    before, after, ends = change["baseline"], change["candidate"], (change["low"], change["high"])
    if metric == "step":
        ends = (None if end is None else 1 + end / before for end in ends)
        return after / before, *ends, change["verdict"]
    return after - before, *ends, change["verdict"]


def leading(case):
    return "step" if case == "train" else "time"


def check_the_source(lab, world, revisions, old, new):
    """The figure is that of a run of the code that last met the two, and is the last word."""
    for case, shown in compared(lab, old, new)[0].items():
        stored = []
        for run in lab.items("/runs", limit=1000):
            if {old, new} <= {build["name"] for build in run["builds"]} and case in run[
                "workloads"
            ]:
                report = lab.client.get(f"/runs/{run['id']}?baseline={old}&candidate={new}").json()
                (own,) = (one for one in report["comparisons"] if one["case"] == case)
                stored.append((revisions[run["confirms"] or run["id"]][case], run, own))
        of_the_code = [(run, own) for revision, run, own in stored if revision == stored[0][0]]
        sources = [(run, own) for run, own in of_the_code if own["ratio"] == approx(shown["ratio"])]
        assert sources and sources[0][1]["summary"] == shown["summary"], (case, old, new)
        for run, own in of_the_code[: of_the_code.index(sources[0])]:
            is_unsure = "unsure" in [own["verdict"], *(one["verdict"] for one in own["metrics"])]
            says_less = is_unsure or (shown["cause"] and not own["cause"])
            assert run["confirms"] == sources[0][0]["id"] or says_less, (case, old, new)


def check_page_and_csv(lab, old, new):
    by_case, pair = compared(lab, old, new)
    if not by_case:
        return
    text = lab.client.get("/comparisons.csv", params={"baseline": old, "candidate": new}).text
    page = Shown(lab, "/compare", baseline=old, candidate=new)
    assert pair["decision"]["sentence"] in page.text
    table = {
        row.children[0].children.children[0].children[0].children: row
        for row in page.rows("Comparisons")
    }
    for row in csv.DictReader(io.StringIO(text)):
        own, shown = (
            by_case.pop(row["case"]),
            "".join(n for n in walk(table[row["case"]]) if isinstance(n, str)),
        )
        assert (row["verdict"], row["summary"]) == (own["verdict"], own["summary"])
        assert float(row["ratio"] or 0) == (own["ratio"] or 0)
        assert all(words in shown for words in own["summary"].split(", "))
        if own["ratio"] and not own["program"]:
            assert formatting.units.three_digits(own["ratio"]) in shown and own["verdict"] in shown
    assert not by_case
    for case, own in compared(lab, new, old)[0].items():
        assert (own["ratio"] and 1 / own["ratio"]) == approx(
            compared(lab, old, new)[0][case]["ratio"]
        )
    for row in page.rows("Ranking"):  # a gain is one that the comparisons on the way have
        name, *words = (n for n in walk(row) if isinstance(n, str))
        others, other = compared(lab, old, name) if name != old else ({}, None)
        direct = [
            others[c]
            for c, one in compared(lab, old, new)[0].items()
            if one["ratio"] and c in others
        ]
        if "x " in words[0] and len(words) == 1 + ("not run" in words[-1]):
            ratios = [metric_of(one, leading(one["case"]))[0] for one in direct]
            assert words[0] == formatting.change(math.prod(ratios) ** (1 / len(ratios))), other


def check_trends(lab, case):
    for metric in (leading(case), "memory_growth"):
        for trend in lab.items("/trends", case=case, metric=metric):
            builds = [point["build"] for point in trend["points"]]
            known = lab.items("/testbeds")[0]["builds"]
            assert builds == known[known.index(builds[0]) : known.index(builds[-1]) + 1]
            for point in trend["points"]:
                check_point(lab, case, metric, point)


def check_point(lab, case, metric, point):
    value = point["added"] if metric == "memory_growth" else point["ratio"]
    if delta := point["delta"]:
        own = compared(lab, delta["baseline"], point["build"])[0][case]
        before, after = delta["change"]["baseline"], delta["change"]["candidate"]
        size = after - before if metric == "memory_growth" else after / before
        assert size == approx(metric_of(own, metric)[0])
    if value is None or point["against"] == point["build"]:
        return
    way = pairwise([point["against"], *point["through"], point["build"]])
    steps = [metric_of(compared(lab, *pair)[0][case], metric) for pair in way]
    total = sum if metric == "memory_growth" else math.prod
    assert value == approx(total(step[0] for step in steps), abs=1e-6)
    direct = compared(lab, point["against"], point["build"])[0].get(case)
    assert bool(point["through"]) == (not direct or not direct["ratio"])
    if not point["through"]:
        assert (point["low"], point["high"]) == approx(steps[0][1:3], abs=1e-6)
        assert (point["mark"] in ("slower", "worse")) == (steps[0][3] == "worse")


def check_heat_map(lab, family):
    """Each part of a cell is the comparison of the two builds that it, or its column, names."""
    page = Shown(lab, "/", family=family)
    columns = [[n for n in walk(th) if isinstance(n, str)] for th in page.head("Heat map")][1:]
    for row in page.rows("Heat map"):
        op = next(n for n in walk(row) if isinstance(n, str))
        for (new, usual), cell in zip(columns, row.children[1:], strict=True):
            for part in cell.children:
                own = [n.children for n in walk(part) if isinstance(n, html.Small)]
                old = (own or [usual])[0].removeprefix("from ")
                chips = " ".join(n.children for n in walk(part) if isinstance(n, html.Span))
                cases = compared(lab, old, new, workloads=op)[0]
                if op != "exp":  # whose two cases may each have another baseline
                    check_chips(chips, cases[op])
                assert cases


def check_chips(chips, own):
    assert ("✕" in chips, "leak" in chips) == (own["newly_fails"], "leaks" in own["summary"])
    if own["ratio"]:
        ratio, _, _, verdict = metric_of(own, leading(own["case"]))
        assert ("▲" in chips) == (verdict == "worse")
        assert "▲" not in chips or formatting.short_change(ratio) in chips


def check_regressions(lab, regressions, pages=False):
    for one in regressions:
        own = compared(lab, one["baseline"], one["candidate"])[0][one["case"]]
        if one["kind"] == "broken":
            assert own["newly_fails"] != bool(one["disputed"])
            continue
        size, _, _, verdict = metric_of(own, one["metric"]) if own["ratio"] else (None,) * 4
        assert (verdict == "worse" and not own["tolerated"]) >= (not one["disputed"])
        if not one["disputed"]:
            as_comparison = one | {"verdict": "slower", "metrics": [one["change"]]}
            assert metric_of(as_comparison, one["metric"])[:3] == approx(
                metric_of(own, one["metric"])[:3]
            )
        if pages:
            text = Shown(lab, f"/regressions/{one['id']}").text
            words = formatting.change(size) if one["kind"] == "slower" and size else "What changed"
            assert (one["disputed"] or words) in text


def check_mail(lab, run_id):
    """A mail's subject, heading and items have the figures of all other views."""
    with lab.service.database.read() as session:
        mails = [row.content for row in outbox.newest(session, 1) if row.content.run == run_id]
    run = lab.client.get(f"/runs/{run_id}").json()
    for mail in mails:
        listed = {one["id"]: one for one in lab.items("/regressions", limit=1000)}
        check_regressions(lab, [listed[item.regression.id] for item in mail.items])
        for item in mail.items:
            assert item.regression.ratio == listed[item.regression.id]["ratio"]
        if mail.items and mail.items[0].news != "fixed":
            assert mail.items[0].regression.case in mail.subject
        names = [build["name"] for build in run["builds"]]
        for old, new in combinations(names, 2):
            if f"From {old} to {new}," in mail.decision and mail.decision.startswith("Not safe"):
                _, pair = compared(lab, old, new, workloads=",".join(run["workloads"]))
                assert pair["decision"]["sentence"].startswith(mail.decision.removesuffix("."))


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(3, 20))]
)
def test_every_view_gives_one_figure_and_one_verdict_for_a_pair(lab, seed):
    world, revisions = World(lab, seed), {}
    for _ in range(8):
        run_id = world.step()
        revisions[run_id] = {case.name: case.revision for case in world.cases}
        check_mail(lab, run_id)
    for old, new in combinations(VERSIONS, 2):
        check_the_source(lab, world, revisions, old, new)
        check_page_and_csv(lab, old, new)
    for case in world.cases:
        check_trends(lab, case.name)
        assert "This page failed" not in Shown(lab, "/trend", case=case.name).text
    for family in ("pointwise", "your own cases"):
        check_heat_map(lab, family)
    check_regressions(lab, lab.items("/regressions", limit=1000), pages=True)
    for run in lab.items("/runs", limit=1000):
        assert run["decision"] == lab.client.get(f"/runs/{run['id']}").json()["decision"]
        assert run["decision"]["sentence"] in Shown(lab, f"/runs/{run['id']}").text
