"""Which version is the best for some cases."""

from collections.abc import Collection

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts import marks
from torchtrend.dashboard.parts.layout import link, panel, quiet, row, table
from torchtrend.dashboard.visit import Visit
from torchtrend.history import heatmap, pairs
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.tracking.ranking import TIE, Ranking


def best_version(
    visit: Visit, testbed: KnownTestbed, pair: pairs.Pair, cases: Collection[str] | None
) -> Component | None:
    """Its rows for the two builds have the ratio that the page's heading gives."""
    summary = pair.summary
    old, new = summary.baseline, summary.candidate
    ratio = summary.ratio if formatting.has_moved(summary) else summary.ratio and 1
    known = [build for name in (old, new) if (build := testbed.find(name))]
    found = heatmap.ranking(visit.database, testbed, known or testbed.releases[-1:], cases, ratio)
    if found is None:
        return None
    if found.best is None:
        why = (
            f"{found.unsure:,} of {formatting.count(found.cases, 'case')} changed by an amount "
            "that is unsure, which could decide it. Measure them again with a larger budget."
        )
        return panel("No version can be called the best yet", quiet(why), half=True)
    name, answer = testbed.names[found.best], pair.decision.answer
    title, best = f"{name} is the best for these workloads", "best"
    if name == new and pair.comparisons and answer != "safe":
        safety = "not safe" if answer == "not_safe" else "not known to be safe"
        title, best = f"{new} is as fast as any on average, but {safety} to move to", "fastest"
    how = f"Geometric mean of {formatting.count(found.cases, 'case')}, from version to version"
    how += f", and directly from {old} to {new}." if ratio else "."
    if found.unsure:
        how += f" {found.unsure:,} have an unsure step, which counts as no change."
    return panel(title, _table(visit, testbed, found, best), quiet(how), half=True)


def _table(visit: Visit, testbed: KnownTestbed, found: Ranking, best: str) -> Component:
    rows, slowest = [], max(found.ratios.values())
    for id, ratio in reversed(found.ratios.items()):
        words = formatting.change(ratio) if ratio > TIE else "as fast"
        failing = found.failing[id]
        standing = row(
            html.B(best) if id == found.best and ratio <= TIE else words,
            marks.badge("fails", f"{failing:,} not run") if failing else None,
        )
        name = link(testbed.names[id], visit.changed(candidate=testbed.names[id]))
        rows.append([name, standing, html.Meter(value=f"{ratio / slowest:.3f}", title="Time")])
    return table("Ranking", ["Version", "Against the fastest", "Time"], rows, "ranking")
