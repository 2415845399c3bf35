"""How often verdicts are true: one build against itself, and with extra work planted.

python -m benchmarks.accuracy [--neighbour]
"""

import statistics
import sys
from contextlib import nullcontext

from benchmarks.cases.statements import STATEMENTS
from benchmarks.harness import compare_planted, planted, rates, share
from benchmarks.neighbour import noisy_neighbour

# These cost several times as much a verdict, so they get fewer copies.
COSTLY = ["sum", "backward", "conv2d", "sort", "log_softmax"]
CHEAP = [name for name in STATEMENTS if name not in COSTLY]


def main(neighbour: bool) -> None:
    cases = planted(0, 141, CHEAP) + planted(0, 4, COSTLY) + planted(10, 3) + planted(20, 3)
    if neighbour:
        cases = planted(0, 136, CHEAP) + planted(0, 2, COSTLY)
    with noisy_neighbour() if neighbour else nullcontext():
        found, seconds = compare_planted(cases)

    print("| statement | µs | false alarms | finds +10 % | finds +20 % | same | interval holds |")
    for name in [*STATEMENTS, None]:
        rows = {case: row for case, row in found.items() if name in (None, case.statement)}
        micros = statistics.median(row["baseline_seconds"] for row in rows.values()) * 1e6
        same = share(row["verdict"] == "same" for case, row in rows.items() if not case.percent)
        holds = share(r["low"] <= 1 <= r["high"] for c, r in rows.items() if not c.percent)
        verdicts = rates({case: row["verdict"] for case, row in rows.items()})
        print(f"| {name or 'all'} | {micros:.1f} | {verdicts} | {same} | {holds} |")
    with_extra = {case: row for case, row in found.items() if case.percent}
    holds = share(r["low"] <= 1 + c.percent / 100 <= r["high"] for c, r in with_extra.items())
    print(f"Intervals that hold the planted ratio: {holds}")
    print(f"Rounds a case: {statistics.fmean(row['rounds'] for row in found.values()):.1f}")
    print(f"{seconds:.0f} s in all")


if __name__ == "__main__":
    main("--neighbour" in sys.argv)
