"""Declares statements as cases, each copy to be set up and judged on its own.

The harness appends a `declare` line for each statement that a run needs.
"""

from collections.abc import Callable

from statements import build

from torchtrend import workload


def declare(name: str, copies: list[tuple[int, int]]) -> None:
    # As text, or the percentages would be taken for the sizes of a sweep.
    params = [{"percent": str(percent), "copy": str(copy)} for percent, copy in copies]

    @workload(name=f"planted_{name}", params=params)
    def case(device: str, percent: str, copy: str) -> Callable[[], object]:
        timed = build(name, int(percent))
        return lambda: timed()
