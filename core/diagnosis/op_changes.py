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
# Of an op's change, what the lines that are named hold together, and the modules that are.
LINES_SHARE, MODULES_SHARE = 0.7, 0.85
FEWEST_TO_LEVEL, SIZEABLE_SHARE = 7, 0.002  # ops, and of a profile's time
COMMON_WORDS = {"aten", "backward", "forward", "foreach", "linalg", "special", "native", "cpu"}


class OpChanges:
    """`seconds` are the timed ones of the two builds, to which the profiles are scaled."""

    def __init__(self, pairs: Sequence[Pair], on_device: bool, seconds: tuple[float, float]):
        self._on_device = on_device
        self._old_names = _renamed(pairs, self._seconds)
        new_names = {old: new for new, old in self._old_names.items()}
        self._pairs = [(_with_names(one, new_names), other) for one, other in pairs]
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
        """The machine's speed changes between the two profiles of a pair, and moves all ops alike.

        So each pair's typical op is made to change as much as it does in the typical pair.
        """
        every = self.totals(lambda op: op.op).values()
        least = SIZEABLE_SHARE * sum(old for its in every for old, _ in its) / len(self._pairs)
        sizeable = [its for its in every if min(map(min, its)) > least]
        if len(sizeable) < FEWEST_TO_LEVEL or self._on_device:
            return self._pairs
        ratios = [median(new / old for old, new in pair) for pair in zip(*sizeable, strict=True)]
        return [
            (old, _times(new, median(ratios) / ratio))
            for (old, new), ratio in zip(self._pairs, ratios, strict=True)
        ]

    def totals(self, key: Callable[[OpSample], Key]) -> dict[Key, list[tuple[float, float]]]:
        """For each pair, the seconds in the baseline and in the candidate."""
        sums = [[self._sums(profile.ops, key) for profile in pair] for pair in self._pairs]
        keys = dict.fromkeys(one for pair in sums for side in pair for one in side)
        return {one: [(old[one], new[one]) for old, new in sums] for one in keys}

    def is_firm(self, op: OpChange) -> bool:
        """Whether nearly all pairs show it moving the way that their median does."""
        same_way = sum((new - old) * op.added_seconds > 0 for old, new in self.by_op[op.op])
        return same_way >= FIRM_SHARE * len(self._pairs)

    def ranked(self) -> list[OpChange]:
        """The op that added most comes first."""
        sides: list[dict[str, list[OpSample]]] = [defaultdict(list), defaultdict(list)]
        for pair in self._pairs:
            for side, profile in zip(sides, pair, strict=True):
                for op in profile.ops:
                    side[op.op].append(op)
        changes = (self._change(name, sides[0][name], sides[1][name]) for name in self.by_op)
        return sorted(changes, key=lambda op: -op.added_seconds)

    def _change(self, name: str, old: list[OpSample], new: list[OpSample]) -> OpChange:
        before = min(
            median(one for one, _ in self.by_op[name]) * self.scale, self._baseline_seconds
        )
        added = median(other - one for one, other in self.by_op[name]) * self.scale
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
        moved = self._moved(less, more, lambda one: one.source)
        lines, had = _most(moved, LINES_SHARE), {one.source for one in more}
        if any(one.source not in had for one in less):  # the code was edited, or takes a branch
            lines = [line for line in moved if line in had and moved[line] > 0]
        there = [[one for one in side if one.source in lines] for side in (less, more)]
        modules = _most(self._moved(there[0], there[1], lambda one: one.module), MODULES_SHARE)
        if not lines or lines[0] is None:
            return replace(op, module=_common_module(modules))
        first = ([one for one in side if one.source == lines[0]] for side in there)
        return replace(
            op,
            source=lines[0],
            other_sources=[line for line in lines[1:] if line],
            module=_common_module(modules),
            backward=next(iter(self._moved(next(first), next(first), lambda one: one.backward))),
        )

    def _moved(
        self, less: Sequence[OpSample], more: Sequence[OpSample], key: Callable[[OpSample], Key]
    ) -> dict[Key, float]:
        """By how much the one side exceeds the other, the most first."""
        smaller, larger = self._sums(less, key), self._sums(more, key)
        moved = {one: larger[one] - smaller[one] for one in [*larger, *smaller]}
        return dict(sorted(moved.items(), key=lambda item: -item[1]))

    def _sums(self, ops: Iterable[OpSample], key: Callable[[OpSample], Key]) -> dict[Key, float]:
        sums: dict[Key, float] = defaultdict(float)
        for op in ops:
            sums[key(op)] += self._seconds(op)
        return sums

    def _seconds(self, op: OpSample) -> float:
        return sum(op.kernels.values()) if self._on_device else op.host_seconds


def kernels(ops: Iterable[OpSample]) -> dict[str, float]:
    """Their seconds by name, the longest first."""
    totals: dict[str, float] = defaultdict(float)
    for op in ops:
        for name, seconds in op.kernels.items():
            totals[name] += seconds
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def _most(moved: dict[Key, float], share: float) -> list[Key]:
    """The fewest that together hold that share of the change."""
    found, left = [], share * sum(seconds for seconds in moved.values() if seconds > 0)
    for key, seconds in moved.items():
        if left > 0:
            found.append(key)
            left -= seconds
    return found


def _common_module(paths: Sequence[str | None]) -> str | None:
    """Net.blocks.0.mlp and Net.blocks.1.mlp give Net.blocks.*.mlp."""

    def common(names: Sequence[str]) -> str:
        return names[0] if len(set(names)) == 1 else "*" * all(map(str.isdecimal, names))

    levels = zip(*((path or "").split(".") for path in paths), strict=False)
    return ".".join(takewhile(bool, map(common, levels))) or None


def _renamed(pairs: Sequence[Pair], seconds: Callable[[OpSample], float]) -> dict[str, str]:
    """By an op's name in the candidate, its name in the baseline.

    An op that vanished is taken to have a new name where one with a word of the old name is now
    called more often, on an input of the same shape.
    """
    old, new = (sorted(profile.ops, key=lambda op: -seconds(op)) for profile in pairs[0])
    remaining = {op.op for _, profile in pairs for op in profile.ops}
    calls: dict[str, float] = defaultdict(float)
    for sign, ops in [(-1, old), (1, new)]:
        for op in ops:
            calls[op.op] += sign * op.calls
    found: dict[str, str] = {}
    for gone in (op for op in old if op.op not in remaining and op.op not in found.values()):
        for op in (op for op in new if op.op not in found and round(calls[op.op], 6) > 0):
            same_input = op.shapes.partition("]")[0] == gone.shapes.partition("]")[0]
            if same_input and _words(op.op) & _words(gone.op):
                found[op.op] = gone.op
                break
    return found


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z0-9]{2,}", name.lower())) - COMMON_WORDS


def _times(profile: Profile, factor: float) -> Profile:
    ops = [replace(op, host_seconds=op.host_seconds * factor) for op in profile.ops]
    return replace(profile, ops=ops)


def _with_names(profile: Profile, names: dict[str, str]) -> Profile:
    if not names:
        return profile
    return replace(profile, ops=[replace(op, op=names.get(op.op, op.op)) for op in profile.ops])
