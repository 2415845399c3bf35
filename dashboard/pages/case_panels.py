"""What a case's trend has beside its chart: variants, phases, sweeps, memory and findings."""

from collections.abc import Sequence

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import readings as figures
from torchtrend.dashboard.figures.style import Figure
from torchtrend.dashboard.parts import lists
from torchtrend.dashboard.parts.layout import Child, Panel, graph, link, panel, row, table
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import findings, relatives
from torchtrend.history.relatives import Relative
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.builds import KnownBuild
from torchtrend.model.comparisons import Comparison
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.trends import Reading, Trend

MOST_BUILDS, BUILDS_IN_A_SWEEP, MOST_SWEEPS = 20, 3, 2


def case_panels(
    visit: Visit, testbed: KnownTestbed, trend: Trend, builds: Sequence[KnownBuild]
) -> list[Panel]:
    builds, case = builds[-MOST_BUILDS:], trend.case or ""
    ids, names = [build.id for build in builds], [testbed.names[build.id] for build in builds]
    kin = relatives.of(visit.database, testbed.id, case, trend.revision or "", ids)
    sweeps = list(kin.sweeps.items())[:MOST_SWEEPS]
    near = {one.series_id for one in (kin.own, *(one for _, its in sweeps for one in its))}
    known = findings.find(visit.database, testbed, builds, near)

    def href(name: str) -> str:
        return address("/trend", case=name, testbed=testbed.id)

    def chart(
        title: str,
        figure: Figure,
        others: Sequence[tuple[str, Relative]] = (),
        note: str = "As last measured",
    ) -> Component:
        links = [link(words, href(one.case.name)) for words, one in others if one != kin.own]
        drawn = graph(f"{case}/{testbed.id}/{title}", figure, f"{title}, of {case}")
        aside = html.Span(note, className="quiet")
        also: Child = row(html.Span("Open"), *links, kind="row quiet") if links else None
        return panel(title, drawn, also, aside=aside, half=True)

    def readings(of: Relative) -> list[Reading]:
        return [of.readings.get(id, Reading()) for id in ids]

    own, charts = readings(kin.own), []
    if len(kin.variants) > 1:
        labelled = [(one.case.variant or "", one) for one in kin.variants]
        lines = {name: [reading.seconds for reading in readings(one)] for name, one in labelled}
        charts.append(chart("Variants", figures.lines(names, lines), labelled))
    if phases := dict.fromkeys(name for reading in own for name in reading.phases):
        stacked = {name: [reading.phases.get(name) for reading in own] for name in phases}
        charts.append(chart("Phases", figures.phases(names, stacked)))
    for name, its in sweeps:
        sizes = {one.case.name: one.case.size(name) for one in its}
        cliffs = [sizes[one.case] for one in known if one.kind == "cliff" and one.case in sizes]
        lines = {
            names[at]: [readings(one)[at].seconds for one in its]
            for at in reversed(range(len(ids))[-BUILDS_IN_A_SWEEP:])
        }
        figure = figures.sweep(name, list(sizes.values()), lines, cliffs)
        labelled = [(f"{name}={one.case.params[name]}", one) for one in its]
        charts.append(chart(f"Against {name}", figure, labelled))
    if any(reading.device_seconds for reading in own):
        lines = {
            "wall": [reading.seconds for reading in own],
            "host": [reading.host_seconds for reading in own],
            "device": [reading.device_seconds for reading in own],
        }
        charts.append(chart("Host against device", figures.lines(names, lines)))
    charts += _metric_panels(case, names, own)
    mine = [one for one in known if one.case == case or one.kind == "cliff"]
    return [panel("Findings", lists.findings(visit, mine, href)) if mine else None, *charts]


def metric_panel(
    case: str, metric: Metric, builds: Sequence[str], readings: Sequence[Reading]
) -> Component:
    title = f"{METRICS[metric].title} {METRICS[metric].per}".strip()
    figure = figures.metric(builds, metric, [one.metrics.get(metric) for one in readings])
    aside = html.Span(
        "As last measured. Changes below the floor are drawn level", className="quiet"
    )
    return panel(
        title, graph(f"{case}/{metric}", figure, f"{title}, of {case}"), aside=aside, half=True
    )


def _metric_panels(
    case: str, builds: Sequence[str], readings: Sequence[Reading]
) -> list[Component]:
    """A chart for each metric that reaches its floor, and a line for each other one."""
    panels, calm = [], []
    for name, metric in METRICS.items():
        values = [one.metrics[name] for one in readings if name in one.metrics]
        if any(value and value >= metric.floor for value in values):
            panels.append(metric_panel(case, name, builds, readings))
        elif values:
            bound = (
                f"Below {formatting.amount(name, metric.floor)} {metric.per}"
                if metric.floor
                else "None"
            )
            calm.append([metric.title, bound, f"{len(values)} of {len(builds)}"])
    listed = table("Other metrics", ["Metric", "Seen", "In builds"], calm, "wrapping")
    return panels + [panel("Too small to draw", listed, half=True)] * bool(calm)


def other_results(found: Sequence[Comparison]) -> Component:
    rows = (
        [
            f"{one.baseline} → {one.candidate}",
            one.difference or "The run did not record how. Measure the case again to see it.",
        ]
        for one in found
    )
    return panel(
        "How the results differ", table("Differences", ["Builds", "How"], rows, "wrapping")
    )
