"""How verdicts look. Each has a sign and words of its own, so colour never carries it alone."""

from collections.abc import Callable, Mapping

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts.layout import link, row
from torchtrend.dashboard.visit import Visit
from torchtrend.model.deltas import MARKS, Mark, marks_of
from torchtrend.model.regressions import Regression
from torchtrend.model.report import Comparison

SIGNS: dict[Mark, str] = {
    "broken": "✕",
    "differs": "≠",
    "slower": "▲",
    "faster": "▼",
    "unsure": "?",
    "same": "=",
    "fails": "∅",
}
WORDS: dict[Mark, str] = {
    **{mark: mark for mark in MARKS},
    "broken": "newly failing",
    "differs": "other results",
    "fails": "not run",
}


def badge(mark: Mark, text: str | None = None) -> Component:
    return html.Span(f"{SIGNS[mark]} {text or WORDS[mark]}", className=f"badge {mark}")


def of_comparison(found: Comparison) -> Component:
    badges = (
        badge(m, None if m == "differs" else formatting.verdict(found)) for m in marks_of(found)
    )
    return row(*badges, kind="badges")


def of_regression(found: Regression) -> Component:
    return badge(
        found.kind, None if found.kind == "differs" else formatting.harm(found.kind, found.ratio)
    )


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
