"""Watches, subscriptions, rules and mail."""

from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import controls, marks, patterns, pickers
from torchtrend.dashboard.parts.controls import button, field
from torchtrend.dashboard.parts.layout import (
    PAGE_ROWS,
    Child,
    Panel,
    Steady,
    link,
    offset,
    pager,
    panel,
    quiet,
    row,
    table,
)
from torchtrend.dashboard.visit import Visit
from torchtrend.server.mail import webhooks
from torchtrend.server.services import alerts

CHANNELS = {"releases": "Releases", "nightlies": "Nightlies"}


def panels(visit: Visit) -> list[Panel]:
    watch = controls.form(
        controls.picker("Channel", "watch", "channel", CHANNELS, "releases"),
        pickers.workloads(visit, "watch"),
        pickers.where(visit, "watch"),
        field("Also the last", "watch", "backfill", "0", keys="numeric"),
        button("Add a watch", "watch", main=True),
    )
    subscribe = controls.form(
        field("Address", "subscribe", "email", example="team@example.com", keys="email"),
        field("Cases", "subscribe", "pattern", "all"),
        field("From, in %", "subscribe", "percent", "0", keys="numeric"),
        button("Subscribe", "subscribe", main=True),
        patterns.preview_place("subscribe"),
    )
    rule = controls.form(
        field("Cases of the rule", "rule", "pattern", example="op_fft*, torch.sinh"),
        controls.picker("Metric", "rule", "metric", {"": "Any", **controls.METRIC_NAMES}, ""),
        field("Threshold, in %", "rule", "percent", example="mute", keys="numeric"),
        button("Add a rule", "rule", main=True),
        patterns.preview_place("rule"),
    )
    return [
        *(_watches(visit), _under(watch, "watch")),
        *(_subscriptions(visit), _under(subscribe, "subscribe")),
        *(_rules(visit), _under(rule, "rule")),
        _mail(visit),
    ]


def _under(form: Component, action: str) -> Steady:
    return Steady(html.Div(form, className="panel under"), action)


def _listing(
    title: str, columns: Sequence[str], rows: Sequence[Sequence[object]], empty: str, *more: Child
) -> Component:
    return panel(title, table(title, columns, rows, "figures") if rows else quiet(empty), *more)


def _watches(visit: Visit) -> Component:
    rows = [
        [
            html.Div(
                [f"{CHANNELS[one.channel]}: {', '.join(one.workloads)}", html.Small(one.error)]
            ),
            one.pool or f"any {one.device}",
            marks.state("paused" if one.paused else "failed" if one.error else "watching"),
            formatting.moment(one.polled_at) if one.polled_at else "never",
            row(
                button("Ask now", "poll", one.id, about=f"for watch {one.id}"),
                button(
                    *(("Resume", "resume") if one.paused else ("Pause", "pause")),
                    one.id,
                    about=f"watch {one.id}",
                ),
                button("Delete", "delete_watch", one.id, about=f"watch {one.id}"),
            ),
        ]
        for one in alerts.all_watches(visit.service)
    ]
    empty = "Add one, and each new torch version is measured against the one before it."
    return _listing(
        "Watches", ["Watch", "Where", "State", "Index last asked", "Change"], rows, empty
    )


def _subscriptions(visit: Visit) -> Component:
    rows: list[list[Child]] = [
        [address, "all", "any size", html.Small("Set by TORCHTREND_ALERT_TO")]
        for address in alerts.standing_recipients(visit.service)
    ]
    rows += [
        [hook.name, "all", "any size", html.Small(f"Set by {hook.setting}")]
        for hook in webhooks.configured(visit.service.settings)
    ]
    rows += [
        [
            one.email,
            one.pattern + f" on {one.device}" * bool(one.device),
            f"from {one.min_change * 100:g} %" if one.min_change else "any size",
            button(
                "Delete", "delete_subscription", one.id, about=f"the subscription of {one.email}"
            ),
        ]
        for one in alerts.subscriptions(visit.service)
    ]
    empty = "Nobody gets mail yet. Subscribe to hear of new, worsened and fixed regressions."
    return _listing("Subscriptions", ["Address", "Cases", "Slowdowns", "Change"], rows, empty)


def _rules(visit: Visit) -> Component:
    rows = [
        [
            html.Div([html.Code(one.pattern), html.Small(one.note)]),
            controls.METRIC_NAMES[one.metric] if one.metric else "",
            {True: "muted", False: "not muted", None: ""}[one.muted],
            f"{one.threshold * 100:g} %" if one.threshold else "",
            button("Delete", "delete_rule", one.id, about=f"the rule for {one.pattern}"),
        ]
        for one in alerts.rules(visit.service)
    ]
    empty = "A rule mutes some cases, or gives them a threshold of their own."
    return _listing("Rules", ["Cases", "Metric", "Muting", "Threshold", "Change"], rows, empty)


def _mail(visit: Visit) -> Component:
    found = alerts.mails(visit.service, PAGE_ROWS + 1, offset(visit))
    rows = [
        [
            html.Div([link(one.subject, f"/api/v1/mails/{one.id}/html"), html.Small(one.error)]),
            one.recipient or "nobody",
            marks.state(one.state),
            formatting.moment(one.sent_at or one.created_at),
        ]
        for one in found[:PAGE_ROWS]
    ]
    settings = visit.service.settings
    by_webhook_alone = webhooks.configured(settings) and all(one.state != "kept" for one in found)
    unset = settings.smtp_url is None and not by_webhook_alone
    kept = quiet("Mail is only kept here. Set TORCHTREND_SMTP_URL to send it.") if unset else None
    columns, more = ["Subject", "To", "State", "When"], pager(visit, len(found) > PAGE_ROWS)
    return _listing("Mail", columns, rows, "No mail yet. It comes when a run has news.", more, kept)
