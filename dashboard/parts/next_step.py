"""The overview's advice on what to do next about two builds."""

from dataclasses import replace

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.catalog.selection import WIDE_PREFIX
from torchtrend.dashboard.parts import controls
from torchtrend.dashboard.parts.layout import Child, button_link, row
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history.pairs import Pair
from torchtrend.runs import reports
from torchtrend.server.api.schemas import Watch
from torchtrend.server.service import Service
from torchtrend.server.services import alerts, rules, triage
from torchtrend.store.regressions import Filter

MAX_CASES = 200  # bounds the run that one press starts; the worst cases come first

Advice = tuple[str, Child]  # a sentence, and the button that follows it


def next_step(visit: Visit, pair: Pair) -> Component:
    builds = [pair.summary.baseline, pair.summary.candidate]
    advisers = {"not_safe": _if_not_safe, "unknown": _if_unknown, "safe": _if_safe}
    text, button = advisers[pair.decision.answer](visit, pair, builds)
    return row(html.P([html.B("Next: "), text]), button, css="row apart panel next")


def cases_to_measure(service: Service, pair: Pair) -> list[str]:
    """Return the cases that regressed, or else the unsure ones, as far as a worker has them."""
    mutes = rules.Mutes(service)
    runnable = {case.name for case in service.runnable_cases}
    regressed = [c.case for c in pair.comparisons if mutes.leave_a_harm(c)]
    cases = regressed or _unsure_cases(pair)
    return [case for case in cases if case in runnable or case.startswith(WIDE_PREFIX)][:MAX_CASES]


def _unsure_cases(pair: Pair) -> list[str]:
    """Return the cases that might hide harm, but for those that were only screened."""
    doubtful = (comparison for comparison in pair.comparisons if comparison.doubtful_changes)
    return [c.case for c in doubtful if not (c.time and c.time.screened)]


def _if_not_safe(visit: Visit, pair: Pair, builds: list[str]) -> Advice:
    old, new = builds
    cases = [c.case for c in pair.comparisons if visit.mutes.leave_a_harm(c)]
    if not cases:
        return "every case that regressed is muted.", button_link("See the rules", "/workers")
    if run := reports.pending_run(visit.database, builds):
        text = f"wait for run {run} and its checks, which confirm what regressed."
        return text, button_link(f"Follow run {run}", f"/runs/{run}")
    query = Filter(testbed_id=visit.testbed.id, cases=cases)
    query = triage.within_upgrade(visit.database, query, old, new)
    if worst := triage.find(visit.database, replace(query, states=["open"]), limit=1):
        text = f"see why {worst[0].case} regressed, and bisect it or decide about it."
        if worst[0].blame:
            text = f"see why {worst[0].case} regressed. {worst[0].blame}"
        return text, button_link("Open the regression", f"/regressions/{worst[0].id}", main=True)
    if triage.count(visit.database, query):
        text = "nothing is left to triage between these two."
        href = visit.on_testbed("/regressions", after=old, up_to=new, state="all")
        return text, button_link("See the decisions", href)
    if visit.testbed.branch and all(c.newly_fails for c in pair.comparisons if c.case in cases):
        return f"mend what fails in {new}. A commit that does not run opens no regression.", None
    text = (
        f"confirm the {formatting.count(len(cases), 'case')} that regressed. "
        "Until a run of the service has, no regression is tracked and no mail is sent."
    )
    return _offer_run(visit, pair, text, "Confirm and track")


def _if_unknown(visit: Visit, pair: Pair, builds: list[str]) -> Advice:
    if run := reports.pending_run(visit.database, builds):
        return f"wait for run {run}.", button_link(f"Follow run {run}", f"/runs/{run}")
    if _unsure_cases(pair):
        return _offer_run(visit, pair, "give the unsure cases more time.", "Measure them")
    start = button_link("Start a run", address("/runs", builds=builds), main=True)
    return "measure what is missing.", start


def _if_safe(visit: Visit, pair: Pair, builds: list[str]) -> Advice:
    if not alerts.list_all(visit.service, Watch):
        text = "have each new release measured as it comes."
        return text, button_link("Add a watch", "/workers", main=True)
    text = "this holds only for the cases that were measured. Try the two on more."
    return text, button_link("Start a run", address("/runs", builds=builds))


def _offer_run(visit: Visit, pair: Pair, text: str, label: str) -> Advice:
    """Return the text with a button that measures the pair again, or with why no worker can."""
    old, new = map(visit.testbed.build, (pair.summary.baseline, pair.summary.candidate))
    if (old.request.settings or new.request.settings) and not visit.testbed.branch:
        obstacle = "Only `torchtrend compare` can measure a build with settings."
    elif old.request.interpreter or new.request.interpreter:
        obstacle = "Name the two interpreters in TORCHTREND_BUILDS, so that a worker has them."
    elif not cases_to_measure(visit.service, pair):
        obstacle = "Add their file to TORCHTREND_WORKLOADS, so that a worker has it."
        if pair.decision.program:
            obstacle = "Name it in its pyproject.toml, and add that file to TORCHTREND_WORKLOADS."
    else:
        target = f"{visit.testbed.id}/{old.id}/{new.id}"
        return text, controls.button(label, "measure_pair", target, main=True)
    return f"{text} {obstacle}", None
