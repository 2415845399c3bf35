"""The panels below a case's trend: its other metrics, findings, variants, phases and sweeps."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import readings as figures
from torchtrend.dashboard.figures.style import Figure
from torchtrend.dashboard.parts import badges, results, tables, trend_chart
from torchtrend.dashboard.parts.layout import Panel, graph, link, note, panel, row, run_link, table
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import findings, relatives
from torchtrend.history.relatives import Relative, Relatives
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.history.trends import CaseHistory
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Timing
from torchtrend.model.regressions import Regression
from torchtrend.model.trends import Trend

MAX_BUILDS = 20  # more do not fit into half a page's width


def other_metrics(
    visit: Visit, testbed: KnownTestbed, trends: Sequence[Trend], regressions: Sequence[Regression]
) -> Component | None:
    """Return a chart for each metric that has moved, and one table of the others."""
    panels, rows = [], []
    for trend in trends:
        changes = [point.delta.change for point in trend.points if point.delta]
        if any(change.has_worsened or change.verdict == "better" for change in changes):
            content = trend_chart.content(testbed, trend, regressions, small=True)
            summary = note(formatting.trend_summary(trend))
            panels.append(panel(trend_chart.title(trend), summary, *content))
        elif changes:
            name = link(formatting.trend_title(trend), visit.with_query(metric=trend.metric))
            verdicts = Counter(map(formatting.change_verdict, changes))
            counts = "; ".join(f"{verdict} in {number}" for verdict, number in verdicts.items())
            rows.append([name, counts, formatting.metric_step(changes[-1])])
    if rows:
        others = table(
            "Other metrics", ["Metric", "Its comparisons", "In the last"], rows, "wrapping"
        )
        panels.append(panel("Other metrics", others))
    return row(*panels, css="halves") if panels else None


def relative_panels(visit: Visit, history: CaseHistory) -> list[Panel]:
    testbed, case = history.testbed, history.case
    if (family := relatives.find(visit.database, testbed, case, history.revision)) is None:
        return []
    sweeps = dict(list(family.sweeps.items())[:2])
    series_ids = {r.series_id for group in [[family.own], *sweeps.values()] for r in group}
    builds = [build for build in testbed.builds if build.id in history.points][-MAX_BUILDS:]
    nearby = findings.find(visit.database, testbed, builds, series_ids)
    own = [finding for finding in nearby if finding.case == case or finding.kind == "cliff"]
    listing = panel("Findings", tables.findings(own, partial(badges.trend_link, visit, testbed.id)))
    cliffs = [finding.case for finding in nearby if finding.kind == "cliff"]
    chart = partial(_chart, testbed, family)
    panels: list[Panel] = [
        listing if own else None,
        *(chart(*parts) for parts in _across_builds(testbed, family)),
    ]
    for parameter, sweep in sweeps.items():
        sizes = {relative.case.name: relative.case.size(parameter) for relative in sweep}
        newest = reversed(family.builds[-3:])
        seconds = {
            testbed.names[id]: [_timing(r, id).seconds or None for r in sweep] for id in newest
        }
        cliff_sizes = [sizes[name] for name in cliffs if name in sizes]
        figure = figures.sweep(parameter, list(sizes.values()), seconds, cliff_sizes)
        linked = {f"{parameter}={relative.case.params[parameter]}": relative for relative in sweep}
        panels.append(chart(f"Against {parameter}", figure, linked))
    return panels


def _across_builds(
    testbed: KnownTestbed, family: Relatives
) -> Iterator[tuple[str, Figure, Mapping[str, Relative]]]:
    """Yield the title, the figure and the cases to link to of each chart that the case has."""
    ids = family.builds[-MAX_BUILDS:]
    names, timings = [testbed.names[id] for id in ids], [_timing(family.own, id) for id in ids]
    if len(family.variants) > 1:
        variants = {relative.case.variant or "": relative for relative in family.variants}
        seconds = {
            name: [_timing(variants[name], id).seconds or None for id in ids] for name in variants
        }
        yield "Variants", figures.lines(names, seconds), variants
    sides = family.own.measurements
    by_build = [sides[id].phases if id in sides else {} for id in ids]
    if phases := dict.fromkeys(phase for of_build in by_build for phase in of_build):
        seconds = {
            name: [of[name].seconds if name in of else None for of in by_build] for name in phases
        }
        yield "Phases", figures.phases(names, seconds), {}
    if any(timing.device_seconds for timing in timings):
        seconds = {
            "wall": [timing.seconds or None for timing in timings],
            "host": [timing.host_seconds for timing in timings],
            "device": [timing.device_seconds for timing in timings],
        }
        yield "Host against device", figures.lines(names, seconds), {}


def _timing(relative: Relative, build_id: int) -> Timing:
    side = relative.measurements.get(build_id)
    return (side.timing if side else None) or Timing(0)


def _chart(
    testbed: KnownTestbed,
    family: Relatives,
    title: str,
    figure: Figure,
    linked: Mapping[str, Relative],
) -> Component:
    links = [
        link(label, address("/trend", case=relative.case.name, testbed=testbed.id))
        for label, relative in linked.items()
        if relative is not family.own
    ]
    case = family.own.case.name
    plot = graph(f"{case}/{testbed.id}/{title}", figure, f"{title}, of {case}")
    footer = row(note("Open"), *links, css="row quiet") if links else None
    return panel(title, plot, footer, aside=note("All from ", run_link(family.run)), half=True)


def other_results_panel(comparisons: Sequence[Comparison]) -> Component:
    return panel("How the results differ", *other_results(comparisons))


def other_results(comparisons: Sequence[Comparison]) -> list[Component]:
    def how(comparison: Comparison) -> str:
        if (check := comparison.results) and (check.what or check.reason):
            return " ".join(formatting.on_results(comparison))
        return "The run did not record how. Measure the case again to see it."

    rows = ([" → ".join(c.pair), how(c)] for c in comparisons)
    differences = table("Differences", ["Builds", "How"], rows, "wrapping")
    return [differences, *results.evidence(comparisons[-1])]
