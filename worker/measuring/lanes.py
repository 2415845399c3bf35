"""Lanes: sets of processes, one for each build, that measure at once on cores of their own.

The builds of a lane take turns, so whatever another lane does to the machine hits them alike.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from typing import TypeVar

from cachetools import TTLCache, cached

from torchtrend.worker import holders
from torchtrend.worker.gpu import Card
from torchtrend.worker.machine import USABLE_MEMORY_SHARE, available_bytes
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.measuring.host_lock import free_cores, host_lock
from torchtrend.worker.measuring.subject import Lane

Item = TypeVar("Item")

TORCH_PROCESS_BYTES = 2**30  # with a small case
HOLDER_SECONDS = 1.0  # between two looks at who is waited for, since each lists all of /tmp
SHARED_CORES = "Another card's worker was using the same cores: expect noise."
THROTTLED = (
    "The {} slowed itself down at times, for heat or lack of power. Those timings were left out."
)


def lanes_that_fit(context: Context, case_bytes: float) -> int:
    """Return 2 if there are cores and memory for a second lane, and otherwise 1."""
    machine = context.machine
    needed_bytes = 2 * len(context.environments) * (TORCH_PROCESS_BYTES + case_bytes)
    has_memory = needed_bytes < USABLE_MEMORY_SHARE * available_bytes()
    has_cores = machine.physical_cores >= 2 * context.threads
    is_allowed = context.settings.lanes > 1 and not (machine.cards or context.options.plain.threads)
    return 2 if is_allowed and has_cores and has_memory else 1


@contextmanager
def host_turn(context: Context) -> Iterator[None]:
    """Wait until no other measurement has the host or the card. Waiting is outside the budget."""
    card, cores, folder = context.machine.card, context.machine.cores, context.settings.turns
    # Whoever holds the whole host keeps all others off its cores and off its cards.
    only_card = card.uuid if card and not context.machine.is_whole_host else None
    holder = holders.Holder(os.getpid(), context.run_id, context.subject, only_card)
    started = context.now()

    @cached(TTLCache(1, HOLDER_SECONDS))
    def waiting() -> str:
        return f"Waiting for {holders.describe(folder, only_card)} on this host"

    with (
        host_lock(folder, only_card, lambda: context.progress(waiting())),
        holders.announced(folder, holder),
    ):
        context.off_budget_seconds += context.now() - started
        note_other_users(context, card)
        count = min(context.threads, len(cores)) if only_card else 0
        with free_cores(folder, cores, count) as context.reserved_cores:
            if count and not context.reserved_cores:
                context.notes.append(SHARED_CORES)
            yield


def note_other_users(context: Context, card: Card | None) -> None:
    """Warn if the card is in use. No process of ours may be running."""
    if card and card.users():
        context.notes.append(f"Another process was using the {card.name}: expect noise.")


def run_in_lanes(context: Context, lanes: Sequence[Lane], work: Callable[[Lane], None]) -> None:
    """Do the work in all lanes at once. If one lane raises, the other stops too."""
    if len(lanes) == 1:
        work(lanes[0])
        return
    second = context.second_lane.submit(work, lanes[1])
    second.add_done_callback(lambda done: context.lane_failed.set() if done.exception() else None)
    try:
        work(lanes[0])
        wait([second])
    except BaseException:
        if not context.lane_failed.is_set():
            context.lane_failed.set()
            wait([second])
            raise
    second.result()


def share_among_lanes(
    context: Context,
    lanes: Sequence[Lane],
    items: Iterable[Item],
    work: Callable[[Lane, Item], None],
) -> None:
    """Give each item to whichever lane is free."""
    queue = deque(items)

    def take_items(lane: Lane) -> None:
        while True:
            context.raise_if_stopped()
            try:
                item = queue.popleft()
            except IndexError:
                return
            work(lane, item)

    run_in_lanes(context, lanes, take_items)
