"""From ratios between builds that were measured together to a level for each build."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

from torchtrend.model.trends import Link

SMALLEST_RADIUS = 1e-4  # keeps the weight of an exact measurement finite


class Chain:
    """Weighted least squares. Along a path radii add in squares, and a short cut narrows them."""

    def __init__(self, builds: Sequence[int], links: Iterable[Link]) -> None:
        """`builds` are ids, oldest first. The oldest of each segment has the level zero."""
        self.builds = list(builds)
        self._at = at = {build: place for place, build in enumerate(builds)}
        weights, pulls = np.zeros((len(at), len(at))), np.zeros(len(at))
        first = list(range(len(at)))

        def first_of(place: int) -> int:
            while first[place] != place:
                place = first[place]
            return place

        for link in links:
            if link.baseline in at and link.candidate in at:
                a, b = at[link.baseline], at[link.candidate]
                weight = max(link.radius, SMALLEST_RADIUS) ** -2
                for row, sign in ((a, -1), (b, 1)):
                    weights[row, b] += sign * weight
                    weights[row, a] -= sign * weight
                    pulls[row] += sign * weight * link.centre
                older, newer = sorted((first_of(a), first_of(b)))
                first[newer] = older
        self._first = [first_of(place) for place in range(len(at))]
        free = [place for place, anchor in enumerate(self._first) if place != anchor]
        self._covariance = np.zeros_like(weights)
        self._covariance[np.ix_(free, free)] = np.linalg.inv(weights[np.ix_(free, free)])
        self._levels: list[float] = (self._covariance @ pulls).tolist()
        self._variances: list[float] = self._covariance.diagonal().tolist()

    def first(self, build: int) -> int:
        """The oldest build of its segment."""
        return self.builds[self._first[self._at[build]]]

    def between(self, baseline: int, candidate: int) -> Link | None:
        """None where no runs join the two."""
        a, b = self._at.get(baseline), self._at.get(candidate)
        if a is None or b is None or self._first[a] != self._first[b]:
            return None
        square = self._variances[a] + self._variances[b] - 2 * self._covariance.item(a, b)
        centre = self._levels[b] - self._levels[a]
        return Link(baseline, candidate, centre, math.sqrt(max(0.0, square)))


def mean_chain(builds: Sequence[int], chains: Sequence[Chain]) -> Chain:
    """Step by step over the cases that have both builds, so that a new case makes no jump.

    Radii are averaged, not shrunk: the cases of a run share their processes.
    """
    links = []
    for place, build in enumerate(builds):
        for before in reversed(builds[:place]):
            if steps := [step for chain in chains if (step := chain.between(before, build))]:
                centre, radius = fmean(s.centre for s in steps), fmean(s.radius for s in steps)
                links.append(Link(before, build, centre, radius))
                break
    return Chain(builds, links)
