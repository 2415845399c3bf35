"""The page of workers, the queue and testbeds, and of watches, subscriptions, rules and mail."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import badges, controls, run_status
from torchtrend.dashboard.parts.controls import button, field
from torchtrend.dashboard.parts.layout import (
    Child,
    FormPanel,
    Page,
    Panel,
    copy_box,
    heading,
    lead,
    link,
    note,
    panel,
    row,
    run_link,
    stack,
    table,
)
from torchtrend.dashboard.parts.paging import PAGE_ROWS, fetch_page
from torchtrend.dashboard.visit import Visit, address
from torchtrend.model.metrics import METRICS
from torchtrend.runs import reports
from torchtrend.server.api.schemas import Rule, Subscription, Watch, WorkerInfo
from torchtrend.server.mail import webhooks
from torchtrend.server.services import alerts, workers

CHANNELS = {"releases": "Releases", "rc": "Release candidates", "nightlies": "Nightlies"}
MAX_WAITING_RUNS = 8  # each says why it waits; the page of runs has the rest


def page(visit: Visit) -> Page:
    alive, backlog = workers.alive(visit.service), workers.backlog(visit.service)
    busy = sum(worker.run is not None for worker in alive)
    title = f"{formatting.count(len(alive), 'worker')}, {busy or 'none'} busy"
    jobs = sum(jobs for _, jobs, _ in backlog)
    status = f"{formatting.count(jobs, 'job')} in the queue." if jobs else "The queue is empty."
    header = heading(title if alive else "No workers", lead(status))
    panels: list[Panel] = [header, _workers(alive), _queue(visit, backlog), _testbeds(visit)]
    panels += [*_watches(visit), *_subscriptions(visit), *_rules(visit), _mail(visit)]
    return Page("Workers and alerts", panels, live=True)


def _workers(alive: Sequence[WorkerInfo]) -> Component:
    if not alive:
        hint = note("Runs wait until one starts, with the server's settings:")
        return panel("Workers", hint, copy_box("the command", "torchtrend worker --device cpu"))
    rows = (
        [stack(w.name, html.Small(str(w.testbed))), w.pool, run_link(w.run) or badges.state("idle")]
        for w in sorted(alive, key=lambda worker: worker.pool)
    )
    return panel("Workers", table("Workers", ["Worker", "Pool", "Doing"], rows))


def _queue(visit: Visit, backlog: Sequence[tuple[str | None, int, datetime]]) -> Component | None:
    rows = [
        [pool or "any", formatting.count(jobs, "job"), formatting.moment(since)]
        for pool, jobs, since in backlog
    ]
    queues = table("Queue", ["Pool", "Waiting", "Oldest run"], rows)
    if not rows:
        return None
    active = reports.active_overviews(visit.database, PAGE_ROWS)
    waiting = [run for run in active if run.waiting][:MAX_WAITING_RUNS]
    reasons = run_status.runs_table(visit, waiting) if waiting else None
    return panel("Queue", queues, reasons, aside=link("Runs →", "/runs"))


def _testbeds(visit: Visit) -> Component | None:
    rows = [
        [
            link(testbed.name, address("/", testbed=testbed.id)),
            formatting.count(len(testbed.builds), "build"),
            f"to {max(testbed.builds, key=lambda build: (not build.dropped, build.order)).name}",
        ]
        for testbed in visit.testbeds
    ]
    testbeds = table("Testbeds", ["Testbed", "Measured", "Newest"], rows)
    return panel("Testbeds", testbeds) if rows else None


def _watches(visit: Visit) -> list[Panel]:
    rows = []
    for watch in alerts.list_all(visit.service, Watch):
        name, toggle = f"watch {watch.id}", "resume" if watch.paused else "pause"
        followed = f"The branch {watch.branch}" if watch.branch else CHANNELS[watch.channel]
        subject = f"{followed}: {', '.join(watch.workloads)}"
        state = badges.state("paused" if watch.paused else "failed" if watch.error else "watching")
        polled = formatting.moment(watch.polled_at) if watch.polled_at else "never"
        buttons = row(
            button("Ask now", "poll", watch.id, about=f"for {name}"),
            button(toggle.capitalize(), toggle, watch.id, about=name),
            button("Delete", "delete_watch", watch.id, about=name),
        )
        where = watch.pool or f"any {watch.device}"
        rows.append(
            [stack(subject, html.Small(watch.error or watch.notice)), where, state, polled, buttons]
        )
    columns = ["Watch", "Where", "State", "Last asked", "Change"]
    if_empty = (
        "Add one, and each new torch version or commit is measured against the one before it."
    )
    form = _form(
        "watch",
        controls.picker("Channel", "watch", "channel", CHANNELS, "releases"),
        field("Or a branch", "watch", "branch", example="main"),
        controls.workloads_picker(visit, "watch", "a branch's programs"),
        controls.device_picker(visit, "watch"),
        field("Past builds", "watch", "backfill", "0", mode="numeric"),
        button("Add a watch", "watch", main=True),
    )
    return [_table_panel("Watches", columns, rows, if_empty), form]


def _subscriptions(visit: Visit) -> list[Panel]:
    preset = [(email, "TORCHTREND_ALERT_TO") for email in alerts.standing_recipients(visit.service)]
    preset += [(hook.name, hook.setting) for hook in webhooks.configured(visit.service.settings)]
    rows: list[list[Child]] = [
        [name, "all", "any size", html.Small(f"Set by {setting}")] for name, setting in preset
    ]
    for subscription in alerts.list_all(visit.service, Subscription):
        email, device, min_change = subscription.email, subscription.device, subscription.min_change
        cases = f"{subscription.pattern} on {device}" if device else subscription.pattern
        size = f"from {min_change * 100:g} %" if min_change else "any size"
        name = f"the subscription of {email}"
        delete = button("Delete", "delete_subscription", subscription.id, about=name)
        rows.append([email, cases, size, delete])
    columns = ["Address", "Cases", "Slowdowns", "Change"]
    if_empty = "Nobody gets mail yet. Subscribe to hear of new, worsened and fixed regressions."
    form = _form(
        "subscribe",
        field("Address", "subscribe", "email", example="team@example.com", mode="email"),
        field("Cases", "subscribe", "pattern", "all"),
        field("From, in %", "subscribe", "percent", "0", mode="numeric"),
        button("Subscribe", "subscribe", main=True),
        controls.pattern_preview("subscribe"),
    )
    return [_table_panel("Subscriptions", columns, rows, if_empty), form]


def _rules(visit: Visit) -> list[Panel]:
    rows = [
        [
            stack(html.Code(rule.pattern), html.Small(rule.note)),
            METRICS[rule.metric].title if rule.metric else "",
            {True: "muted", False: "not muted", None: ""}[rule.muted],
            f"{rule.threshold * 100:g} %" if rule.threshold else "",
            button("Delete", "delete_rule", rule.id, about=f"the rule for {rule.pattern}"),
        ]
        for rule in alerts.list_all(visit.service, Rule)
    ]
    columns = ["Cases", "Metric", "Muting", "Threshold", "Change"]
    if_empty = "A rule mutes some cases, or gives them a threshold of their own."
    form = _form(
        "rule",
        field("Cases of the rule", "rule", "pattern", example="op_fft*, torch.sinh"),
        controls.picker("Metric", "rule", "metric", controls.METRIC_OPTIONS, ""),
        field("Threshold, in %", "rule", "percent", example="mute", mode="numeric"),
        button("Add a rule", "rule", main=True),
        controls.pattern_preview("rule"),
    )
    return [_table_panel("Rules", columns, rows, if_empty), form]


def _mail(visit: Visit) -> Component:
    mails, pager = fetch_page(visit, partial(alerts.mails, visit.service))
    rows = [
        [
            stack(link(mail.subject, f"/api/v1/mails/{mail.id}/html"), html.Small(mail.error)),
            mail.recipient or "nobody",
            badges.state(mail.state),
            formatting.moment(mail.sent_at or mail.created_at),
        ]
        for mail in mails
    ]
    settings, hint = visit.service.settings, None
    webhooks_suffice = webhooks.configured(settings) and all(m.state != "kept" for m in mails)
    if settings.smtp_url is None and not webhooks_suffice:
        hint = note("Mail is only kept here. Set TORCHTREND_SMTP_URL to send it.")
    if_empty = "No mail yet. It comes when a run has news."
    return _table_panel("Mail", ["Subject", "To", "State", "When"], rows, if_empty, pager, hint)


def _table_panel(
    title: str, columns: list[str], rows: Sequence[Sequence[object]], if_empty: str, *footer: Child
) -> Component:
    return panel(title, table(title, columns, rows) if rows else note(if_empty), *footer)


def _form(action: str, *fields: Child) -> FormPanel:
    """Return a form that looks like the lower part of the panel before it."""
    return FormPanel(row(controls.form(*fields), css="panel under"), action)
