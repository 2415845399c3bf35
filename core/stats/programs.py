"""From the turns that builds took at a program to its figures."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

# The steps of a run are cut into so many parts. Within a part every step counts, as users pay
# for each. The median over parts then sets aside what the machine did to a few of them.
PARTS = 12


def turn_seconds(turns: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Return each build's mean turn. Turns at one index held the same steps."""
    common = min(map(len, turns.values()))
    times = np.array([seconds[:common] for seconds in turns.values()])
    parts = np.array([part.sum(axis=1) for part in np.array_split(times, min(PARTS, common), 1)])
    logs = np.log(parts)
    usual = logs.mean(axis=1, keepdims=True)
    seconds = np.exp(np.median(logs - usual, axis=0)) * np.exp(usual).sum() / common
    return dict(zip(turns, map(float, seconds), strict=True))


def covered(spans: Iterable[tuple[float, float]], until: float) -> float:
    """Return the time before `until` that lies in at least one span."""
    seconds = reached = 0.0
    for start, end in sorted(spans):
        seconds += max(0.0, min(end, until) - max(start, reached))
        reached = max(reached, end)
    return seconds
