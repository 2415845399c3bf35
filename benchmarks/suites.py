"""How many cases of a built-in suite get a verdict, and in what time, on two releases.

python -m benchmarks.suites quick|ops|ops-wide|lanes [OLD NEW]

`lanes` gives a part of `ops` one short budget on one core, and then on two.
"""

import os
import sys
from collections import Counter
from typing import Any

from benchmarks.harness import compare, share
from torchtrend.catalog import list_catalog, select

LANES_EVERY, LANES_SECONDS = 3, 60
LARGE = 1.5  # the change that `ops-wide` is to decide


def tally(report: dict[str, Any]) -> Counter[str]:
    return Counter("screened" if c["screened"] else c["verdict"] for c in report["comparisons"])


def suite(name: str, builds: list[str]) -> None:
    report, seconds = compare(*builds, "-w", name)
    unsure = share(c["verdict"] == "unsure" and not c["screened"] for c in report["comparisons"])
    print(f"Run {report['id']}: {report['decision']['sentence']}")
    print(f"{seconds:.0f} s in all. Unsure: {unsure}. {dict(tally(report))}")
    ratios = [c["ratio"] or 1 for c in report["comparisons"] if c["verdict"] == "unsure"]
    print(f"Unsure, but they look {LARGE} times slower: {sum(r >= LARGE for r in ratios)}")
    print(f"Results: {dict(Counter(row['outputs'] for row in report['comparisons']))}")
    print(f"Findings: {dict(Counter(finding['kind'] for finding in report['findings']))}")


def lanes(builds: list[str]) -> None:
    cases = select(list_catalog(), ["ops"], "cpu")[::LANES_EVERY]
    flags = ["--budget", str(LANES_SECONDS), *(f"--workload={case.name}" for case in cases)]
    cores, verdicts = sorted(os.sched_getaffinity(0)), []
    for count in (1, 2):
        os.sched_setaffinity(0, cores[-count:])
        counts = tally(compare(*builds, *flags)[0])
        verdicts.append(counts["slower"] + counts["faster"] + counts["same"])
    print(f"Verdicts of {len(cases)}: {verdicts[0]} on one core and {verdicts[1]} on two")


if __name__ == "__main__":
    wanted, *releases = sys.argv[1:]
    releases = releases or ["2.6.0", "2.7.1"]
    compare(*releases, "--stmt", "pass", "--threshold", "90%")  # builds the environments
    if wanted == "lanes":
        lanes(releases)
    else:
        suite(wanted, releases)
