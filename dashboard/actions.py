"""What the buttons do. Each calls what the API's route calls, with the same checks of its input."""

from collections.abc import Callable
from dataclasses import dataclass

from pydantic import ValidationError

from torchtrend.catalog.patterns import at_commas
from torchtrend.dashboard.forms import Press, faults
from torchtrend.dashboard.parts import next_step, patterns
from torchtrend.dashboard.parts.layout import fingerprint
from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.history import pairs, testbeds
from torchtrend.model.builds import version_key
from torchtrend.runs import bisecting, finish
from torchtrend.server.api.schemas import (
    RuleRequest,
    RunRequest,
    SubscriptionRequest,
    Triage,
    WatchRequest,
)
from torchtrend.server.services import alerts, submit, triage, triage_changes
from torchtrend.server.services.triage_changes import OutOfDate
from torchtrend.server.tasks import watching


@dataclass(frozen=True)
class Outcome:
    message: str
    href: str | None = None  # the page to go to
    failed: bool = False
    of: str | None = None  # what the button stands for from now on


def perform(name: str, press: Press) -> Outcome:
    action, message = ACTIONS[name]
    try:
        return Outcome(message, action(press))
    except ValidationError as error:
        return Outcome(faults(error), failed=True)
    except OutOfDate as error:
        again = f"{press.of.rpartition('/')[0]}/{error.last_event}"
        return Outcome(str(error), failed=True, of=again)
    except TorchtrendError as error:
        return Outcome(str(error), failed=True)


def _start(press: Press) -> str:
    builds = sorted(press.fields["builds"] or [], key=version_key)
    if len(builds) < 2:
        raise UsageError("Choose two versions or more.")
    chosen = [*(press.fields["workloads"] or []), *at_commas(press.fields.get("selectors") or "")]
    request = RunRequest(
        builds=builds, workloads=chosen, **press.given("threads", "budget_seconds")
    )
    return f"/runs/{submit.submit(press.service, request)}"


def _again(press: Press, remedies: bool = False) -> str:
    regression = triage.detail(press.service.database, press.id)
    return f"/runs/{submit.measure_again(press.service, regression, remedies=remedies)}"


def _bisect(press: Press) -> str:
    regression = triage.detail(press.service.database, press.id)
    return f"/bisections/{submit.bisect_regression(press.service, regression)}"


def _settle(press: Press) -> str:
    id, *builds = press.of.split("/")
    testbed = testbeds.one(press.service.database, int(id))
    names = [testbed.names[int(build)] for build in builds]
    pair = pairs.compare_builds(press.service.database, testbed, names[0], names[1])
    if not (cases := next_step.to_measure(press.service, pair)):
        raise UsageError("Nothing is left to measure for these two builds.")
    return f"/runs/{submit.measure_on(press.service, testbed, names, cases)}"


def _triage(press: Press) -> None:
    """Only what the person has changed is saved: someone else may have changed the rest."""
    id, drawn_note, seen_event = press.of.split("/")
    asked = Triage(state=press.fields["state"] or None, note=press.fields["note"] or "")
    note = None if fingerprint(asked.note or "") == drawn_note else asked.note
    if asked.state is None and note is None:
        raise UsageError("There is nothing to save. Choose a state, or change the note.")
    triage_changes.decide(
        press.service.database,
        int(id),
        asked.state,
        note,
        whole_group=press.fields.get("scope") == "group",
        seen_event=int(seen_event),
    )


def _watch(press: Press) -> None:
    watching.create(press.service, WatchRequest(**press.given("channel", "workloads", "backfill")))


def _subscribe(press: Press) -> None:
    request = SubscriptionRequest(
        **press.given("email", "pattern"), min_change=press.fraction() or 0
    )
    patterns.require_match(press.service, request.pattern)
    alerts.subscribe(press.service, request)


def _rule(press: Press) -> None:
    threshold = press.fraction()
    muted = True if threshold is None else None
    request = RuleRequest(**press.given("pattern", "metric"), threshold=threshold, muted=muted)
    patterns.require_match(press.service, request.pattern)
    alerts.add_rule(press.service, request)


ACTIONS: dict[str, tuple[Callable[[Press], str | None], str]] = {
    "start": (_start, "The run is queued."),
    "settle": (_settle, "The run is queued."),
    "again": (_again, "The run is queued."),
    "remedies": (lambda p: _again(p, remedies=True), "The search is queued."),
    "bisect": (_bisect, "The bisection has begun."),
    "triage": (_triage, "Saved."),
    "watch": (_watch, "The watch is set."),
    "subscribe": (_subscribe, "Subscribed."),
    "rule": (_rule, "The rule is set."),
    "cancel": (lambda p: finish.cancel(p.service.database, p.id), "Cancelled."),
    "cancel_bisection": (lambda p: bisecting.cancel(p.service.database, p.id), "Cancelled."),
    "poll": (lambda p: watching.poll(p.service, p.id), "The index was asked."),
    "pause": (lambda p: alerts.pause(p.service, p.id, True), "Paused."),
    "resume": (lambda p: alerts.pause(p.service, p.id, False), "Resumed."),
    "delete_watch": (lambda p: alerts.delete(p.service, "watch", p.id), "Deleted."),
    "delete_subscription": (lambda p: alerts.delete(p.service, "subscription", p.id), "Deleted."),
    "delete_rule": (lambda p: alerts.delete(p.service, "rule", p.id), "Deleted."),
}
