"""Giving all builds the same cores, without binding a program to any.

A thread stays where it last ran, and the cores of a shared machine differ in speed. Left alone,
each build's main thread would keep one of its own, which doubles the scatter of the rounds.
"""

from __future__ import annotations

import os
from time import monotonic

SWAP_SECONDS = 0.03


def move_to(number: int) -> None:
    """Move this thread to one of its cores. The system remains free to move it on."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) > 1:
        os.sched_setaffinity(0, [cores[number % len(cores)]])
        os.sched_setaffinity(0, cores)


class Rotation:
    """Has builds that start up at the same time swap their cores, as they import."""

    def __init__(self, place: int, places: int) -> None:
        self._place, self._places, self._swaps = place, places, 0

    def on_import(self, *_: object) -> None:
        if (swaps := int(monotonic() / SWAP_SECONDS)) != self._swaps:
            self._swaps = swaps
            move_to((self._place + swaps) % self._places)
