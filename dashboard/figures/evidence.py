"""What stands behind a regression: the ops to blame, and the raw samples."""

from collections.abc import Mapping, Sequence

from torchtrend import formatting
from torchtrend.dashboard.figures import style
from torchtrend.dashboard.figures.style import BLUE, GREY, ORANGE, SYMBOLS, Figure
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Sample

OPS_SHOWN, SMALLEST_SHARE = 6, 0.02  # of the time added
LABEL_LENGTH = 24


def waterfall(found: Comparison) -> Figure:
    """From the baseline's time to the candidate's, op by op."""
    before, after = (seconds or 0 for seconds in found.seconds)
    large = [
        op
        for op in found.diagnosis.ops
        if abs(op.added_seconds) >= (after - before) * SMALLEST_SHARE
    ]
    largest = sorted(large, key=lambda op: -abs(op.added_seconds))[:OPS_SHOWN]
    steps = [
        (op.op, op.added_seconds, formatting.op_change(op))
        for op in found.diagnosis.ops
        if op in largest
    ]
    outside = found.diagnosis.unexplained_seconds or 0
    rest = after - before - outside - sum(seconds for _, seconds, _ in steps)
    for name, seconds, said in [
        ("unexplained", outside, "No op in the profiles accounts for it"),
        ("all else", rest, "Smaller changes, and what the profiles and the timing disagree by"),
    ]:
        steps += [(name, seconds, said)] * (abs(seconds) >= (after - before) * SMALLEST_SHARE)
    bars = [
        (found.baseline, before, found.baseline),
        *steps,
        (found.candidate, after, found.candidate),
    ]
    axis, unit = style.time_axis([before, after])
    signs = ["", *("+" * (seconds > 0) for _, seconds, _ in steps), ""]
    trace = {
        "type": "waterfall",
        "orientation": "h",
        "measure": ["absolute", *["relative"] * len(steps), "absolute"],
        "y": list(range(len(bars))),
        "x": [seconds / unit for _, seconds, _ in bars],
        "text": [sign + formatting.duration(bar[1]) for sign, bar in zip(signs, bars, strict=True)],
        "textposition": "outside",
        "cliponaxis": False,
        "increasing": {"marker": {"color": ORANGE}},
        "decreasing": {"marker": {"color": BLUE}},
        "totals": {"marker": {"color": GREY}},
        "connector": {"line": {"color": GREY, "width": 1, "dash": "dot"}},
        **style.hover([said] for _, _, said in bars),
    }
    names = [style.plain(name[:LABEL_LENGTH]) for name, _, _ in bars]
    y = {"tickvals": trace["y"], "ticktext": names, "autorange": "reversed", "showgrid": False}
    margin = {"l": 16 + 7 * max(map(len, names)), "r": 64, "t": 8, "b": 30}
    return style.figure([trace], 260, axis | {"nticks": 4}, y, margin=margin, waterfallgap=0.4)


def samples(by_build: Mapping[str, Sequence[Sample]]) -> Figure:
    """Every block, by round. The baseline comes first."""
    every = (seconds for its in by_build.values() for one in its for seconds in one.seconds)
    axis, unit = style.time_axis(every, log=True)
    traces = [
        {
            "type": "scatter",
            "name": style.plain(build),
            "mode": "markers",
            "x": [
                round(one.round + 0.7 + 0.6 * block / len(one.seconds), 3)
                for one in its
                for block in range(len(one.seconds))
            ],
            "y": [float(f"{seconds / unit:.4g}") for one in its for seconds in one.seconds],
            "marker": {"color": colour, "symbol": symbol, "size": 5, "opacity": 0.6},
            "hoverinfo": "y",
        }
        for (build, its), colour, symbol in zip(
            by_build.items(), (GREY, ORANGE), SYMBOLS, strict=False
        )
    ]
    x = {"title": {"text": "round", "standoff": 4}, "showgrid": False, "tickformat": "d"}
    x |= {"dtick": 1 + max(map(len, by_build.values())) // 12}
    return style.figure(traces, 260, x, axis, showlegend=True)
