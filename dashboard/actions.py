"""What the buttons do. Each calls what the API's route calls, with the same checks of its input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from torchtrend.catalog import list_catalog
from torchtrend.catalog.selection import at_commas, covers
from torchtrend.dashboard.parts.layout import fingerprint
from torchtrend.errors import TorchtrendError, UsageError, closest
from torchtrend.model.builds import version_key
from torchtrend.runs import bisecting, finish
from torchtrend.server.api.schemas import (
    RuleRequest,
    RunRequest,
    SubscriptionRequest,
    Triage,
    WatchRequest,
    explain,
)
from torchtrend.server.service import Service
from torchtrend.server.services import alerts, submit, triage
from torchtrend.server.tasks import watching


@dataclass(frozen=True)
class Press:
    service: Service
    of: str
    fields: Mapping[str, Any]

    @property
    def id(self) -> int:
        return int(self.of)

    def given(self, *names: str) -> dict[str, Any]:
        """Those that were filled in, and the device and pool where they were asked for."""
        device, _, pool = self.fields.get("where", "").partition("/")
        values = {name: self.fields[name] for name in names} | {"device": device, "pool": pool}
        return {name: value for name, value in values.items() if value not in (None, "", [])}

    def fraction(self) -> float | None:
        text = str(self.fields["percent"] or "").strip().removesuffix("%")
        try:
            return float(text) / 100 if text else None
        except ValueError:
            raise UsageError(f"{text!r} is not a number of percent, such as 20.") from None


@dataclass(frozen=True)
class Outcome:
    message: str
    href: str | None = None  # the page to go to
    failed: bool = False


def perform(name: str, press: Press) -> Outcome:
    action, message = ACTIONS[name]
    try:
        return Outcome(message, action(press))
    except ValidationError as error:
        return Outcome(explain(error.errors(), skip=0), failed=True)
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


def _again(press: Press) -> str:
    regression = triage.detail(press.service.database, press.id)
    return f"/runs/{submit.measure_again(press.service, regression)}"


def _bisect(press: Press) -> str:
    regression = triage.detail(press.service.database, press.id)
    return f"/bisections/{submit.bisect_regression(press.service, regression)}"


def _triage(press: Press) -> None:
    """What was left as it was drawn stays as it is now: someone else may have changed it."""
    database, (id, old_state, old_note) = press.service.database, press.of.split("/")
    asked = Triage(state=press.fields["state"], note=press.fields["note"] or "")
    state = None if asked.state == old_state else asked.state
    note = None if fingerprint(asked.note or "") == old_note else asked.note
    triage.decide(database, int(id), state, note)
    if press.fields.get("scope") == "group":
        for other in triage.siblings(database, triage.detail(database, int(id))):
            triage.decide(database, other.id, asked.state, note)


def _watch(press: Press) -> None:
    watching.create(press.service, WatchRequest(**press.given("channel", "workloads", "backfill")))


def _subscribe(press: Press) -> None:
    request = SubscriptionRequest(
        **press.given("email", "pattern"), min_change=press.fraction() or 0
    )
    _check_covers(press, request.pattern)
    alerts.subscribe(press.service, request)


def _rule(press: Press) -> None:
    threshold = press.fraction()
    muted = True if threshold is None else None
    request = RuleRequest(**press.given("pattern"), threshold=threshold, muted=muted)
    _check_covers(press, request.pattern)
    alerts.add_rule(press.service, request)


def _check_covers(press: Press, pattern: str) -> None:
    """Typed by hand, one that covers nothing is a slip. The API allows it, for cases to come."""
    by_device = list_catalog(press.service.settings.workloads).cases
    cases = [case for its in by_device.values() for case in its]
    if not any(covers(pattern, case) for case in cases):
        hint = closest(pattern, {case.subject for case in cases})
        raise UsageError(f"No op, case or suite matches {pattern!r}.{hint}")


ACTIONS: dict[str, tuple[Callable[[Press], str | None], str]] = {
    "start": (_start, "The run is queued."),
    "again": (_again, "The run is queued."),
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
