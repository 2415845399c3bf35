"""Progress for a log, where lines stay."""

import math
import time
from collections.abc import Callable

EVERY_SECONDS = 5.0


class Sparingly:
    """Passes a line on now and then, and never the same one twice running."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._last, self._written_at = "", -math.inf

    def __call__(self, text: str) -> None:
        if text != self._last and time.monotonic() - self._written_at >= EVERY_SECONDS:
            self._last, self._written_at = text, time.monotonic()
            self._write(text)
