"""Declares statements as cases, each copy to be set up and judged on its own.

The harness appends the `declare` line that a run needs.
"""

from collections.abc import Callable

from statements import build

from torchtrend import workload


def declare(copies: list[tuple[str, float, int]]) -> None:
    # As text, or the percentages would be taken for the sizes of a sweep.
    params = [dict(zip(("statement", "percent", "copy"), map(str, c), strict=True)) for c in copies]

    @workload(name="planted", params=params)
    def case(device: str, statement: str, percent: str, copy: str) -> Callable[[], object]:
        timed = build(statement, float(percent))
        return lambda: timed()
