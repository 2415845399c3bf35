"""Declares statements as cases that are worse in the candidate in one metric other than time.

The harness appends the `declare` line that a run needs.
"""

import itertools
import os
import time
from collections.abc import Callable

import torch
from statements import build

from torchtrend import workload

MIB, LEAKED = 2**20, bytearray(b"x" * 2**16)


def spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def declare(copies: list[tuple[str, str, int]]) -> None:
    params = [dict(zip(("statement", "kind", "copy"), map(str, c), strict=True)) for c in copies]

    @workload(name="piling", params=params)
    def case(device: str, statement: str, kind: str, copy: str) -> Callable[[], object]:
        planted = kind if os.environ["PLANTED_SIDE"] == "candidate" else None
        timed, calls, kept = build(statement, 0), itertools.count(), []
        if kind == "peak_memory":
            kept.append(torch.ones((50 if planted else 40) * MIB, dtype=torch.uint8))

        def call() -> object:
            number, start = next(calls), time.perf_counter()
            result = timed()
            if kind == "memory_growth":  # both sides do the work, and one keeps the result
                (kept if planted else []).append(bytes(LEAKED))
            elif kind == "garbage":  # both sides do the work, and one leaves it in a cycle
                node: list[object] = [bytes(LEAKED)]
                node.append(node if planted else None)
            elif planted == "first_call" and number == 0:
                spin(0.2)
            elif kind == "drift":
                spin((time.perf_counter() - start) * number / 1000 * bool(planted))
            return result

        return call
