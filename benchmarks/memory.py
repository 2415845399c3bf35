"""Twelve builds in one run: the most memory that the command and its probes hold together.

python -m benchmarks.memory [BUILD...]

The builds that are given take turns to fill the twelve places.
"""

import sys
import threading
from contextlib import suppress
from itertools import cycle

import psutil

from benchmarks.harness import TORCH, compare

BUILDS = 12
LARGE = "--setup", "x = torch.ones(50_000_000)", "--stmt", "x.neg()[:9]"  # 0.2 GB in, 0.2 GB out


def held_bytes() -> int:
    """A page that several processes share counts once."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def main(versions: list[str]) -> None:
    peaks, over = [0], threading.Event()

    def watch() -> None:
        while not over.wait(0.5):
            peaks.append(held_bytes())

    builds = [f"b{n}={version}" for n, version in zip(range(BUILDS), cycle(versions), strict=False)]
    threading.Thread(target=watch, daemon=True).start()
    report, seconds = compare(*builds, "-w", "token_logprobs.gather", *LARGE, "--budget", "90")
    over.set()
    compared = sum(row["ratio"] is not None for row in report["comparisons"])
    print(f"{max(peaks) / 1e9:.1f} GB at most, for {compared} comparisons in {seconds:.0f} s")


if __name__ == "__main__":
    main(sys.argv[1:] or [TORCH])
