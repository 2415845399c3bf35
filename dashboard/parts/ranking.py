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
from torchtrend.tracking.ranking import TIE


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
    rows, slowest = [], max(found.ratios.values())
    for id, ratio in reversed(found.ratios.items()):
        words = (
            "best" if id == found.best else formatting.change(ratio) if ratio > TIE else "as fast"
        )
        failing = (
            marks.badge("fails", f"{found.failing[id]:,} not run") if found.failing[id] else None
        )
        bar = html.Meter(value=f"{ratio / slowest:.3f}", title="Time")
        name = link(testbed.names[id], visit.changed(candidate=testbed.names[id]))
        rows.append([name, row(html.B(words) if id == found.best else words, failing), bar])
    how = f"Geometric mean of {formatting.count(found.cases, 'case')}, from version to version."
    if found.unsure:
        how += f" {found.unsure:,} have an unsure delta, which counts as no change."
    listed = table("Ranking", ["Version", "Against the fastest", "Time"], rows, "ranking")
    title = f"{testbed.names[found.best]} is the best for these workloads"
    if testbed.names[found.best] == new and pair.comparisons and pair.decision.answer != "safe":
        how_safe = "not safe" if pair.decision.answer == "not_safe" else "not known to be safe"
        title = f"{new} is as fast as any on average, but {how_safe} to move to"
    return panel(title, listed, quiet(how), half=True)
