"""The bar chart of the slowdowns in a mail."""

import io
import math
import unicodedata
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from torchtrend import formatting
from torchtrend.model.mail import MailItem
from torchtrend.model.metrics import METRICS
from torchtrend.model.regressions import Regression


def chart(items: Sequence[MailItem]) -> bytes | None:
    """Return a PNG with a bar and an interval for each slowdown, or None if there is none."""
    bars = [(item, ratios) for item in items if (ratios := _ratios(item.regression))]
    if not bars:
        return None
    # In pixels. The mail shows it at half this size, so that it is sharp on a dense screen.
    margin, row_height, gap, origin, longest = 15, 52, 14, 384, 546
    picture = Image.new("RGB", (1200, 2 * margin + row_height * len(bars)), "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(23)
    largest = max(high for _, (_, _, high) in bars)

    def x_of(ratio: float) -> float:
        return origin + longest * math.log(max(ratio, 1)) / math.log(max(largest, 1.01))

    for row, (item, (low, ratio, high)) in enumerate(bars):
        is_fixed, y = item.news == "fixed", margin + row_height * (row + 0.5)
        size = f"was {formatting.change(ratio)}" if is_fixed else formatting.change(ratio)
        draw.rectangle((origin, y - 16, x_of(ratio), y + 16), "#0072b2" if is_fixed else "#d55e00")
        draw.line((x_of(low), y, x_of(high), y), "#1f2328", 3)
        draw.text((origin - gap, y), _label(item.regression.case), "#57606a", font, anchor="rm")
        draw.text((x_of(high) + gap, y), size, "#57606a", font, anchor="lm")
    png = io.BytesIO()
    picture.save(png, "PNG")
    return png.getvalue()


def _ratios(regression: Regression) -> tuple[float, float, float] | None:
    """Return the low end, ratio and high end of a slower case or step, and None for other harm."""
    if (change := regression.change) and METRICS[change.metric].is_speed:
        return change.ratio_low or change.ratio, change.ratio, change.ratio_high or change.ratio
    if regression.kind == "slower" and (ratio := regression.ratio):
        return regression.low or ratio, ratio, regression.high or ratio
    return None


def _label(name: str) -> str:
    """Return a name that fits beside its bar, without the accents that Pillow's font lacks."""
    letters = unicodedata.normalize("NFKD", " ".join(name.split()))
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return plain if len(plain) <= 26 else f"{plain[:24]}..."
