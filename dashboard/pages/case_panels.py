"""The panels below a case's trend: its findings, variants, phases, sweeps and other metrics."""

from collections.abc import Mapping, Sequence

from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import readings as figures
from torchtrend.dashboard.figures.style import Figure
from torchtrend.dashboard.parts import results, tables
from torchtrend.dashboard.parts.layout import Panel, graph, link, note, panel, row, table
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import findings, relatives
from torchtrend.history.relatives import Relative
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.builds import KnownBuild
from torchtrend.model.comparisons import Comparison
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.trends import Reading, Trend


def case_panels(
    visit: Visit, testbed: KnownTestbed, trend: Trend, builds: Sequence[KnownBuild]
) -> list[Panel]:
    builds, case = builds[-20:], trend.case or ""  # more do not fit into half a page's width
    ids, names = [build.id for build in builds], [testbed.names[build.id] for build in builds]
    family = relatives.find(visit.database, testbed.id, case, trend.revision or "", ids)
    sweeps = dict(list(family.sweeps.items())[:2])
    series_ids = {r.series_id for group in [[family.own], *sweeps.values()] for r in group}
    nearby_findings = findings.find(visit.database, testbed, builds, series_ids)
    own_findings = [f for f in nearby_findings if f.case == case or f.kind == "cliff"]
    cliffs = [finding.case for finding in nearby_findings if finding.kind == "cliff"]

    def chart(title: str, figure: Figure, linked: Mapping[str, Relative]) -> Component:
        links = [
            link(label, address("/trend", case=relative.case.name, testbed=testbed.id))
            for label, relative in linked.items()
            if relative != family.own
        ]
        plot = graph(f"{case}/{testbed.id}/{title}", figure, f"{title}, of {case}")
        footer = row(note("Open"), *links, css="row quiet") if links else None
        return panel(title, plot, footer, aside=note("As last measured"), half=True)

    def reading(relative: Relative, build_id: int) -> Reading:
        return relative.readings.get(build_id, Reading())

    findings_panel = panel("Findings", tables.findings(visit, own_findings, testbed.id))
    panels = [findings_panel if own_findings else None]
    readings = [reading(family.own, id) for id in ids]
    if len(family.variants) > 1:
        variants = {relative.case.variant or "": relative for relative in family.variants}
        seconds = {name: [reading(variants[name], id).seconds for id in ids] for name in variants}
        panels.append(chart("Variants", figures.lines(names, seconds), variants))
    if phases := dict.fromkeys(phase for r in readings for phase in r.phases):
        seconds = {phase: [r.phases.get(phase) for r in readings] for phase in phases}
        panels.append(chart("Phases", figures.phases(names, seconds), {}))
    for parameter, sweep in sweeps.items():
        sizes = {relative.case.name: relative.case.size(parameter) for relative in sweep}
        newest = reversed(ids[-3:])
        seconds = {testbed.names[id]: [reading(r, id).seconds for r in sweep] for id in newest}
        cliff_sizes = [sizes[name] for name in cliffs if name in sizes]
        figure = figures.sweep(parameter, list(sizes.values()), seconds, cliff_sizes)
        linked = {f"{parameter}={relative.case.params[parameter]}": relative for relative in sweep}
        panels.append(chart(f"Against {parameter}", figure, linked))
    if any(r.device_seconds for r in readings):
        seconds = {
            "wall": [r.seconds for r in readings],
            "host": [r.host_seconds for r in readings],
            "device": [r.device_seconds for r in readings],
        }
        panels.append(chart("Host against device", figures.lines(names, seconds), {}))
    return [*panels, *_metric_panels(case, names, readings)]


def metric_title(metric: Metric, *, per_step: bool) -> str:
    definition = METRICS[metric]
    return f"{definition.title} {definition.per_step if per_step else definition.per}".strip()


def _has_steps(readings: Sequence[Reading]) -> bool:
    return any("step" in reading.metrics for reading in readings)


def metric_panel(
    case: str, metric: Metric, builds: Sequence[str], readings: Sequence[Reading]
) -> Component:
    figure = figures.metric(builds, metric, [reading.metrics.get(metric) for reading in readings])
    title = metric_title(metric, per_step=_has_steps(readings))
    plot = graph(f"{case}/{metric}", figure, f"{title}, of {case}")
    aside = note("As last measured. Changes below the floor are drawn level")
    return panel(title, plot, aside=aside, half=True)


def _metric_panels(
    case: str, builds: Sequence[str], readings: Sequence[Reading]
) -> list[Component]:
    """Return a chart for each metric that reaches its floor, and one table of the others."""
    panels, rows = [], []
    for name, metric in METRICS.items():
        values = [reading.metrics[name] for reading in readings if name in reading.metrics]
        if any(value and value >= metric.floor for value in values):
            panels.append(metric_panel(case, name, builds, readings))
        elif values:
            per = metric.per_step if _has_steps(readings) else metric.per
            bound = f"Below {formatting.amount(name, metric.floor)} {per}"
            in_builds = f"{len(values)} of {len(builds)}"
            rows.append([metric.title, bound if metric.floor else "None", in_builds])
    if rows:
        others = table("Other metrics", ["Metric", "Seen", "In builds"], rows, "wrapping")
        panels.append(panel("Too small to draw", others, half=True))
    return panels


def other_results_panel(comparisons: Sequence[Comparison]) -> Component:
    def how(comparison: Comparison) -> str:
        if (check := comparison.results) and (check.what or check.reason):
            return " ".join(formatting.on_results(comparison))
        return "The run did not record how. Measure the case again to see it."

    rows = ([" → ".join(c.pair), how(c)] for c in comparisons)
    differences = table("Differences", ["Builds", "How"], rows, "wrapping")
    return panel(
        "How the results differ",
        differences,
        *(part for c in comparisons[-1:] for part in results.evidence(c)),
    )
