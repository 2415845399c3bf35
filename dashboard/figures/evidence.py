"""Charts of the evidence for a regression: the ops to blame, and the raw samples."""

from collections.abc import Mapping, Sequence
from itertools import chain

from torchtrend import formatting
from torchtrend.dashboard.figures import style
from torchtrend.dashboard.figures.style import BLUE, GREY, ORANGE, SYMBOLS, Figure
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Sample


def waterfall(comparison: Comparison) -> Figure:
    """Return bars that lead, op by op, from a call's or a step's old time to its new one."""
    old, new = comparison.pair
    change = comparison.changes[comparison.profiled_metric]
    before, after = change.baseline, change.candidate
    steps = _waterfall_steps(comparison, after - before)
    bars = [(old, before, old), *steps, (new, after, new)]
    names, seconds, hover_texts = zip(*bars, strict=True)
    axis, unit = style.time_axis([before, after])
    added = [f"{'+' if time > 0 else ''}{formatting.duration(time)}" for _, time, _ in steps]
    trace = {
        "type": "waterfall",
        "orientation": "h",
        "measure": ["absolute", *["relative"] * len(steps), "absolute"],
        "y": list(range(len(bars))),
        "x": [time / unit for time in seconds],
        "text": [formatting.duration(before), *added, formatting.duration(after)],
        "textposition": "outside",
        "cliponaxis": False,
        "increasing": {"marker": {"color": ORANGE}},
        "decreasing": {"marker": {"color": BLUE}},
        "totals": {"marker": {"color": GREY}},
        "connector": {"line": {"color": GREY, "width": 1, "dash": "dot"}},
        **style.hover([text] for text in hover_texts),
    }
    ticks = [style.escape(name[:24]) for name in names]
    y = {"tickvals": trace["y"], "ticktext": ticks, "autorange": "reversed", "showgrid": False}
    margin = {"l": 16 + 7 * max(map(len, ticks)), "r": 64, "t": 8, "b": 30}
    return style.figure([trace], axis | {"nticks": 4}, y, margin=margin, waterfallgap=0.4)


def _waterfall_steps(comparison: Comparison, added: float) -> list[tuple[str, float, str]]:
    """Return the name, seconds and hover text of each part with 2 % or more of the time added."""
    diagnosis, count = comparison.diagnosis, comparison.profiled_steps
    ops = [op.repeated(1 / count) for op in diagnosis.ops]
    unexplained = (diagnosis.unexplained_seconds or 0) / count
    largest = sorted(ops, key=lambda op: -abs(op.added_seconds))[:6]
    ops = [op for op in ops if op in largest and abs(op.added_seconds) >= 0.02 * added]
    rest = added - unexplained - sum(op.added_seconds for op in ops)
    steps = [
        *((op.op, op.added_seconds, formatting.op_change(op)) for op in ops),
        ("unexplained", unexplained, "No op in the profiles accounts for it"),
        ("all else", rest, "Smaller changes, and what the profiles and the timing disagree by"),
    ]
    return [step for step in steps if abs(step[1]) >= 0.02 * added]


def samples(by_build: Mapping[str, Sequence[Sample]]) -> Figure:
    """Return the time of every block, by round. `by_build` has the baseline first."""
    times = (time for sample in chain(*by_build.values()) for time in sample.seconds)
    axis, unit = style.time_axis(times, log=True)
    traces = (
        {
            "name": style.escape(build),
            "mode": "markers",
            "x": [
                round(sample.round + 0.7 + 0.6 * block / len(sample.seconds), 3)
                for sample in by_build[build]
                for block in range(len(sample.seconds))
            ],
            "y": [float(f"{time / unit:.4g}") for s in by_build[build] for time in s.seconds],
            "marker": {"color": colour, "symbol": symbol, "size": 5, "opacity": 0.6},
            "hoverinfo": "y",
        }
        for build, colour, symbol in zip(by_build, (GREY, ORANGE), SYMBOLS, strict=False)
    )
    x = {"title": {"text": "round", "standoff": 4}, "showgrid": False, "tickformat": "d"}
    x |= {"dtick": 1 + max(map(len, by_build.values())) // 12}
    return style.figure(traces, x, axis, showlegend=True)
