"""What a regression's page shows of its cause: lines, native functions and remedies."""

from dash import html
from dash.development.base_component import Component

from torchtrend import formatting
from torchtrend.dashboard.parts.layout import folded, link, panel, quiet, table
from torchtrend.model.comparisons import Comparison

OPS_SHOWN, SMALLEST_SHARE = 5, 0.05


def lines(found: Comparison) -> Component | None:
    rows = [
        [html.Span(op.op, className="name"), formatting.op_share(op), formatting.op_place(op)]
        for op in found.diagnosis.ops[:OPS_SHOWN]
        if (op.share or 0) >= SMALLEST_SHARE and (op.source or op.module)
    ]
    listed = table("Lines", ["Op", "Share of the time added", "Where"], rows, "wrapping")
    return panel("In your code", listed, half=True) if rows and found.blamed_op else None


def native(found: Comparison, commits: str | None) -> Component | None:
    rows = (
        [
            html.Div([html.Span(one.function, className="name"), html.Small(one.library)]),
            *map(formatting.sampled_time, (one.baseline_seconds, one.candidate_seconds)),
        ]
        for one in found.diagnosis.native
    )
    why = (
        found.diagnosis.native_missing
        or "The run that confirmed it did not sample its native code."
    )
    listed = table(
        "Native functions", ["Function", found.baseline, found.candidate], rows, "figures"
    )
    return panel(
        f"Native code of {found.diagnosis.native_op or 'the case'}",
        listed if found.diagnosis.native else quiet(why),
        aside=link("The commits between them →", commits, rel="noreferrer") if commits else None,
        half=True,
    )


def remedies(found: Comparison) -> Component | None:
    if not (found.diagnosis.remedies or found.diagnosis.tried):
        return None
    rows = (
        [one.description, formatting.interval(one), formatting.OUTPUTS[one.outputs]]
        for one in found.diagnosis.remedies
    )
    columns = ["Change", f"Ratio to {found.baseline}", "Results"]
    tried = html.Ul([html.Li(formatting.attempt(one)) for one in found.diagnosis.tried])
    return panel(
        "Remedies",
        table("Remedies", columns, rows, "wrapping")
        if found.diagnosis.remedies
        else quiet("Nothing that was tried was shown to win the time back."),
        folded(f"{len(found.diagnosis.tried)} tried without success", tried)
        if found.diagnosis.tried
        else None,
    )
