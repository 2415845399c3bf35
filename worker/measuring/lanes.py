"""Lanes: sets of probes, one for each build, that measure at the same time on cores of their own.

The builds of a lane take turns, so what another lane does to the machine hits them alike.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Protocol, TypeVar

from torchtrend.worker.machine import available_bytes
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.measuring.host_lock import free_cores, host_lock
from torchtrend.worker.measuring.probes import Probes


class _OnABench(Protocol):
    @property
    def bench(self) -> Bench: ...


T = TypeVar("T")
AnyLane = TypeVar("AnyLane", bound=_OnABench)

FEWEST_SETUPS = 4  # with fewer, a round is mostly the import, which uses both cores anyway
PROBE_BYTES = 2**30  # torch with a small case


def how_many(bench: Bench, setups: int, case_bytes: float = 0) -> int:
    """Two, where there are cores and memory for them and work to share."""
    cores = bench.machine.physical_cores >= 2 * bench.threads
    memory = 2 * len(bench.environments) * (PROBE_BYTES + case_bytes) < 0.7 * available_bytes()
    worthwhile = bench.machine.card is None and setups >= FEWEST_SETUPS
    return 2 if bench.max_lanes > 1 and cores and worthwhile and memory else 1


@contextmanager
def open_lanes(
    bench: Bench, builds: Sequence[str], count: int = 1, *, cold: bool = False
) -> Iterator[list[Probes]]:
    """Fresh probes. `cold` ones have imported only torch, and find nothing compiled."""
    with host_turn(bench):
        lanes = [Probes(bench, lane, count, cold) for lane in range(count)]
        try:
            in_each(lanes, lambda probes: probes.start(builds))
            yield lanes
        finally:
            for probes in lanes:
                probes.close()


@contextmanager
def host_turn(bench: Bench) -> Iterator[None]:
    """Waiting for it does not count against the budget."""
    card, asked = bench.machine.card, bench.now()
    waiting = "Waiting for another measurement on this host"
    with host_lock(bench.turns, card.uuid if card else None, lambda: bench.progress(waiting)):
        bench.lost_seconds += bench.now() - asked
        if card and card.users():
            bench.notes.append(f"Another process was using the {card.name}: expect noise.")
        wanted = min(bench.threads, len(bench.machine.cores)) if card else 0
        with free_cores(bench.turns, bench.machine.cores, wanted) as bench.own_cores:
            if wanted and not bench.own_cores:
                bench.notes.append("Another card's worker was using the same cores: expect noise.")
            yield


def in_each(lanes: Sequence[AnyLane], work: Callable[[AnyLane], None]) -> None:
    """At the same time. Where one lane raises, the other stops too."""
    if len(lanes) == 1:
        work(lanes[0])
        return
    (first, second), bench = lanes, lanes[0].bench
    other = bench.thread.submit(work, second)
    other.add_done_callback(lambda done: bench.stopping.set() if done.exception() else None)
    try:
        work(first)
        wait([other])
    except BaseException:
        if not bench.stopping.is_set():
            bench.stopping.set()
            wait([other])
            raise
    other.result()


def share(lanes: Sequence[Probes], items: Iterable[T], work: Callable[[Probes, T], None]) -> None:
    """Each item goes to whichever lane is free."""
    waiting = deque(items)

    def take(probes: Probes) -> None:
        while True:
            probes.bench.check()
            try:
                item = waiting.popleft()
            except IndexError:
                return
            work(probes, item)

    in_each(lanes, take)
