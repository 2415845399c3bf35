"""How often the check of results raises a false alarm, and how often it finds a planted fault.

    python -m benchmarks.results ordinary [PROGRAM...]
    python -m benchmarks.results faults [STYLE...]

The peer is `torch.testing.assert_close` on the final loss of a plain run.
"""

import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from itertools import cycle, product
from statistics import median

import torch

from benchmarks.harness import CASES, HOME, share

RELEASES = ["1.13.1", "2.0.1", "2.1.2", "2.6.0", "2.7.1", "2.16.0"]  # each with the next is a pair
FAULTS = ["rate", "normalisation", "mask", "gradient", "half"]
# Dropout draws other numbers in 2.7.1, so that style has each fault beneath another stream.
STYLES = dict.fromkeys(["plain", "batch_norm", "bfloat16"], ("2.7.1", "2.16.0"))
STYLES["dropout"] = "2.6.0", "2.7.1"
FIRST_STEPS = 1, 60  # in turn
FOLDER = CASES / "results"


@dataclass(frozen=True)
class Outcome:
    pair: list[str]
    check: dict
    seconds: float
    finals: list[float]

    @property
    def is_changed(self) -> bool:
        return self.check["verdict"] == "changed"

    @property
    def peer_objects(self) -> bool:
        try:
            torch.testing.assert_close(*map(torch.tensor, self.finals))
        except AssertionError:
            return True
        return False


def check(builds: list[str], *command: str) -> list[Outcome]:
    driver = [sys.executable, "-P", str(CASES / "only_results.py"), str(HOME)]
    arguments = ["compare", *builds, "--", "python", *command]
    done = subprocess.run([*driver, *arguments], cwd=FOLDER, capture_output=True, text=True)
    outcomes = [Outcome(**json.loads(row)) for row in re.findall("^ROW (.*)", done.stdout, re.M)]
    if len(outcomes) < len(builds) - 1:
        print(f"{' '.join(command)} lacks a pair: {done.stdout[-1500:]} {done.stderr[-500:]}")
    for outcome in outcomes:
        facts = {k: v for k, v in outcome.check.items() if v and k not in ("decides", "in_step")}
        print(*command, *outcome.pair, f"{outcome.seconds:.0f} s", facts, flush=True)
    return outcomes


def ordinary(names: list[str]) -> list[Outcome]:
    sys.path.append(str(FOLDER))
    programs = names or __import__("ordinary").PROGRAMS
    outcomes = [each for name in programs for each in check(RELEASES, "ordinary.py", name)]
    print(f"Verdicts: {dict(Counter(each.check['verdict'] for each in outcomes))}")
    print(f"Called changed: {share(each.is_changed for each in outcomes)}")
    print(f"The peer objects: {share(each.peer_objects for each in outcomes)}")
    return outcomes


def faults(styles: list[str]) -> list[Outcome]:
    lines = (FOLDER / "faulty.py").read_text().splitlines()
    right = {line.rpartition("# ")[2]: f"faulty.py:{n}" for n, line in enumerate(lines, 1)}
    steps = cycle(map(str, FIRST_STEPS))
    planted = [
        (fault, outcome)
        for (style, fault), step in zip(product(styles or STYLES, FAULTS), steps, strict=False)
        if (style, fault) != ("bfloat16", "half")  # autocast would undo it
        for outcome in check([*STYLES[style]], "faulty.py", style, fault, step, STYLES[style][1])
    ]
    found = [(fault, outcome) for fault, outcome in planted if outcome.is_changed]
    print(f"Found: {share(outcome.is_changed for _, outcome in planted)}")
    print(f"Of those, the right line: {share(o.check['source'] == right[f] for f, o in found)}")
    print(f"The peer objects: {share(outcome.peer_objects for _, outcome in planted)}")
    return [outcome for _, outcome in planted]


if __name__ == "__main__":
    seconds = [
        each.seconds for each in {"ordinary": ordinary, "faults": faults}[sys.argv[1]](sys.argv[2:])
    ]
    print(
        f"The check took {median(seconds):.0f} s in the median, and {max(seconds):.0f} s at most."
    )
    print(f"Within 30 s: {share(each <= 30 for each in seconds)}")
