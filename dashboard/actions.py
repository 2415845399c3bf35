"""What the buttons do. Each calls what the API's route calls, with the same checks of its input."""

from collections.abc import Callable
from dataclasses import dataclass

from packaging.version import Version
from pydantic import ValidationError

from torchtrend.catalog.patterns import split_at_commas
from torchtrend.dashboard.forms import ButtonPress, require_match, validation_message
from torchtrend.dashboard.parts import next_step
from torchtrend.dashboard.parts.layout import fingerprint
from torchtrend.errors import TorchtrendError, UsageError
from torchtrend.history import pairs, search, testbeds
from torchtrend.model.build_specs import split_label
from torchtrend.model.builds import version_key
from torchtrend.model.report import ACTIVE, State
from torchtrend.runs import bisecting, finish
from torchtrend.server.api.schemas import (
    Rule,
    RuleRequest,
    RunRequest,
    Subscription,
    SubscriptionRequest,
    Triage,
    Watch,
    WatchRequest,
)
from torchtrend.server.services import alerts, submit, triage, triage_changes
from torchtrend.server.services.triage_changes import OutOfDate
from torchtrend.server.tasks import watching

CHANNELS = ("latest", "rc", "nightly")  # oldest first, and all after any version


@dataclass(frozen=True)
class Outcome:
    message: str
    href: str | None = None  # the page to go to
    failed: bool = False
    target: str | None = None  # replaces the button's target


def perform(name: str, press: ButtonPress) -> Outcome:
    action, message = ACTIONS[name]
    try:
        return Outcome(message, action(press))
    except ValidationError as error:
        return Outcome(validation_message(error), failed=True)
    except OutOfDate as error:
        # The message shows the newer triage, so a second press may overwrite it.
        target = f"{press.target.rpartition('/')[0]}/{error.last_event}"
        return Outcome(str(error), failed=True, target=target)
    except TorchtrendError as error:
        return Outcome(str(error), failed=True)


def _start_run(press: ButtonPress) -> str:
    builds = sorted(press.fields["builds"] or [], key=_age)
    if len(builds) < 2:
        raise UsageError("Choose two versions or more.")
    picked, typed = (
        press.fields["workloads"] or [],
        split_at_commas(press.fields.get("selectors") or ""),
    )
    options = press.filled_in("threads", "budget_seconds")
    request = RunRequest(builds=builds, workloads=[*picked, *typed], **options)
    return f"/runs/{submit.submit(press.service, request)}"


def _age(build: str) -> tuple[bool, Version, int]:
    """Return a key that sorts builds oldest first, whatever their labels. `2.8` ends the 2.8s."""
    name, _, _ = split_label(build)[1].removeprefix("torch==").partition("+")
    is_word, version, _ = version_key(name)
    if not is_word and len(version.release) == 2:
        version = Version(f"{version.base_version}.999")
    return is_word, version, CHANNELS.index(name) if name in CHANNELS else len(CHANNELS)


def _measure_again(press: ButtonPress, remedies: bool = False) -> str:
    regression = triage.detail(press.service.database, press.id)
    return f"/runs/{submit.measure_again(press.service, regression, remedies=remedies)}"


def _bisect(press: ButtonPress) -> str:
    regression = triage.detail(press.service.database, press.id)
    return f"/bisections/{submit.bisect_regression(press.service, regression)}"


def _measure_pair(press: ButtonPress) -> str:
    testbed_id, *build_ids = press.target.split("/")
    testbed = testbeds.get(press.service.database, int(testbed_id))
    names = [testbed.names[int(id)] for id in build_ids]
    pair = pairs.compare_builds(press.service.database, testbed, names[0], names[1])
    cases = next_step.cases_to_measure(press.service, pair)
    if not pair.comparisons:
        cases = sorted(search.matching_cases(press.service.database, testbed, "all") or ())
    if not cases:
        raise UsageError("Nothing is left to measure for these two builds.")
    return f"/runs/{submit.measure_on(press.service, testbed, names, cases)}"


def _measure_here(press: ButtonPress) -> str:
    return f"/runs/{submit.submit(press.service, RunRequest.model_validate_json(press.target))}"


def _triage(press: ButtonPress) -> None:
    """Save only what the person has changed, since someone else may have changed the rest."""
    id, note_fingerprint, seen_event = press.target.split("/")
    request = Triage(state=press.fields["state"] or None, note=press.fields["note"] or "")
    note = None if fingerprint(request.note or "") == note_fingerprint else request.note
    whole_group = press.fields.get("scope") == "group"
    if request.state is None and note is None and not (whole_group and request.note):
        raise UsageError("There is nothing to save. Choose a state, or change the note.")
    triage_changes.update(
        press.service.database,
        int(id),
        request.state,
        note,
        whole_group=whole_group,
        seen_event=int(seen_event),
    )


def _add_watch(press: ButtonPress) -> None:
    request = WatchRequest(**press.filled_in("channel", "branch", "workloads", "backfill"))
    watching.create(press.service, request)


def _subscribe(press: ButtonPress) -> None:
    min_change = press.fraction() or 0
    request = SubscriptionRequest(**press.filled_in("email", "pattern"), min_change=min_change)
    require_match(press.service, request.pattern)
    if not alerts.subscribe(press.service, request)[1]:
        raise UsageError(f"{request.email} has that subscription already.")


def _add_rule(press: ButtonPress) -> None:
    threshold = press.fraction()
    muted = True if threshold is None else None
    request = RuleRequest(**press.filled_in("pattern", "metric"), threshold=threshold, muted=muted)
    require_match(press.service, request.pattern)
    if not alerts.add_rule(press.service, request)[1]:
        raise UsageError("That rule is set already.")


def _require_active(noun: str, state: State) -> None:
    if state not in ACTIVE:
        ending = "been cancelled" if state == "cancelled" else state
        raise UsageError(f"Nothing was cancelled: the {noun} had {ending} already.")


def _cancel_run(press: ButtonPress) -> None:
    _require_active("run", finish.cancel(press.service.database, press.id))


def _cancel_bisection(press: ButtonPress) -> None:
    _require_active("bisection", bisecting.cancel(press.service.database, press.id))


def _poll(press: ButtonPress) -> None:
    watching.poll(press.service, press.id)
    if error := alerts.watch(press.service, press.id).error:
        raise TorchtrendError(error)


# Each action's function, which may return a page to go to, and its message on success.
ACTIONS: dict[str, tuple[Callable[[ButtonPress], str | None], str]] = {
    "start": (_start_run, "The run is queued."),
    "measure_pair": (_measure_pair, "The run is queued."),
    "measure_here": (_measure_here, "The run is queued."),
    "again": (_measure_again, "The run is queued."),
    "remedies": (lambda p: _measure_again(p, remedies=True), "The search is queued."),
    "bisect": (_bisect, "The bisection has begun."),
    "triage": (_triage, "Saved."),
    "watch": (_add_watch, "The watch is set."),
    "subscribe": (_subscribe, "Subscribed."),
    "rule": (_add_rule, "The rule is set."),
    "cancel": (_cancel_run, "Cancelled."),
    "cancel_bisection": (_cancel_bisection, "Cancelled."),
    "poll": (_poll, "It has looked for new builds."),
    "pause": (lambda p: alerts.pause(p.service, p.id, True), "Paused."),
    "resume": (lambda p: alerts.pause(p.service, p.id, False), "Resumed."),
    "delete_watch": (lambda p: alerts.delete(p.service, Watch, p.id), "Deleted."),
    "delete_subscription": (lambda p: alerts.delete(p.service, Subscription, p.id), "Deleted."),
    "delete_rule": (lambda p: alerts.delete(p.service, Rule, p.id), "Deleted."),
}
