"""A trend as a chart, with its notes and its table."""

from collections.abc import Sequence
from dataclasses import replace

from dash import html

from torchtrend import formatting
from torchtrend.dashboard.figures import trends as figures
from torchtrend.dashboard.parts import badges
from torchtrend.dashboard.parts.layout import (
    Child,
    collapsible,
    graph,
    note,
    run_link,
    stack,
    table,
)
from torchtrend.dashboard.parts.paging import PAGE_ROWS
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.comparisons import metric_of
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.regressions import Regression
from torchtrend.model.trends import Point, Trend

LATER_RELEASES = 3  # that are shown as gaps, of those in which a case was not measured


def title(trend: Trend) -> str:
    """Return words such as "Time of a step, against 2.6.0"."""
    mean = "Geometric mean" if METRICS[trend.metric].is_speed else "Mean"
    name = formatting.trend_title(trend)
    name = f"{mean} of {formatting.count(len(trend.cases), 'case')}" if trend.cases[1:] else name
    first = next((point.against for point in trend.points if point.against), None)
    return f"{name}, against {first}" if first else name


def content(
    testbed: KnownTestbed, trend: Trend, regressions: Sequence[Regression], *, small: bool = False
) -> list[Child]:
    """Return the chart, with those of the regressions marked that are in its metric."""
    trend = replace(trend, points=[*trend.points, *_later_releases(testbed, trend)])
    figure = figures.trend(
        trend, [r for r in regressions if _is_in(trend.metric, r)], 260 if small else 320
    )
    key = f"{trend.case or trend.op}/{trend.metric}/{testbed.id}"
    notes = formatting.trend_notes(trend)
    if any(point.delta and point.delta.mark == "unsure" for point in trend.points):
        notes.append("◇ is an unsure change.")
    plot = graph(key, figure, formatting.trend_summary(trend))
    listing = collapsible("The commits" if trend.branch else "As a table", _table(trend))
    return [plot, note(" ".join(notes)), listing]


def _is_in(metric: Metric, regression: Regression) -> bool:
    """True of a regression in the metric. A program's whole time holds those of its parts."""
    if regression.disputed:  # so the line does not have it
        return False
    own = metric_of(regression.kind)
    is_part = metric == "time" and METRICS[own].part_of_time
    return regression.kind != "differs" and (
        own == metric or is_part or regression.kind == "broken"
    )


def _later_releases(testbed: KnownTestbed, trend: Trend) -> list[Point]:
    last = testbed.build(trend.points[-1].build)
    later = [build for build in testbed.releases if build.released and last.precedes(build)]
    return [
        Point(build=testbed.names[build.id], version=build.version, measured=False)
        for build in later[-LATER_RELEASES:]
    ]


def _table(trend: Trend) -> Child:
    rows = []
    for point in reversed(trend.points[-PAGE_ROWS:]):
        figure: Child = point.gap or ("not compared" if point.measured else "not measured")
        if point.against == point.build:
            figure = "the start of the line"
        elif point.against:
            size = formatting.point_figure(trend.metric, point)
            figure = stack(size, html.Small(formatting.point_source(point)))
        about = point.commit and f"{point.commit.author}: {point.commit.subject}"
        cells: list[Child] = [
            stack(point.build, html.Small(about)) if about else point.build,
            figure,
        ]
        if delta := point.delta:
            verdict = badges.verdict(delta.mark, formatting.change_verdict(delta.change))
            source = html.Small([f"against {delta.baseline}, in ", run_link(delta.run)])
            cells += [stack(formatting.delta_figures(delta.change), source), verdict]
        rows.append(cells)
    columns = ["Build", "Since the start", "From the build before", "Verdict"]
    return table("Points", columns if trend.case else columns[:2], rows, "wrapping")
