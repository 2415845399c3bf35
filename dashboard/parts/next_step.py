"""The one thing to do next about two builds."""

from dataclasses import replace

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.catalog import list_catalog
from torchtrend.catalog.selection import WIDE_PREFIX
from torchtrend.dashboard.parts import controls
from torchtrend.dashboard.parts.layout import Child, link, row
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history.pairs import Pair
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.runs import reports
from torchtrend.server.service import Service
from torchtrend.server.services import alerts, rules, triage
from torchtrend.store.regressions import Filter

MOST_CASES = 200  # that one press measures again; the worst come first

Step = tuple[str, Child]


def next_step(visit: Visit, testbed: KnownTestbed, pair: Pair) -> Component:
    steps = {"not_safe": _after_harm, "unknown": _after_doubt, "safe": _after_all_clear}
    words, control = steps[pair.decision.answer](visit, testbed, pair)
    return row(html.P([html.B("Next: "), words]), control, kind="row apart panel next")


def to_measure(service: Service, pair: Pair) -> list[str]:
    """Of the cases that regressed, or else of those in doubt, the ones that a worker can run."""
    catalog, muted = list_catalog(service.settings.workloads), rules.muting(service)
    known = {case.name for cases in catalog.cases.values() for case in cases}
    wanted = [one for one in pair.comparisons if one.regressed and not muted(one.case)] or [
        one
        for one in pair.comparisons
        if one.doubtful_changes and not (one.time and one.time.screened)
    ]
    names = (one.case for one in wanted)
    return [name for name in names if name in known or name.startswith(WIDE_PREFIX)][:MOST_CASES]


def _after_harm(visit: Visit, testbed: KnownTestbed, pair: Pair) -> Step:
    old, new = pair.summary.baseline, pair.summary.candidate
    cases = [one.case for one in pair.comparisons if one.regressed and not visit.muted(one.case)]
    if not cases:
        return "every case that regressed is muted.", link("See the rules", "/workers", "button")
    if run := reports.awaited(visit.database, [old, new]):
        words = f"wait for run {run} and its checks, which confirm what regressed."
        return words, link(f"Follow run {run}", f"/runs/{run}", "button")
    wanted = triage.between(visit.database, Filter(testbed_id=testbed.id, cases=cases), old, new)
    if worst := triage.find(visit.database, replace(wanted, states=["open"]), limit=1):
        words = f"see why {worst[0].case} regressed, and bisect it or decide about it."
        return words, link("Open the regression", f"/regressions/{worst[0].id}", "button main")
    if triage.count(visit.database, wanted):
        every = visit.to("/regressions", after=old, up_to=new, state="all")
        return "nothing is left to triage between these two.", link(
            "See the decisions", every, "button"
        )
    words = f"confirm the {formatting.count(len(cases), 'case')} that regressed."
    why = " Until a run of the service has, no regression is tracked and no mail is sent."
    return _measuring(visit, testbed, pair, words + why, "Confirm and track")


def _after_doubt(visit: Visit, testbed: KnownTestbed, pair: Pair) -> Step:
    builds = [pair.summary.baseline, pair.summary.candidate]
    if run := reports.awaited(visit.database, builds):
        return f"wait for run {run}.", link(f"Follow run {run}", f"/runs/{run}", "button")
    if any(
        one.doubtful_changes and not (one.time and one.time.screened) for one in pair.comparisons
    ):
        return _measuring(visit, testbed, pair, "give the unsure cases more time.", "Measure them")
    return "measure what is missing.", link(
        "Start a run", address("/runs", builds=builds), "button main"
    )


def _after_all_clear(visit: Visit, testbed: KnownTestbed, pair: Pair) -> Step:
    if not alerts.all_watches(visit.service):
        words = "have each new release measured as it comes."
        return words, link("Add a watch", "/workers", "button main")
    builds = [pair.summary.baseline, pair.summary.candidate]
    words = "this holds only for the cases that were measured. Try the two on more."
    return words, link("Start a run", address("/runs", builds=builds), "button")


def _measuring(visit: Visit, testbed: KnownTestbed, pair: Pair, words: str, label: str) -> Step:
    builds = [testbed.build(name) for name in (pair.summary.baseline, pair.summary.candidate)]
    if any(build.request.settings for build in builds):
        return f"{words} Only `torchtrend compare` can measure a build with settings.", None
    if any(build.request.interpreter for build in builds):
        return (
            f"{words} Name the two interpreters in TORCHTREND_BUILDS, so that a worker has them.",
            None,
        )
    if not to_measure(visit.service, pair):
        return f"{words} Add their file to TORCHTREND_WORKLOADS, so that a worker has it.", None
    of = f"{testbed.id}/{builds[0].id}/{builds[1].id}"
    return words, controls.button(label, "settle", of, main=True)
