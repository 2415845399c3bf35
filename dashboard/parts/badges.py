"""Badges for verdicts and states. A verdict has a sign and words, so it never rests on colour."""

from collections import Counter
from collections.abc import Callable, Iterable

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts.layout import link, row
from torchtrend.dashboard.visit import Visit, address
from torchtrend.model.comparisons import Comparison, Kind
from torchtrend.model.deltas import MARKS, Mark, marks_of, untold_by_time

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
    return verdict(mark, None if kind == "differs" else text)


def verdicts(comparison: Comparison) -> Component:
    """Return a badge for each harm, and the verdict on time if there is none or it is a gain."""
    badges, marks = [], marks_of(comparison)
    for kind in comparison.harms:
        change = comparison.change_of(kind)
        text = formatting.brief_harm(change) if change else formatting.harm(kind, None)
        # A slower program is counted as `slower`, so the part that holds its loss has that sign.
        is_lost_time = change and change not in untold_by_time(comparison)
        badges.append(harm("slower" if is_lost_time else kind, text))
    if not badges or "faster" in marks:
        badges.append(verdict(marks[-1], formatting.verdict(comparison)))
    return row(*badges, css="badges")


def state(name: str) -> Component:
    return html.Span(name, className=f"state {name}")


def muted(visit: Visit, case: str) -> Component | None:
    why = "A rule mutes it, so it opens no regression and sends no mail"
    return link("muted", "/workers", "state muted", title=why) if visit.is_muted(case) else None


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
