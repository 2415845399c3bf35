"""The losses of a program in two builds, over the band that its control spans."""

from torchtrend.dashboard.figures import style
from torchtrend.dashboard.figures.style import GREY, ORANGE, PALE_GREY, Figure
from torchtrend.model.results import Curves

LOG_SPAN = 50  # losses that span more than this factor get a logarithmic axis


def losses(curves: Curves, baseline: str, candidate: str) -> Figure:
    edges = curves.band()
    values = [loss for loss in (*curves.baseline, *curves.candidate) if loss is not None]
    is_log = bool(values) and min(values) > 0 and max(values) > LOG_SPAN * min(values)
    if is_log:  # where equal heights are equal factors
        edges = [(((low + high) / 2) ** 2 / high, high) for low, high in edges]
    band = {"mode": "lines", "x0": 1, "line": {"width": 0}, "hoverinfo": "skip"}
    name = "other seeds" if curves.has_other_seeds else "round-off"
    traces = [
        band | {"y": [low for low, _ in edges], "showlegend": False},
        band
        | {
            "y": [high for _, high in edges],
            "name": name,
            "fill": "tonexty",
            "fillcolor": PALE_GREY,
        },
        _line(curves.baseline, baseline, {"color": GREY, "width": 3}),
        _line(curves.candidate, candidate, {"color": ORANGE, "width": 1.5}),
    ]
    x = {"title": {"text": "backward pass", "standoff": 4}, "showgrid": False}
    y = {"title": {"text": "loss", "standoff": 4}, "type": "log" if is_log else "linear"}
    return style.figure(traces, x, y, showlegend=True, hovermode="x unified")


def _line(values: list[float | None], build: str, line: Figure) -> Figure:
    return {"mode": "lines", "x0": 1, "y": values, "name": style.escape(build), "line": line}
