"""A mail's slowdowns as one small picture."""

import io
import math
import unicodedata
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from torchtrend import formatting
from torchtrend.model.mail import MailItem

SLOWER, FIXED, INK, INTERVAL = "#d55e00", "#0072b2", "#57606a", "#1f2328"
# In pixels, of which a mail shows two in one, so that the picture is sharp on a dense screen.
WIDTH, ROW, MARGIN, BAR, LETTERS, GAP = 1200, 52, 15, 32, 23, 14
ORIGIN, LONGEST = 384, 546  # where the bars start, and how far the widest interval reaches
LABEL_LENGTH = 26


def chart(items: Sequence[MailItem]) -> bytes | None:
    """Bars on a log scale, each with its interval. None where nothing got slower."""
    shown = [item for item in items if item.regression.kind == "slower"]
    if not shown:
        return None
    picture = Image.new("RGB", (WIDTH, 2 * MARGIN + ROW * len(shown)), "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(LETTERS)
    widest = max(item.regression.high or item.regression.ratio or 1 for item in shown)

    def place(ratio: float) -> float:
        return ORIGIN + LONGEST * math.log(max(ratio, 1)) / math.log(max(widest, 1.01))

    for row, item in enumerate(shown):
        found, fixed, y = item.regression, item.news == "fixed", MARGIN + ROW * (row + 0.5)
        ratio = found.ratio or 1
        low, high = place(found.low or ratio), place(found.high or ratio)
        draw.rectangle((ORIGIN, y - BAR / 2, place(ratio), y + BAR / 2), FIXED if fixed else SLOWER)
        draw.line((low, y, high, y), INTERVAL, 3)
        size = f"was {formatting.change(ratio)}" if fixed else formatting.change(ratio)
        draw.text((ORIGIN - GAP, y), _label(found.op), INK, font, anchor="rm")
        draw.text((high + GAP, y), size, INK, font, anchor="lm")
    png = io.BytesIO()
    picture.save(png, "PNG")
    return png.getvalue()


def _label(name: str) -> str:
    """Without accents, which Pillow's own font lacks. The mail's text has the name as it is."""
    letters = unicodedata.normalize("NFKD", " ".join(name.split()))
    return "".join(one for one in letters if not unicodedata.combining(one))[:LABEL_LENGTH]
