"""How a trend reads. A figure that is a sum along a chain always says so."""

from collections import defaultdict
from collections.abc import Sequence

from torchtrend.formatting.changes import amount, amount_with_interval, metric_harm, metric_step
from torchtrend.formatting.history import has_moved
from torchtrend.formatting.programs import metric_title
from torchtrend.formatting.units import change, count, first_line, interval, listed
from torchtrend.model.changes import Change
from torchtrend.model.metrics import METRICS, Metric
from torchtrend.model.trends import Point, Trend

MAX_LISTED_BUILDS = 4


def trend_title(trend: Trend) -> str:
    """Return the name of the metric, such as "Memory growth a step"."""
    per_step = any(point.delta and point.delta.change.per_step for point in trend.points)
    return metric_title(trend.metric, trend.program, per_step=per_step)


def trend_summary(trend: Trend) -> str:
    """Return a sentence on the last build that was measured, against the first of its line."""
    last = [point for point in trend.points if point.measured][-1]
    if last.gap:
        return f"It does not run in {last.build}."
    if last.value is None or last.against == last.build:
        return f"{trend_title(trend)}: {last.build} has not been compared with an older build."
    unit, chain = _unit(trend), _chain(trend, last)
    if not _is_clear(trend.metric, last):
        what = "No clear change" if last.mark in (None, "unsure") else "No change that counts"
        span = f"in {trend_title(trend).lower()} from {last.against} to {last.build}{chain}"
        return f"{what} {span}: {'ratio ' if last.ratio else ''}{point_figure(trend.metric, last)}."
    builds = f"in {last.build} than in {last.against}{chain}"
    if last.ratio:
        return f"{'On average ' if trend.cases[1:] else ''}{change(last.ratio)}{unit} {builds}."
    size = f"{amount(trend.metric, abs(last.value))} {'more' if last.value > 0 else 'less'}"
    return f"{trend_title(trend)}: {size} {builds}."


def harms_in_trends(trends: Sequence[Trend]) -> list[str]:
    """Return a sentence on the largest harm in each metric, unless the first's summary tells it."""
    harms = defaultdict(list)
    for trend in trends:
        point = _most_harmed(trend)
        if point is None or (trend.metric == "time" and trends[0].metric == "step"):
            continue
        last = [point for point in trend.points if point.measured][-1]
        assert point.delta
        is_told = trend is trends[0] and point is last and point.against == point.delta.baseline
        if not is_told:
            harms[point.delta.baseline, point.build].append(metric_harm(point.delta.change))
    return [f"From {old} to {new}, it {listed(harms[old, new])}." for old, new in harms]


def point_figure(metric: Metric, point: Point) -> str:
    """Return a point's ratio or amount with its interval, or nothing if it has none."""
    if point.added is None:
        return interval(point)
    return amount_with_interval(metric, point.added, point.low, point.high)


def point_source(point: Point) -> str:
    """Return words such as "against 2.6.0, chained through 2.7.1"."""
    through = f", chained through {_builds(point.through)}" if point.through else ""
    return f"against {point.against}{through}"


def delta_figures(of: Change) -> str:
    """Return a delta's two figures, and for a speed also their ratio."""
    return (
        f"{metric_step(of)}, ratio {interval(of)}"
        if METRICS[of.metric].is_speed
        else metric_step(of)
    )


def trend_notes(trend: Trend) -> list[str]:
    """Return sentences on why the line has gaps, where it starts afresh, and on edits."""
    reasons = defaultdict(list)
    for point in trend.points:
        if point.gap:
            reasons[f"No time in {{}}: {first_line(point.gap)}"].append(point.build)
        elif not point.measured:
            reasons["Not measured in {}."].append(point.build)
        elif point.value is None:
            reasons["No comparison of {} has this metric."].append(point.build)
        elif point.segment and point.against == point.build:
            reasons[
                "The line starts afresh at {}, which no run joins to the builds before."
            ].append(point.build)
        if point.edited:
            edit = "The line changes to other code at {}. Both sides of a comparison ran the same."
            reasons[edit].append(point.build)
    return [text.replace("{}", _builds(builds), 1) for text, builds in reasons.items()]


def _unit(trend: Trend) -> str:
    if trend.metric == "step" or (trend.program and trend.program.stopped):
        return " a step"
    return " as a whole" if trend.program and trend.program.steps_of else ""


def _most_harmed(trend: Trend) -> Point | None:
    """Return the point with the worst delta, of those whose spans hold no earlier harm."""
    places = {point.build: place for place, point in enumerate(trend.points)}
    harms = {
        place: point.delta
        for place, point in enumerate(trend.points)
        if point.delta and point.delta.change.is_worse
    }
    narrowest = [
        place
        for place, delta in harms.items()
        if not any(places[delta.baseline] < other < place for other in harms)
    ]
    worst = max(narrowest, key=lambda place: harms[place].change.size, default=None)
    return None if worst is None else trend.points[worst]


def _is_clear(metric: Metric, point: Point) -> bool:
    if point.mark:
        return point.mark not in ("same", "unsure")
    if point.added is None:
        return has_moved(point)
    is_bounded = point.low is not None and point.high is not None
    excludes_zero = is_bounded and (point.low or 0) * (point.high or 0) > 0
    return excludes_zero and abs(point.added) >= METRICS[metric].floor


def _chain(trend: Trend, point: Point) -> str:
    if not point.through:
        return ""
    edits = " and an edit of the code" if any(other.edited for other in trend.points) else ""
    return f", chained through {_builds(point.through)}{edits}"


def _builds(names: list[str]) -> str:
    if len(names) <= MAX_LISTED_BUILDS:
        return ", ".join(names)
    return f"{count(len(names), 'build')} from {names[0]} to {names[-1]}"
