"""A program's use of cards: which it computes on, whether it should, and how full they get."""

from collections import Counter
from collections.abc import Iterator

from torchtrend.model.measurements import Failure
from torchtrend.worker.gpu import Card
from torchtrend.worker.machine import USABLE_MEMORY_SHARE
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.failures import OUTPUT_TAIL_CHARACTERS
from torchtrend.worker.subjects.programs.run import Run

# A process takes up to about so much for its context, its kernels and NCCL's buffers, which
# torch's allocator does not count (torch's notes on CUDA, "Memory management").
CONTEXT_BYTES = 2**30
# One segment of torch's allocator (`kSmallBuffer` in c10). A library may take so much in passing,
# so it takes more to show that a program is meant for a card.
PASSING_BYTES = 2 * 2**20
ON_THE_CPU = "It ran on the CPU: it put no tensors on a card."
NO_CUDA = "It ran on the CPU: this torch was built without CUDA."
ON_ANOTHER_CARD = "It chose a card by itself, and not one that --device gave it."


class CardUse:
    """What a program's first runs have shown."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._builds: set[str] = set()  # that have used a card
        self._is_meant_for_cards = context.machine.card is not None
        self._needed_bytes: dict[Card | None, float] = {}  # None is one that NVML does not know

    @property
    def cards(self) -> list[Card]:
        return [card for card in self._needed_bytes if card]

    @property
    def is_seen(self) -> bool:
        """True if some build has used a card."""
        return bool(self._builds)

    def add(self, build: str, run: Run) -> None:
        needs = Counter[Card | None]()
        for use in run.cards.values():
            self._builds.add(build)
            self._is_meant_for_cards |= use.reserved_bytes > PASSING_BYTES
            needs[use.card if use.reserved_bytes else None] += use.reserved_bytes + CONTEXT_BYTES
        for card, size in needs.items():
            self._needed_bytes[card] = max(size, self._needed_bytes.get(card, 0))

    def fit(self, copies: int) -> bool:
        """True if the cards are known to hold so many runs at once. None may be under way."""
        return all(
            card
            and not card.is_exclusive
            and copies * size < USABLE_MEMORY_SHARE * (card.free_bytes() or 0)
            for card, size in self._needed_bytes.items()
        )

    def failure(self, build: str, run: Run) -> Failure | None:
        """Return how a run that has passed failed to use the cards that it should."""
        if self._context.machine.card and any(use.is_foreign for use in run.cards.values()):
            return _wrong_device(ON_ANOTHER_CARD, run)
        return None if run.cards else self._fallback(build, run)

    def fallback(self, build: str) -> Failure | None:
        """Return a failure if none of the build's first runs has used a card, though it should."""
        return None if build in self._builds else self._fallback(build, None)

    def notes(self) -> Iterator[str]:
        if self._context.machine.cards and not self.is_seen:
            yield "The program used no card, though this machine has one. Its times are the CPU's."

    def _fallback(self, build: str, run: Run | None) -> Failure | None:
        context = self._context
        is_chosen = "CUDA_VISIBLE_DEVICES" in context.sides[build].variables
        if not self._is_meant_for_cards or (is_chosen and not context.machine.card):
            return None
        has_cuda = {"cuda", "hip"} & context.environments[build].facts.libraries.keys()
        return _wrong_device(ON_THE_CPU if has_cuda else NO_CUDA, run)


def _wrong_device(reason: str, run: Run | None) -> Failure:
    output = run.output()[-OUTPUT_TAIL_CHARACTERS:] if run else ""
    return Failure("error", reason, output, "wrong_device")
