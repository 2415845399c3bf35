"""How times, sizes, ratios and counts read, and text made safe to show."""

import math
import re
from collections.abc import Sequence
from datetime import datetime

from torchtrend.model.causes import Remedy
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.regressions import Regression
from torchtrend.model.report import BisectionStep, Summary
from torchtrend.model.trends import Point

# Colours, cursor moves and links. Text stored by older releases has U+FFFD in place of the escape.
_TERMINAL_CODE = re.compile(
    r"\x1b\[[0-9;:?]*[A-Za-z]|\x1b\(B|\x1b\]8;[^\x07\x1b\s<>\"]*(?:\x07|\x1b\\)|\ufffd\[[0-9;]*m"
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def time_unit(seconds: float) -> tuple[str, float]:
    """Return the unit that suits a time, and its length in seconds."""
    units = [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)]
    return next((unit for unit in units if abs(seconds) >= unit[1] * 0.9995), ("ns", 1e-9))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, length = time_unit(seconds)
    return f"{three_digits(seconds / length)} {unit}"


def size_unit(count: float) -> tuple[str, int]:
    units = [("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)]
    return next((unit for unit in units if count >= unit[1]), ("B", 1))


def size(count: float) -> str:
    unit, length = size_unit(count)
    return f"{three_digits(count / length)} {unit}" if length > 1 else f"{count:.0f} B"


def times(ratio: float) -> str:
    return f"{ratio:.0f}" if ratio >= 9.95 else f"{ratio:.1f}"


def change(ratio: float) -> str:
    """Return a ratio with its direction, such as "2.30x slower"."""
    return f"{three_digits(max(ratio, 1 / ratio))}x {'slower' if ratio >= 1 else 'faster'}"


def percent_or_times(ratio: float) -> str:
    """Return how far a ratio lies above 1, such as "24 %" or "2.30x"."""
    return f"{(ratio - 1) * 100:.0f} %" if ratio < 2 else f"{three_digits(ratio)}x"


def at_most(ratio: float) -> str:
    """Return a bound above 1, rounded away from it: "8 %", or "2.4x"."""
    if ratio < 2:
        return f"{max(1, math.ceil(round((ratio - 1) * 100, 6)))} %"
    return f"{math.ceil(ratio * 10) / 10:g}x" if ratio < 10 else f"{math.ceil(ratio):,}x"


def interval(
    of: Change | Comparison | Summary | BisectionStep | Regression | Point | Remedy,
) -> str:
    """Return a ratio with its interval, such as "1.31 (1.27 to 1.35)"."""
    if of.ratio is None:
        return ""
    low, high = (of.ratio_low, of.ratio_high) if isinstance(of, Change) else (of.low, of.high)
    if low is None or high is None:
        return three_digits(of.ratio)
    return f"{three_digits(of.ratio)} ({three_digits(low)} to {three_digits(high)})"


def short_change(ratio: float) -> str:
    """Return the size of a ratio, such as "2.3x", whichever way it goes."""
    size = max(ratio, 1 / ratio)
    return f"{size:.2f}x" if size < 1.195 else f"{times(size)}x"


def short_build(name: str) -> str:
    """Return a build's name, with a nightly shortened to its day."""
    return re.sub(r"^\d+\.\d+\.\d+\.dev\d{4}(\d\d)(\d\d)(\+.*)?$", r"dev \1-\2", name)


def about(seconds: float) -> str:
    """Return an estimated time, rounded so that it does not look exact."""
    if seconds < 50:
        return "less than a minute"
    minutes = round(seconds / 60)
    return f"about {count(minutes, 'minute') if minutes < 100 else f'{minutes / 60:.1f} hours'}"


def moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M} UTC"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(clauses: Sequence[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), *clauses[-1:]]))


def first_line(text: str) -> str:
    return text.partition("\n")[0]


def printable(text: str) -> str:
    """Return the text without what would drive a terminal, or be refused by UTF-8 or Postgres."""
    return _CONTROL.sub("\ufffd", _TERMINAL_CODE.sub("", text).replace("\r\n", "\n"))


def three_digits(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def as_sentence(text: str) -> str:
    """Return another program's words with a full stop, so that a sentence can follow them."""
    return text if text.endswith((".", "!", "?", "…")) else f"{text}."
