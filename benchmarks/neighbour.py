"""A bad neighbour: bursts of arithmetic and of memory traffic, on every core."""

import multiprocessing
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

BURST_SECONDS, REST_SECONDS = (0.02, 0.5), (0.1, 2.0)
ARRAY_BYTES = 256 * 2**20


@contextmanager
def noisy_neighbour() -> Iterator[None]:
    cores = sorted(os.sched_getaffinity(0))
    processes = [multiprocessing.Process(target=_bursts, args=(c,), daemon=True) for c in cores]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()


def _bursts(core: int) -> None:
    os.sched_setaffinity(0, {core})
    dice, large, small = random.Random(core), np.ones(ARRAY_BYTES // 8), np.ones(1000)
    while True:
        time.sleep(dice.uniform(*REST_SECONDS))
        data, end = dice.choice([large, small]), time.monotonic() + dice.uniform(*BURST_SECONDS)
        while time.monotonic() < end:
            np.sqrt(data, out=data)
