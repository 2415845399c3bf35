"""From ratios between builds that were measured together to a level for each build."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

from torchtrend.model.trends import Link

SMALLEST_RADIUS = 1e-4  # keeps the weight of an exact measurement finite


class Chain:
    """A level for each build, by weighted least squares over the links between builds."""

    def __init__(self, builds: Sequence[int], links: Iterable[Link]) -> None:
        """Solve for `builds`, which are ids, oldest first. Each segment starts at zero."""
        self.builds = list(builds)
        self._at = places = {build: place for place, build in enumerate(builds)}
        weights, pulls = np.zeros((len(places), len(places))), np.zeros(len(places))
        first = list(range(len(places)))

        def first_of(place: int) -> int:
            while first[place] != place:
                place = first[place]
            return place

        for link in links:
            if link.baseline in places and link.candidate in places:
                a, b = places[link.baseline], places[link.candidate]
                weight = max(link.radius, SMALLEST_RADIUS) ** -2
                for row, sign in ((a, -1), (b, 1)):
                    weights[row, b] += sign * weight
                    weights[row, a] -= sign * weight
                    pulls[row] += sign * weight * link.centre
                older, newer = sorted((first_of(a), first_of(b)))
                first[newer] = older
        self._first = [first_of(place) for place in range(len(places))]
        free = [place for place, anchor in enumerate(self._first) if place != anchor]
        self._covariance = np.zeros_like(weights)
        self._covariance[np.ix_(free, free)] = np.linalg.inv(weights[np.ix_(free, free)])
        self._levels: list[float] = (self._covariance @ pulls).tolist()
        self._variances: list[float] = self._covariance.diagonal().tolist()

    def first(self, build: int) -> int:
        """Return the oldest build of a build's segment."""
        return self.builds[self._first[self._at[build]]]

    def between(self, baseline: int, candidate: int) -> Link | None:
        """Return the ratio of two builds through the chain, or None where no runs join them."""
        a, b = self._at.get(baseline), self._at.get(candidate)
        if a is None or b is None or self._first[a] != self._first[b]:
            return None
        square = self._variances[a] + self._variances[b] - 2 * self._covariance.item(a, b)
        centre = self._levels[b] - self._levels[a]
        return Link(baseline, candidate, centre, math.sqrt(max(0.0, square)))


def mean_chain(builds: Sequence[int], chains: Sequence[Chain]) -> Chain:
    """Average chains step by step over the cases that have both builds, so a new case is no jump.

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
