"""The op at which two traces part, among those that lead to a tensor that differs."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from torchtrend.diagnosis import round_off
from torchtrend.diagnosis.leaves import difference_between
from torchtrend.model.digests import Leaf
from torchtrend.model.observed import OpTrace, TracedInput, TracedOp


@dataclass(frozen=True)
class FirstOp:
    op: TracedOp
    only_in: Literal["baseline", "candidate"] | None = None
    has_equal_inputs: bool = False


def find(baseline: OpTrace, candidate: OpTrace, allowed: float) -> FirstOp | None:
    """Return the op, or None if the traces lack the difference, or the op that made it."""
    if not baseline.observed or not candidate.observed:
        return None
    first = _Alignment(baseline.ops, candidate.ops, allowed).origin(
        baseline.observed, candidate.observed
    )
    # Uncompiled, as it is in a trace, compiled code draws numbers that it otherwise would not.
    return None if first and first.op.is_random and first.has_equal_inputs else first


class _Alignment:
    """Pairs the ops that both builds run. Each build may run others between them."""

    def __init__(self, old: Sequence[TracedOp], new: Sequence[TracedOp], allowed: float) -> None:
        self._old, self._new, self._allowed = old, new, allowed
        matcher = SequenceMatcher(None, list(map(_identity, old)), list(map(_identity, new)), False)
        blocks = matcher.get_matching_blocks()
        self._old_of = {b + n: a + n for a, b, count in blocks for n in range(count)}
        self._paired_old = set(self._old_of.values())

    def origin(self, old: TracedInput, new: TracedInput) -> FirstOp | None:
        if not self._differ(old.leaf, new.leaf):
            return None
        if (number := self._earliest_differing_ancestor(new)) is None:
            return self._unpaired_writer(old, new)
        before, after = self._old[self._old_of[number]], self._new[number]
        inputs = zip(before.inputs, after.inputs, strict=False)
        differing = [(a, b) for a, b in inputs if self._differ(a.leaf, b.leaf)]
        if not differing:
            return FirstOp(after, has_equal_inputs=before.numbers == after.numbers)
        writers = (self._unpaired_writer(*pair) for pair in differing)
        return next(filter(None, writers), None)

    def _earliest_differing_ancestor(self, tensor: TracedInput) -> int | None:
        """Walk back from a tensor, as far as to ops whose results agree."""
        pending, seen, differing = [tensor.writer], set(), []
        while pending:
            if (number := pending.pop()) is None or number in seen:
                continue
            seen.add(number)
            if number in self._old_of:
                outputs = self._old[self._old_of[number]].outputs, self._new[number].outputs
                if not any(map(self._differ, *outputs)):
                    continue
                differing.append(number)
            pending += [each.writer for each in self._new[number].inputs]
        return min(differing, default=None)

    def _unpaired_writer(self, old: TracedInput, new: TracedInput) -> FirstOp | None:
        if new.writer is not None and new.writer not in self._old_of:
            return FirstOp(self._new[new.writer], "candidate")
        if old.writer is not None and old.writer not in self._paired_old:
            return FirstOp(self._old[old.writer], "baseline")
        return None

    def _differ(self, old: Leaf, new: Leaf) -> bool:
        difference = difference_between(old, new)
        return bool(difference and difference.size > max(self._allowed, round_off.floor(new.dtype)))


def _identity(op: TracedOp) -> tuple[object, ...]:
    return op.op, op.source, op.module, str(op.outputs[0].shape)
