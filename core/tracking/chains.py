"""The change between any two builds, from the comparisons that join them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from itertools import pairwise
from statistics import fmean

from torchtrend.model.links import Edge

# What makes one way worse than another: more unsure comparisons, then more in all, then variance.
Cost = tuple[int, int, float]


class Chain:
    """One metric of a case, between the builds that comparisons join.

    Two builds that were compared keep that figure, whatever other comparisons suggest, so that a
    pair has one figure in every view. Others get the sum along the surest and shortest way.
    """

    def __init__(self, builds: Sequence[int], edges: Iterable[Edge]) -> None:
        """`builds` are ids, oldest first. Of two edges between the same builds, the last counts."""
        self.builds = list(builds)
        self._edges: dict[int, dict[int, Edge]] = {build: {} for build in builds}
        self._ways: dict[int, dict[int, Edge]] = {}
        for edge in edges:
            if edge.baseline in self._edges and edge.candidate in self._edges:
                self._edges[edge.baseline][edge.candidate] = edge
                self._edges[edge.candidate][edge.baseline] = edge.reversed()

    def __contains__(self, build: int) -> bool:
        """True if the build has been compared with another."""
        return bool(self._edges.get(build))

    def first(self, build: int) -> int | None:
        """Return the oldest build of a build's segment, or None if nothing was compared with it."""
        if build not in self:
            return None
        return next(first for first in self.builds if build in self._ways_from(first))

    def direct(self, baseline: int, candidate: int) -> Edge | None:
        return self._edges.get(baseline, {}).get(candidate)

    def between(self, baseline: int, candidate: int) -> Edge | None:
        """Return the change from one build to another, or None if no comparisons join them."""
        if baseline not in self or candidate not in self:
            return None
        return self.direct(baseline, candidate) or self._ways_from(baseline).get(candidate)

    def way(self, baseline: int, candidate: int) -> list[Edge] | None:
        """Return the comparisons whose sum is that change. A chain of means has none to give."""
        if (whole := self.between(baseline, candidate)) is None:
            return None
        builds = baseline, *whole.through, candidate
        return [self._edges[old][new] for old, new in pairwise(builds) if old != new]

    def _ways_from(self, start: int) -> dict[int, Edge]:
        """Return the sum along the best way to each build in reach, by Dijkstra's algorithm."""
        if start not in self._ways:
            ways = self._ways[start] = {}
            queue: list[tuple[Cost, int, int]] = [((0, 0, 0.0), start, start)]
            while queue:
                cost, last, build = heappop(queue)
                if build in ways:
                    continue
                ways[build] = (
                    _joined(ways[last], self._edges[last][build])
                    if ways
                    else Edge(start, start, 0.0, 0.0, 0.0)
                )
                for to, edge in self._edges[build].items():
                    if to not in ways:
                        heappush(queue, (_plus(cost, edge), build, to))
        return self._ways[start]


def _joined(first: Edge, second: Edge) -> Edge:
    if first.baseline == first.candidate:
        return second
    return Edge(
        first.baseline,
        second.candidate,
        centre=first.centre + second.centre,
        below=math.hypot(first.below, second.below),
        above=math.hypot(first.above, second.above),
        through=(*first.through, first.candidate, *second.through),
    )


def _plus(cost: Cost, edge: Edge) -> Cost:
    unsure, comparisons, variance = cost
    return unsure + (edge.mark == "unsure"), comparisons + 1, variance + edge.radius**2


def mean_chain(builds: Sequence[int], chains: Sequence[Chain]) -> Chain:
    """Return the mean of chains, from the first build of each segment to the others.

    Each case adds its own last step to the mean at that step's start, so a new case is no jump.
    Where every case of a build was compared with the first build directly, that mean is kept.
    """
    means: dict[int, Edge] = {}
    for place, build in enumerate(builds):
        by_first = defaultdict(list)
        for chain in (chain for chain in chains if build in chain):
            steps = (chain.between(before, build) for before in reversed(builds[:place]))
            if step := next(filter(None, steps), None):
                way = _joined(means[step.baseline], step) if step.baseline in means else step
                by_first[way.baseline].append(way)
        if by_first:
            first, ways = max(by_first.items(), key=lambda item: len(item[1]))
            direct = [step for chain in chains if (step := chain.direct(first, build))]
            is_direct = len(direct) == sum(build in chain for chain in chains)
            means[build] = _mean(direct if is_direct else ways)
    return Chain(builds, means.values())


def _mean(steps: Sequence[Edge]) -> Edge:
    """Return the mean. Intervals are averaged, not shrunk: the cases of a run share processes."""
    if len(steps) == 1:
        return replace(steps[0], mark=None)
    return Edge(
        steps[0].baseline,
        steps[0].candidate,
        centre=fmean(step.centre for step in steps),
        below=fmean(step.below for step in steps),
        above=fmean(step.above for step in steps),
        through=tuple(dict.fromkeys(build for step in steps for build in step.through)),
    )
