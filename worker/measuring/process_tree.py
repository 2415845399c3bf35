"""The memory of a probe together with the processes that its case starts, while it is called."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from torchtrend.worker.probe import memory

SAMPLE_SECONDS = 0.002


def peak_during(work: Callable[[], object], probe: int, fork_server: int) -> int:
    """Beyond what the fork server holds. The system keeps no such peak, so it is sampled."""
    over = threading.Event()

    def sample() -> list[int]:
        sizes = []
        while not over.wait(SAMPLE_SECONDS):
            children = memory.descendants(probe)
            size = memory.together([fork_server, probe, *children])
            # A process that comes or goes between two readings changes each one's share.
            sizes += [size] * (children == memory.descendants(probe))
        return sizes

    with ThreadPoolExecutor(1) as sampler:
        sizes = sampler.submit(sample)
        try:
            work()
        finally:
            over.set()
    lasting = max(map(min, pairwise(sizes.result())), default=0)
    return max(0, lasting - memory.own(fork_server))
