"""The panel that says which version is the best for some cases."""

from collections.abc import Collection

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import badges
from torchtrend.dashboard.parts.layout import link, note, panel, row, table
from torchtrend.dashboard.visit import Visit
from torchtrend.history import heatmap, pairs
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.tracking.ranking import TIE, Ranking


def best_version(
    visit: Visit, testbed: KnownTestbed, pair: pairs.Pair, cases: Collection[str] | None
) -> Component | None:
    summary = pair.summary
    old, new = summary.baseline, summary.candidate
    # The rows of the pair's two builds take their ratio from it, and so agree with the heading.
    ratio = summary.ratio if summary.ratio is None or formatting.has_moved(summary) else 1
    builds = [build for name in (old, new) if (build := testbed.find(name))]
    builds = builds or testbed.releases[-1:]
    if (ranking := heatmap.ranking(visit.database, testbed, builds, cases, ratio)) is None:
        return None
    if ranking.best is None:
        why = (
            f"{ranking.unsure:,} of {formatting.count(ranking.cases, 'case')} changed by an amount "
            "that is unsure, which could decide it. Measure them again with a larger budget."
        )
        return panel("No version can be called the best yet", note(why), half=True)
    best, answer = testbed.names[ranking.best], pair.decision.answer
    title, best_label = f"{best} is the best for these workloads", "best"
    if best == new and pair.comparisons and answer != "safe":
        safety = "not safe" if answer == "not_safe" else "not known to be safe"
        title = f"{new} is as fast as any on average, but {safety} to move to"
        best_label = "fastest"
    method = f"Geometric mean of {formatting.count(ranking.cases, 'case')}, from version to version"
    method += f", and directly from {old} to {new}." if ratio else "."
    if ranking.unsure:
        method += f" {ranking.unsure:,} have an unsure step, which counts as no change."
    return panel(title, _table(visit, testbed, ranking, best_label), note(method), half=True)


def _table(visit: Visit, testbed: KnownTestbed, ranking: Ranking, best_label: str) -> Component:
    rows, slowest = [], max(ranking.ratios.values())
    for id, ratio in reversed(ranking.ratios.items()):
        text = formatting.change(ratio) if ratio > TIE else "as fast"
        failing = ranking.failing[id]
        standing = row(
            html.B(best_label) if id == ranking.best and ratio <= TIE else text,
            badges.verdict("fails", f"{failing:,} not run") if failing else None,
        )
        name = link(testbed.names[id], visit.with_query(candidate=testbed.names[id]))
        rows.append([name, standing, html.Meter(value=f"{ratio / slowest:.3f}", title="Time")])
    return table("Ranking", ["Version", "Against the fastest", "Time"], rows, "ranking")
