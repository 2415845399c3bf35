"""The panels that explain a regression: the op and the line, and then the kernel."""

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import evidence
from torchtrend.dashboard.parts.layout import (
    Child,
    collapsible,
    graph,
    link,
    note,
    panel,
    row,
    stack,
    table,
)
from torchtrend.model.comparisons import Comparison
from torchtrend.model.regressions import LOSES_TIME, RegressionDetail
from torchtrend.model.report import Report

MIN_SHARE = 0.05  # of the time added; an op with less gets no row


def is_profiled(regression: RegressionDetail) -> bool:
    """True of a loss of time, which the profiles may explain."""
    kind, comparison = regression.kind, regression.comparison
    return kind in (*LOSES_TIME, comparison.profiled_metric)


def op_panel(regression: RegressionDetail) -> Component | None:
    """Return the op and the line. An error, or other results, have told theirs already."""
    comparison = regression.comparison
    if regression.kind in ("broken", "differs"):
        return None
    used_by = note(formatting.used_by(regression))
    if not is_profiled(regression):
        return panel("Why", html.P(regression.cause or "No cause is known."), used_by)
    cause = regression.cause or formatting.cause(comparison)
    parts: list[Child] = [html.P(cause or "No cause is known. “Measure again” profiles it afresh.")]
    if comparison.blamed_op and comparison.diagnosis.ops:  # else the ranking is only noise
        plot = graph(f"blame/{regression.id}", evidence.waterfall(comparison), cause or "The ops")
        parts.append(row(plot, _lines(comparison), css="halves"))
    return panel("The op and the line", *parts, used_by)


def kernel_panel(regression: RegressionDetail, check: Report) -> Component:
    """Return the native functions that changed, and what else differs between the two builds."""
    commits, differences = regression.commits, _differences(check)
    aside = link("The commits between them →", commits, rel="noreferrer") if commits else None
    if not is_profiled(regression):
        return panel("What else changed", differences, aside=aside)
    others = collapsible("What else changed: libraries, compiler and defaults", differences)
    related = map(html.P, formatting.related_changes(regression.comparison.diagnosis))
    return panel("The kernel", *_native_code(regression.comparison), *related, others, aside=aside)


def _lines(comparison: Comparison) -> Component | None:
    rows = [
        [html.Span(op.op, className="name"), formatting.op_share(op), formatting.op_place(op)]
        for op in comparison.diagnosis.ops[:5]
        if (op.share or 0) >= MIN_SHARE and (op.source or op.module)
    ]
    lines = table("Lines", ["Op", "Of the time added", "Where"], rows, "wrapping")
    return lines if rows[1:] else None  # the sentence has the first


def _native_code(comparison: Comparison) -> list[Component]:
    diagnosis, steps = comparison.diagnosis, comparison.profiled_steps
    rows = [
        [
            stack(html.Span(native.function, className="name"), html.Small(native.library)),
            f"{formatting.sampled_time(native.baseline_seconds / steps)} → "
            f"{formatting.sampled_time(native.candidate_seconds / steps)}",
        ]
        for native in diagnosis.native
    ]
    if not rows:
        return [note(diagnosis.native_missing or "Its check did not sample its native code.")]
    where = f"{diagnosis.native_op or 'the case'}{', in one step' if steps > 1 else ''}"
    sampled = html.P(f"The native functions that changed most in {where}:")
    return [sampled, table("Native functions", ["Function", " → ".join(comparison.pair)], rows)]


def _differences(report: Report) -> Component:
    rows = [[d.name, _whole_words(d.before), _whole_words(d.after)] for d in report.differences]
    columns = ["What", *(build.name for build in report.builds)]
    if_empty = note("Nothing but torch itself: libraries, compiler and defaults are the same.")
    return table("Differences", columns, rows, "wrapping") if rows else if_empty


def _whole_words(text: str | None) -> Component:
    """Return text whose lines break between compiler flags, and not at their hyphens."""
    return row(*(html.Span(f"{word} ") for word in (text or "none").split()), css="words")
