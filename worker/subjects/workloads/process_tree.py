"""The memory of a probe together with the processes that its case starts, while it is called."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from torchtrend.worker.probe import memory

SAMPLE_SECONDS = 0.002


def peak_during(work: Callable[[], object], probe: int, fork_server: int) -> int:
    """Return the peak beyond what the fork server holds. The system keeps none, so sample it."""
    finished = threading.Event()

    def sample() -> list[int]:
        sizes = []
        while not finished.wait(SAMPLE_SECONDS):
            children = memory.descendants(probe)
            size = memory.together([fork_server, probe, *children])
            # A process that comes or goes between two readings changes each one's share.
            if children == memory.descendants(probe):
                sizes.append(size)
        return sizes

    with ThreadPoolExecutor(1) as sampler:
        sizes = sampler.submit(sample)
        try:
            work()
        finally:
            finished.set()
    peak = max(map(min, pairwise(sizes.result())), default=0)
    return max(0, peak - memory.own(fork_server))
