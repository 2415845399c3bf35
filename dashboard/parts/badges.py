"""Badges for verdicts and states. A verdict has a sign and words, so it never rests on colour."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import starmap

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts.layout import link, row
from torchtrend.dashboard.visit import Visit, address
from torchtrend.model.comparisons import Comparison, Kind
from torchtrend.model.decisions import Decision
from torchtrend.model.deltas import MARKS, Mark, marks_of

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
LABELS: dict[Mark, str] = {
    **{mark: mark for mark in MARKS},
    "broken": "newly failing",
    "differs": "other results",
    "worse": "worse in other metrics",
    "fails": "not run",
}


def verdict(mark: Mark, text: str | None = None) -> Component:
    return html.Span(f"{SIGNS[mark]} {text or LABELS[mark]}", className=f"badge {mark}")


def harm(kind: Kind, text: str) -> Component:
    mark: Mark = next((mark for mark in MARKS if mark == kind), "worse")
    mark = "slower" if kind == "step" else mark  # it is a program's leading metric
    return verdict(mark, None if kind == "differs" else text)


def verdicts(comparison: Comparison) -> Component:
    """Return a badge for each harm, and one for the verdict on speed."""
    return row(*starmap(verdict, formatting.marked_verdicts(comparison)), css="badges")


def answer(of: Decision) -> Component:
    mark = {"safe": "same", "not_safe": "slower", "unknown": "unsure"}[of.answer]
    return html.Span(formatting.ANSWERS[of.answer], className=f"badge {mark}")


def state(name: str) -> Component:
    return html.Span(name, className=f"state {name}")


def muted(visit: Visit, case: str) -> Component | None:
    why = "A rule mutes it, so it opens no regression and sends no mail"
    is_muted = not visit.on_reference and case in visit.mutes
    return link("muted", "/workers", "state muted", title=why) if is_muted else None


def case_link(visit: Visit, case: str, href: str) -> Component:
    """Return a case's name as a link, followed by a badge if the case is muted."""
    return html.Span([link(case, href, "name"), muted(visit, case)])


def trend_link(visit: Visit, testbed_id: int | None, case: str) -> Component:
    return case_link(visit, case, address("/trend", case=case, testbed=testbed_id))


def tiles(comparisons: Iterable[Comparison], href: Callable[..., str]) -> Component:
    """Return how many comparisons have each mark. Each tile links to `href(show=mark)`."""
    counts = Counter(mark for comparison in comparisons for mark in marks_of(comparison))
    links = (
        link(
            [f"{SIGNS[mark]} ", html.B(f"{counts[mark]:,}"), f" {LABELS[mark]}"],
            href(show=mark),
            f"tile {mark if counts[mark] else 'none'}",
        )
        for mark in MARKS
        if counts[mark] or mark in ("slower", "faster", "unsure", "same")
    )
    return row(*links, css="tiles")
