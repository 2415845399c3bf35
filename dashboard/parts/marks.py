"""How verdicts look. Each has a sign and words of its own, so colour never carries it alone."""

from collections.abc import Callable, Mapping

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts.layout import link, row
from torchtrend.dashboard.visit import Visit
from torchtrend.model.comparisons import Comparison, Kind
from torchtrend.model.deltas import MARKS, Mark, marks_of
from torchtrend.model.metrics import METRICS
from torchtrend.model.regressions import Regression

SIGNS: dict[Mark, str] = {
    "broken": "✕",
    "differs": "≠",
    "slower": "▲",
    "worse": "■",
    "faster": "▼",
    "unsure": "?",
    "same": "=",
    "fails": "∅",
}
WORDS: dict[Mark, str] = {
    **{mark: mark for mark in MARKS},
    "broken": "newly failing",
    "differs": "other results",
    "worse": "worse in other metrics",
    "fails": "not run",
}


def badge(mark: Mark, text: str | None = None) -> Component:
    return html.Span(f"{SIGNS[mark]} {text or WORDS[mark]}", className=f"badge {mark}")


def of_comparison(found: Comparison) -> Component:
    """What piles up comes first."""
    timed = [
        badge(mark, None if mark == "differs" else formatting.verdict(found))
        for mark in marks_of(found)
        if mark != "worse"
    ]
    worse = [
        badge("worse", METRICS[one.metric].harm)
        for one in found.worse_changes
        if one is not found.time
    ]
    first = len(found.piling_up)
    return row(*worse[:first], *timed, *worse[first:], kind="badges")


def of_regression(found: Regression) -> Component:
    harm = formatting.harm(found.kind, found.ratio, found.change)
    return badge(of_kind(found.kind), None if found.kind == "differs" else harm)


def of_kind(kind: Kind) -> Mark:
    return next((mark for mark in MARKS if mark == kind), "worse")


def state(name: str) -> Component:
    return html.Span(name, className=f"state {name}")


def muted(visit: Visit, case: str) -> Component | None:
    why = "A rule mutes it, so it opens no regression and sends no mail"
    return link("muted", "/workers", "state muted", title=why) if visit.muted(case) else None


def counts(marks: Mapping[Mark, int]) -> str:
    return ", ".join(f"{marks[mark]:,} {WORDS[mark]}" for mark in MARKS if marks.get(mark))


def tiles(marks: Mapping[Mark, int], href: Callable[[Mark], str]) -> Component:
    always = ("slower", "faster", "unsure", "same")
    return row(
        *(
            link(
                [f"{SIGNS[mark]} ", html.B(f"{marks.get(mark, 0):,}"), f" {WORDS[mark]}"],
                href(mark),
                f"tile {mark if marks.get(mark) else 'none'}",
            )
            for mark in MARKS
            if marks.get(mark) or mark in always
        ),
        kind="tiles",
    )
