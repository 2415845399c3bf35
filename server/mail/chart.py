"""A mail's slowdowns as one small picture."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

from torchtrend import formatting
from torchtrend.model.mail import MailItem

SLOWER, FIXED, INK = "#d55e00", "#0072b2", "#57606a"
WIDTH_INCHES, ROW_INCHES, DOTS_AN_INCH = 6.0, 0.26, 200
LABEL_LENGTH = 26


def chart(items: Sequence[MailItem]) -> bytes | None:
    """Bars on a log scale, each with its interval. None where nothing got slower."""
    shown = [item for item in items if item.regression.kind == "slower"]
    if not shown:
        return None
    from matplotlib.figure import Figure  # takes a second, and most days bring no mail

    figure = Figure((WIDTH_INCHES, 0.15 + ROW_INCHES * len(shown)))
    axes = figure.add_axes((0.32, 0.0, 0.66, 1.0), xscale="log", frame_on=False)
    widest = max(item.regression.high or 1 for item in shown)
    axes.set(xlim=(1, widest**1.45), ylim=(len(shown) - 0.4, -0.6))
    axes.set_axis_off()
    words: dict[str, Any] = {
        "va": "center",
        "size": 8,
        "color": INK,
        "parse_math": False,
        "annotation_clip": False,
    }
    for row, item in enumerate(shown):
        found, fixed = item.regression, item.news == "fixed"
        ratio, low, high = found.ratio or 1, found.low or 1, found.high or 1
        axes.barh(row, ratio - 1, 0.6, left=1, color=FIXED if fixed else SLOWER)
        axes.plot([low, high], [row, row], color="#1f2328", linewidth=1)
        name = found.op[:LABEL_LENGTH]
        size = f"was {formatting.change(ratio)}" if fixed else formatting.change(ratio)
        for text, at, shift, side in [(name, 1, -5, "right"), (size, high, 5, "left")]:
            axes.annotate(text, (at, row), (shift, 0), textcoords="offset points", ha=side, **words)
    png = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        figure.savefig(png, format="png", dpi=DOTS_AN_INCH)
    return png.getvalue()
