"""Where figures lie on the HTML report's charts, in per cent of a chart's width."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

TICK_RATIOS = (1.02, 1.05, 1.1, 1.2, 1.5, 2, 3, 5, 10, 20, 50, 100, 1000, 10_000)
LABEL_GAP_PERCENT = 17  # the room that a tick's label needs beside the next one
EDGE_PERCENT = 5  # the room that it needs at either end of the chart


@dataclass(frozen=True)
class RatioAxis:
    """A logarithmic axis, on which twice as slow is as far from 1 as twice as fast."""

    log_start: float
    log_end: float

    @classmethod
    def around(
        cls, ratios: Iterable[float | None], bounds: Iterable[float | None], threshold: float
    ) -> "RatioAxis":
        """Return an axis with room for the ratios, the threshold and most intervals."""
        least = 2 * math.log1p(threshold)
        logs = [-least, least, *(math.log(ratio) for ratio in ratios if ratio)]
        # A very wide interval runs off the axis, so that it does not squeeze all the others.
        reach = 2 * max(map(abs, logs))
        logs += [min(max(math.log(bound), -reach), reach) for bound in bounds if bound]
        padding = 0.08 * (max(logs) - min(logs))
        return cls(min(logs) - padding, max(logs) + padding)

    def position(self, ratio: float) -> float:
        share = (math.log(ratio) - self.log_start) / (self.log_end - self.log_start)
        return round(100 * min(max(share, 0), 1), 1)

    def span(self, low: float | None, high: float | None) -> tuple[float, float]:
        """Return an interval's left end and width. A missing bound reaches the chart's edge."""
        left, right = self.position(low) if low else 0, self.position(high) if high else 100
        return left, round(right - left, 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The position and the label of every tick that has room."""
        ticks = [(self.position(1), "1")]
        for ratios in (TICK_RATIOS, [1 / ratio for ratio in TICK_RATIOS]):
            previous = self.position(1)
            for ratio in ratios:
                position = self.position(ratio)
                is_inside = EDGE_PERCENT <= position <= 100 - EDGE_PERCENT
                if is_inside and abs(position - previous) >= LABEL_GAP_PERCENT:
                    ticks.append((position, f"{ratio:g}" if ratio > 1 else f"{ratio:.2g}"))
                    previous = position
        return ticks


def linear_position(value: float, largest: float) -> float:
    """Return where a value lies on a linear axis from zero to `largest`."""
    return round(100 * max(value, 0) / largest, 1) if largest > 0 else 0
