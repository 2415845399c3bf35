"""Whether a program's values in the candidate lie beyond those of its controls.

Every run goes on from the reference's values, so a difference is what arose since the observation
before. It is judged within its *series*: the same tensor, at the same line, step after step.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from statistics import median

from torchtrend.diagnosis import round_off
from torchtrend.model.observed import Followed, Key, Observation
from torchtrend.model.results import Difference, ResultCheck

# When round-off tips a ReLU or an argmax is chance. So a control counts until twice the step and
# these steps more, with this margin for what it does once.
LATER_STEPS, JUMP_MARGIN = 10, 4
# In the candidate, such a tie is small, does not recur, and moves a gradient or a few elements.
MAX_TIE_SIZE, MAX_TIE_SHARE, MIN_SERIES_FOR_TIES, RECURRENCES = 0.25, 0.2, 8, 3
# Another stream moves a tensor about as far as other seeds do. A smaller move has another cause.
MIN_SHARE_OF_CHANCE = 0.1
INCIDENTAL = ("value", "variable", "input", "batch")  # may hold a time, or data that no seed fixes
MUST_BE_MET = ("batch", "output", "loss", "weights")


@dataclass(frozen=True)
class Controls:
    nudged: Followed | None = None
    repeat: Followed | None = None
    reseeded: Followed | None = None


@dataclass(frozen=True)
class Excess:
    """A difference that round-off does not explain."""

    key: Key
    path: str
    seen: Observation
    difference: Difference
    allowed: float
    is_chance: bool  # other seeds explain it

    def as_check(self, source: str | None) -> ResultCheck:
        seen = self.seen
        name = (
            f"{seen.name.split()[0]}{self.path}" if seen.kind in ("input", "output") else self.path
        )
        check = ResultCheck.of_change(self.difference, seen.kind, name, self.allowed)
        return replace(check, step=seen.step, in_step=seen.in_step, source=source or seen.source)


class Judge:
    def __init__(self, reference: Mapping[Key, Observation], candidate: Followed) -> None:
        self._reference, self._candidate = reference, candidate
        self._order = {key: (seen.step, n) for n, (key, seen) in enumerate(reference.items())}
        self._series: dict[tuple[object, ...], list[Key]] = defaultdict(list)
        for key, seen in reference.items():
            if key in candidate.differences:
                self._series[key[0], seen.kind, seen.source, seen.in_step].append(key)

    def unmet(self) -> Observation | None:
        """Return something that the reference has, and the candidate never came to."""

        def place(seen: Observation) -> tuple[object, ...]:
            return seen.kind, seen.in_step

        met = {place(self._reference[keys[0]]) for keys in self._series.values()}
        expected = [seen for seen in self._reference.values() if seen.kind != "draw"]
        needed = [seen for seen in expected if seen.kind in MUST_BE_MET or not met]
        return next((seen for seen in needed if place(seen) not in met), None)

    def has_differences(self, repeat: Followed | None = None) -> bool:
        return any(True for _ in self._differing_series(repeat))

    def may_differ_by_itself(self) -> bool:
        """True if all that differs is of a kind that the baseline may not repeat either."""
        kinds = {self._reference[keys[0]].kind for keys, _ in self._differing_series(None)}
        return bool(kinds) and kinds <= set(INCIDENTAL)

    def is_blind(self, nudged: Followed) -> bool:
        """True if the control is so far from the reference that a change could not be told."""
        for kinds in (("output", "loss"), ("value", "variable")):
            keys = [k for k in nudged.differences if self._reference[k].kind in kinds]
            sizes = [_largest_size(nudged.differences[key]) for key in keys]
            if sizes:
                return min(sizes) * JUMP_MARGIN > round_off.BLIND
        return False

    def excesses(self, controls: Controls) -> list[Excess]:
        """Return the first excess of each series, in the order in which the program met them."""
        drift = 0.0
        if nudged := controls.nudged:
            keys = (key for key in nudged.differences if self._may_drift(key))
            drift = max((_largest_size(nudged.differences[key]) for key in keys), default=0.0)
        found = (
            self._first_excess(keys, path, controls, drift)
            for keys, path in self._differing_series(controls.repeat)
        )
        return sorted(filter(None, found), key=lambda excess: self._order[excess.key])

    def _may_drift(self, key: Key) -> bool:
        """True of a value that may hold the round-off of steps that were left to themselves."""
        seen = self._reference[key]
        return seen.may_drift and seen.kind in ("value", "variable", "input", "loss")

    def _differing_series(self, repeat: Followed | None) -> Iterator[tuple[list[Key], str]]:
        for keys in self._series.values():
            paths = dict.fromkeys(path for key in keys for path in self._candidate.differences[key])
            for path in paths:
                is_incidental = self._reference[keys[0]].kind in INCIDENTAL
                own = filter(None, _differences(repeat, keys, path) if is_incidental else ())
                if not any(each.size > round_off.floor(each.dtype) for each in own):
                    yield keys, path

    def _first_excess(
        self, keys: Sequence[Key], path: str, controls: Controls, drift: float
    ) -> Excess | None:
        differences = _differences(self._candidate, keys, path)
        sizes = _sizes(self._candidate, keys, path)
        dtypes = controls.nudged.nudged_dtypes if controls.nudged else []
        nudged, repeat = (_sizes(run, keys, path) for run in (controls.nudged, controls.repeat))
        control = list(map(max, nudged, repeat))
        typical, jumps = median(control), _largest_around(control)
        allowed = {}
        for n, difference in enumerate(differences):
            if difference:
                size = max(typical, control[n], drift if self._may_drift(keys[n]) else 0.0)
                allowed[n] = max(round_off.allowance(difference.dtype, size, dtypes), jumps[n])
        beyond = {n for n in allowed if sizes[n] > allowed[n]}
        by_seeds = _sizes(controls.reseeded, keys, path)
        is_like_chance = median(sizes) >= MIN_SHARE_OF_CHANCE * median(by_seeds)
        chance = _largest_around(by_seeds) if is_like_chance else [0.0] * len(keys)
        # What chance does not explain comes first.
        for n in sorted(beyond, key=lambda n: (sizes[n] <= chance[n], n)):
            difference, seen = differences[n], self._reference[keys[n]]
            assert difference
            recurs = len(beyond.intersection(range(n, n + 2 * RECURRENCES - 1))) >= RECURRENCES
            if recurs or not _may_be_a_tie(difference, seen, len(keys)):
                return Excess(keys[n], path, seen, difference, allowed[n], sizes[n] <= chance[n])
        return None


def _may_be_a_tie(difference: Difference, seen: Observation, occurrences: int) -> bool:
    is_local = seen.kind == "gradient" or difference.share < MAX_TIE_SHARE
    return is_local and difference.size < MAX_TIE_SIZE and occurrences >= MIN_SERIES_FOR_TIES


def _largest_around(sizes: Sequence[float]) -> list[float]:
    highest = list(accumulate(sizes, max))
    return [
        JUMP_MARGIN * highest[min(len(sizes) - 1, 2 * n + LATER_STEPS)] for n in range(len(sizes))
    ]


def _differences(run: Followed | None, keys: Sequence[Key], path: str) -> list[Difference | None]:
    return [run.differences.get(key, {}).get(path) if run else None for key in keys]


def _sizes(run: Followed | None, keys: Sequence[Key], path: str) -> list[float]:
    return [difference.size if difference else 0.0 for difference in _differences(run, keys, path)]


def _largest_size(differences: Mapping[str, Difference]) -> float:
    return max((difference.size for difference in differences.values()), default=0.0)
