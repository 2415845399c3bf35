"""How long verdicts take, and how true they are, beside asv and torch.utils.benchmark.

python -m benchmarks.speed [small] [large] [snippet] [overhead] [start] [--no-peers]
"""

import statistics
import subprocess
import sys
import timeit
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import TORCH, Planted, compare, compare_planted, interpreter, planted, rates
from torchtrend.worker.probe.clocks import Clock

WITH_PEERS = "--no-peers" not in sys.argv


def small() -> None:
    _side_by_side("12 cases, asv as it comes", planted(0, 1))


def large() -> None:
    cases = planted(0, 7) + planted(10, 5) + planted(20, 5)
    _side_by_side("204 cases, asv with its fork server", cases, "--launch-method", "forkserver")


def snippet() -> None:
    """On two releases from the index: an interpreter given by path is inspected at every run."""
    setup = "x = torch.randn(100_000); twice = torch.__version__.startswith('2.7')"
    arguments = "2.6.0", "2.7.1", "--setup", setup, "--stmt", "twice and x.sin(); x.sin()"
    compare(*arguments)
    for _ in range(3):
        report, seconds = compare(*arguments)
        row = report["comparisons"][0]
        print(f"Twice the work: {row['verdict']}, {row['ratio']:.2f}, in {seconds:.1f} s")


def overhead() -> None:
    """Both time a function that does nothing, in turns."""

    def nothing() -> None:
        pass

    calls, ours, theirs = 20_000, [], []
    for _ in range(300):
        ours.append(Clock().block(nothing, calls)["seconds"] * 1e9)
        theirs.append(timeit.timeit(nothing, number=calls) / calls * 1e9)
    probe, plain = statistics.median(ours), statistics.median(theirs)
    print(f"\nAn empty call: {probe:.1f} ns in the probe, {plain:.1f} ns under timeit")


def start() -> None:
    """The installed command, beside a Python that does nothing. The median of 21 starts."""
    installed = str(Path(sys.executable).with_name("torchtrend"))
    for title, words in [
        ("torchtrend --help", [installed, "--help"]),
        ("python -c pass", [sys.executable, "-c", "pass"]),
    ]:
        run = partial(subprocess.run, words, check=True, capture_output=True)
        print(f"{title}: {statistics.median(timeit.repeat(run, number=1, repeat=21)):.3f} s")


def _side_by_side(title: str, cases: Sequence[Planted], *asv_flags: str) -> None:
    print(f"\n{title}\n| tool | seconds | false alarms | finds +10 % | finds +20 % |")
    comparisons, seconds = compare_planted(cases)
    verdicts = {case: comparison["verdict"] for case, comparison in comparisons.items()}
    print(f"| torchtrend | {seconds:.0f} | {rates(verdicts)} |", flush=True)
    if WITH_PEERS:
        by_factor, seconds = peers.asv(cases, *asv_flags)
        for factor, verdicts in by_factor.items():
            print(f"| asv, factor {factor} | {seconds:.0f} | {rates(verdicts)} |", flush=True)
        verdicts, seconds = peers.torch_timer(cases)
        print(f"| torch.utils.benchmark | {seconds:.0f} | {rates(verdicts)} |", flush=True)


if __name__ == "__main__":
    # Builds the environment, and the bytecode of the two interpreters, before any clock runs.
    compare(TORCH, str(interpreter("baseline")), "--stmt", "pass", "--threshold", "90%")
    parts = {part.__name__: part for part in (small, large, snippet, overhead, start)}
    for name in [name for name in sys.argv[1:] if name in parts] or parts:
        parts[name]()
