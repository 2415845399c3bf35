"""Where figures lie on the HTML report's charts, in per cent of a chart's width."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

TICKS = (1.02, 1.05, 1.1, 1.2, 1.5, 2, 3, 5, 10, 20, 50, 100, 1000, 10_000)
TICK_GAP, EDGE = 17, 5  # the room that a label needs beside another, and at the chart's ends
PADDING = 0.08
OVERHANG = 2  # an interval may stretch the axis to this many times what the ratios need


@dataclass(frozen=True)
class RatioAxis:
    """Logarithmic, so that twice as slow is as far from 1 as twice as fast."""

    start: float
    end: float

    @classmethod
    def around(
        cls, ratios: Iterable[float | None], bounds: Iterable[float | None], threshold: float
    ) -> "RatioAxis":
        """A very wide interval runs off the axis, and does not squeeze all the others."""
        least = 2 * math.log1p(threshold)
        logs = [-least, least, *(math.log(one) for one in ratios if one)]
        reach = OVERHANG * max(map(abs, logs))
        logs += [min(max(math.log(one), -reach), reach) for one in bounds if one]
        padding = PADDING * (max(logs) - min(logs))
        return cls(min(logs) - padding, max(logs) + padding)

    def place(self, ratio: float) -> float:
        share = (math.log(ratio) - self.start) / (self.end - self.start)
        return round(100 * min(max(share, 0), 1), 1)

    def span(self, low: float | None, high: float | None) -> tuple[float, float]:
        """Its left end and its width. A bound that is not known lies off the chart."""
        left, right = self.place(low) if low else 0, self.place(high) if high else 100
        return left, round(right - left, 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        found = [(self.place(1), "1")]
        for ratios in (TICKS, [1 / one for one in TICKS]):
            last = self.place(1)
            for ratio in ratios:
                at = self.place(ratio)
                if abs(at - last) >= TICK_GAP and EDGE <= at <= 100 - EDGE:
                    found.append((at, f"{ratio:g}" if ratio > 1 else f"{ratio:.2g}"))
                    last = at
        return found


def share(value: float, largest: float) -> float:
    """On a linear axis that starts at zero."""
    return round(100 * max(value, 0) / largest, 1) if largest > 0 else 0
