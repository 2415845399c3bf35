"""The panels for watches, subscriptions, rules and mail, on the page of workers."""

from collections.abc import Sequence
from functools import partial

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import badges, controls, patterns, pickers
from torchtrend.dashboard.parts.controls import button, field
from torchtrend.dashboard.parts.layout import (
    Child,
    FormPanel,
    Panel,
    link,
    note,
    panel,
    row,
    stack,
    table,
)
from torchtrend.dashboard.parts.paging import fetch_page
from torchtrend.dashboard.visit import Visit
from torchtrend.model.metrics import METRICS
from torchtrend.server.mail import webhooks
from torchtrend.server.services import alerts

CHANNELS = {"releases": "Releases", "nightlies": "Nightlies"}


def panels(visit: Visit) -> list[Panel]:
    return [*_watches(visit), *_subscriptions(visit), *_rules(visit), _mail(visit)]


def _watches(visit: Visit) -> list[Panel]:
    rows = []
    for watch in alerts.all_watches(visit.service):
        name, toggle = f"watch {watch.id}", "resume" if watch.paused else "pause"
        subject = f"{CHANNELS[watch.channel]}: {', '.join(watch.workloads)}"
        state = badges.state("paused" if watch.paused else "failed" if watch.error else "watching")
        polled = formatting.moment(watch.polled_at) if watch.polled_at else "never"
        buttons = row(
            button("Ask now", "poll", watch.id, about=f"for {name}"),
            button(toggle.capitalize(), toggle, watch.id, about=name),
            button("Delete", "delete_watch", watch.id, about=name),
        )
        where = watch.pool or f"any {watch.device}"
        rows.append([stack(subject, html.Small(watch.error)), where, state, polled, buttons])
    columns = ["Watch", "Where", "State", "Index last asked", "Change"]
    if_empty = "Add one, and each new torch version is measured against the one before it."
    form = _form(
        "watch",
        controls.picker("Channel", "watch", "channel", CHANNELS, "releases"),
        pickers.workloads(visit, "watch"),
        pickers.device(visit, "watch"),
        field("Also the last", "watch", "backfill", "0", mode="numeric"),
        button("Add a watch", "watch", main=True),
    )
    return [_table_panel("Watches", columns, rows, if_empty), form]


def _subscriptions(visit: Visit) -> list[Panel]:
    preset = [(email, "TORCHTREND_ALERT_TO") for email in alerts.standing_recipients(visit.service)]
    preset += [(hook.name, hook.setting) for hook in webhooks.configured(visit.service.settings)]
    rows: list[list[Child]] = [
        [name, "all", "any size", html.Small(f"Set by {setting}")] for name, setting in preset
    ]
    for subscription in alerts.subscriptions(visit.service):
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
        patterns.preview_line("subscribe"),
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
        for rule in alerts.rules(visit.service)
    ]
    columns = ["Cases", "Metric", "Muting", "Threshold", "Change"]
    if_empty = "A rule mutes some cases, or gives them a threshold of their own."
    form = _form(
        "rule",
        field("Cases of the rule", "rule", "pattern", example="op_fft*, torch.sinh"),
        controls.picker("Metric", "rule", "metric", controls.METRIC_OPTIONS, ""),
        field("Threshold, in %", "rule", "percent", example="mute", mode="numeric"),
        button("Add a rule", "rule", main=True),
        patterns.preview_line("rule"),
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
