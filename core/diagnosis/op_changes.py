"""From paired profiles to how each op changed, and at which of the user's lines."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from statistics import median
from typing import TypeVar

from torchtrend.model.causes import OpChange
from torchtrend.model.measurements import OpSample, Profile

Pair = tuple[Profile, Profile]  # of the baseline and the candidate, taken one after the other
Key = TypeVar("Key", bound=Hashable)

KEPT_DETAILS = 3
FIRM_SHARE = 0.8  # of the pairs, in which a change must go the same way
# Lines and modules are named, the largest first, until they hold these shares of an op's change.
LINES_SHARE, MODULES_SHARE = 0.7, 0.85
# The machine's speed is estimated from at least 7 ops that each take 0.2 % of a profile's time.
FEWEST_TO_LEVEL, SIZEABLE_SHARE = 7, 0.002
COMMON_WORDS = {"aten", "backward", "forward", "foreach", "linalg", "special", "native", "cpu"}


class OpChanges:
    """How each op changed over pairs of profiles, scaled to the two builds' timed `seconds`."""

    def __init__(self, pairs: Sequence[Pair], on_device: bool, seconds: tuple[float, float]):
        self._on_device = on_device
        self._old_names = _renamed(pairs, self._seconds)
        new_names = {old: new for new, old in self._old_names.items()}
        self._pairs = [(_with_names(before, new_names), after) for before, after in pairs]
        self._pairs = self._levelled()
        self._baseline_seconds = seconds[0]
        self.scale = sum(seconds) / median(
            max(
                sum(profile.plain_seconds for profile in pair),
                sum(self._seconds(op) for profile in pair for op in profile.ops),
            )
            for pair in pairs
        )
        self.by_op = self.totals(lambda op: op.op)

    def _levelled(self) -> list[Pair]:
        """Return the pairs, corrected for the machine's change of speed between two profiles.

        So each pair's typical op is made to change as much as it does in the typical pair.
        """
        totals = self.totals(lambda op: op.op).values()
        least = SIZEABLE_SHARE * sum(old for times in totals for old, _ in times) / len(self._pairs)
        sizeable = [times for times in totals if min(map(min, times)) > least]
        if len(sizeable) < FEWEST_TO_LEVEL or self._on_device:
            return self._pairs
        ratios = [median(new / old for old, new in pair) for pair in zip(*sizeable, strict=True)]
        return [
            (old, _times(new, median(ratios) / ratio))
            for (old, new), ratio in zip(self._pairs, ratios, strict=True)
        ]

    def totals(self, key: Callable[[OpSample], Key]) -> dict[Key, list[tuple[float, float]]]:
        """Return the seconds in the baseline and in the candidate, by key and then by pair."""
        sums = [[self._sums(profile.ops, key) for profile in pair] for pair in self._pairs]
        keys = dict.fromkeys(name for pair in sums for side in pair for name in side)
        return {name: [(old[name], new[name]) for old, new in sums] for name in keys}

    def is_firm(self, op: OpChange) -> bool:
        """True if nearly all pairs show the op moving the way that their median does."""
        same_way = sum((new - old) * op.added_seconds > 0 for old, new in self.by_op[op.op])
        return same_way >= FIRM_SHARE * len(self._pairs)

    def ranked(self) -> list[OpChange]:
        """Return every op's change, the one that added most first."""
        sides: list[dict[str, list[OpSample]]] = [defaultdict(list), defaultdict(list)]
        for pair in self._pairs:
            for side, profile in zip(sides, pair, strict=True):
                for op in profile.ops:
                    side[op.op].append(op)
        changes = (self._change(name, sides[0][name], sides[1][name]) for name in self.by_op)
        return sorted(changes, key=lambda op: -op.added_seconds)

    def _change(self, name: str, old: list[OpSample], new: list[OpSample]) -> OpChange:
        before = min(
            median(earlier for earlier, _ in self.by_op[name]) * self.scale, self._baseline_seconds
        )
        added = median(later - earlier for earlier, later in self.by_op[name]) * self.scale
        less, more = (old, new) if added >= 0 else (new, old)
        change = OpChange(
            op=name,
            baseline_seconds=before,
            candidate_seconds=max(0.0, before + added),
            baseline_calls=round(sum(op.calls for op in old) / len(self._pairs), 2),
            candidate_calls=round(sum(op.calls for op in new) / len(self._pairs), 2),
            change="appeared" if not old else "vanished" if not new else None,
            inside=next(iter(self._moved(less, more, lambda op: op.inside))),
            shapes=[*filter(None, self._moved(less, more, lambda op: op.shapes))][:KEPT_DETAILS],
            baseline_kernels=list(kernels(old))[:KEPT_DETAILS],
            candidate_kernels=list(kernels(new))[:KEPT_DETAILS],
            replaces=self._old_names.get(name),
        )
        return self._placed(change, less, more)

    def _placed(self, op: OpChange, less: Sequence[OpSample], more: Sequence[OpSample]) -> OpChange:
        moved = self._moved(less, more, lambda sample: sample.source)
        lines, had = _most(moved, LINES_SHARE), {sample.source for sample in more}
        # A line that only one side has was edited, or lies in a branch.
        if any(sample.source not in had for sample in less):
            lines = [line for line in moved if line in had and moved[line] > 0]
        less, more = ([s for s in side if s.source in lines] for side in (less, more))
        module = _common_module(_most(self._moved(less, more, lambda s: s.module), MODULES_SHARE))
        if not lines or lines[0] is None:
            return replace(op, module=module)
        less, more = ([s for s in side if s.source == lines[0]] for side in (less, more))
        backward = next(iter(self._moved(less, more, lambda sample: sample.backward)))
        others = [line for line in lines[1:] if line]
        return replace(op, source=lines[0], other_sources=others, module=module, backward=backward)

    def _moved(
        self, less: Sequence[OpSample], more: Sequence[OpSample], key: Callable[[OpSample], Key]
    ) -> dict[Key, float]:
        """Return, by key, how far `more` exceeds `less`, the most first."""
        smaller, larger = self._sums(less, key), self._sums(more, key)
        moved = {name: larger[name] - smaller[name] for name in [*larger, *smaller]}
        return dict(sorted(moved.items(), key=lambda item: -item[1]))

    def _sums(self, ops: Iterable[OpSample], key: Callable[[OpSample], Key]) -> dict[Key, float]:
        sums: dict[Key, float] = defaultdict(float)
        for op in ops:
            sums[key(op)] += self._seconds(op)
        return sums

    def _seconds(self, op: OpSample) -> float:
        return sum(op.kernels.values()) if self._on_device else op.host_seconds


def kernels(ops: Iterable[OpSample]) -> dict[str, float]:
    """Return the seconds of the ops' kernels by name, the longest first."""
    totals: dict[str, float] = defaultdict(float)
    for op in ops:
        for name, seconds in op.kernels.items():
            totals[name] += seconds
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def shapes_vary(op: str, pairs: Sequence[Pair]) -> bool:
    """True if half of the candidate's later profiles have the op with shapes that are new."""
    shapes = [{sample.shapes for sample in new.ops if sample.op == op} for _, new in pairs]
    are_new = [bool(later - set().union(*shapes[:at])) for at, later in enumerate(shapes) if at]
    return bool(are_new) and sum(are_new) >= len(are_new) / 2


def _most(moved: dict[Key, float], share: float) -> list[Key]:
    """Return the fewest keys that together hold that share of the change."""
    keys, left = [], share * sum(seconds for seconds in moved.values() if seconds > 0)
    for key, seconds in moved.items():
        if left > 0:
            keys.append(key)
            left -= seconds
    return keys


def _common_module(paths: Sequence[str | None]) -> str | None:
    """Return what paths share: Net.blocks.0.mlp and Net.blocks.1.mlp give Net.blocks.*.mlp."""

    def common(names: Sequence[str]) -> str:
        if len(set(names)) == 1:
            return names[0]
        return "*" if all(map(str.isdecimal, names)) else ""

    levels = zip(*((path or "").split(".") for path in paths), strict=False)
    return ".".join(takewhile(bool, map(common, levels))) or None


def _renamed(pairs: Sequence[Pair], seconds: Callable[[OpSample], float]) -> dict[str, str]:
    """Return the baseline's name of each op that has another in the candidate.

    An op that vanished is taken to have a new name where one with a word of the old name is now
    called more often, on an input of the same shape.
    """
    old, new = (sorted(profile.ops, key=lambda op: -seconds(op)) for profile in pairs[0])
    remaining = {op.op for _, profile in pairs for op in profile.ops}
    calls: dict[str, float] = defaultdict(float)
    for sign, ops in [(-1, old), (1, new)]:
        for op in ops:
            calls[op.op] += sign * op.calls
    old_names: dict[str, str] = {}
    for gone in (op for op in old if op.op not in remaining and op.op not in old_names.values()):
        for op in (op for op in new if op.op not in old_names and round(calls[op.op], 6) > 0):
            same_input = op.shapes.partition("]")[0] == gone.shapes.partition("]")[0]
            if same_input and _words(op.op) & _words(gone.op):
                old_names[op.op] = gone.op
                break
    return old_names


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z0-9]{2,}", name.lower())) - COMMON_WORDS


def _times(profile: Profile, factor: float) -> Profile:
    ops = [replace(op, host_seconds=op.host_seconds * factor) for op in profile.ops]
    return replace(profile, ops=ops)


def _with_names(profile: Profile, names: dict[str, str]) -> Profile:
    return replace(profile, ops=[replace(op, op=names.get(op.op, op.op)) for op in profile.ops])
