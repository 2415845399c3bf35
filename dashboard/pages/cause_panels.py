"""The panels on why a regression lost time: its ops, lines, native functions and remedies."""

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.figures import evidence
from torchtrend.dashboard.parts.layout import collapsible, graph, link, note, panel, stack, table
from torchtrend.model.comparisons import Comparison


def ops(comparison: Comparison, regression_id: int) -> Component:
    cause = formatting.cause(comparison)
    if not comparison.diagnosis.ops:
        why = f"No ranking of ops is stored. {cause or '“Measure again” profiles it afresh.'}"
        return panel("Where the time went", note(why), half=True)
    figure = evidence.waterfall(comparison)
    plot = graph(f"blame/{regression_id}", figure, cause or "The ops to blame")
    return panel("Where the time went", note(formatting.summed_steps(comparison)), plot, half=True)


def source_lines(comparison: Comparison) -> Component | None:
    rows = [
        [html.Span(op.op, className="name"), formatting.op_share(op), formatting.op_place(op)]
        for op in comparison.diagnosis.ops[:5]
        if (op.share or 0) >= 0.05 and (op.source or op.module)
    ]
    lines = table("Lines", ["Op", "Share of the time added", "Where"], rows, "wrapping")
    return panel("In your code", lines, half=True) if rows and comparison.blamed_op else None


def native_code(comparison: Comparison, commits: str | None) -> Component:
    diagnosis = comparison.diagnosis
    rows = [
        [
            stack(html.Span(native.function, className="name"), html.Small(native.library)),
            *map(formatting.sampled_time, (native.baseline_seconds, native.candidate_seconds)),
        ]
        for native in diagnosis.native
    ]
    why = diagnosis.native_missing or "The run that confirmed it did not sample its native code."
    return panel(
        f"Native code of {diagnosis.native_op or 'the case'}",
        table("Native functions", ["Function", *comparison.pair], rows) if rows else note(why),
        aside=link("The commits between them →", commits, rel="noreferrer") if commits else None,
        half=True,
    )


def remedies(comparison: Comparison) -> Component | None:
    rows = [
        [remedy.description, formatting.interval(remedy), formatting.OUTPUTS[remedy.outputs]]
        for remedy in comparison.diagnosis.remedies
    ]
    attempts = [html.Li(formatting.attempt(attempt)) for attempt in comparison.diagnosis.tried]
    if not (rows or attempts):
        return None
    columns = ["Change", f"Ratio to {comparison.baseline}", "Results"]
    if_empty = note("Nothing that was tried was shown to win the time back.")
    failures = collapsible(f"{len(attempts)} tried without success", html.Ul(attempts))
    successes = table("Remedies", columns, rows, "wrapping") if rows else if_empty
    return panel("Remedies", successes, failures if attempts else None)
