"""Whole programs at their own threads, against plain runs and beside hyperfine.

python -m benchmarks.programs equal TIMES [NAME...]  programs of many kinds against themselves
python -m benchmarks.programs step TIMES             how often 10 % more work in a step is found
python -m benchmarks.programs evaluation TIMES       the same for twice the work in an evaluation
python -m benchmarks.programs waiting TIMES          our interval for a slower loader, and the truth
python -m benchmarks.programs hyperfine TIMES        `step` by hyperfine, with six runs a side
python -m benchmarks.programs hooks                  what our hooks add to a step
python -m benchmarks.programs real OLD NEW [NAME...] the programs of `equal`, on two releases
"""

import json
import math
import os
import shlex
import subprocess
import sys
import time
import timeit
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

from benchmarks.harness import CASES, SCRATCH, TORCH, compare, share

FOLDER = CASES / "programs"
RUNS = 6  # as many as a verdict of ours has at least
PROGRAMS = {
    "plain": "python plain.py 500",
    "epochs": "python epochs.py",
    "language": "python language.py",
    "adversarial": "python adversarial.py",
    "lengths": "python lengths.py",
    "solver": "python solver.py",
    "serving": "python serving.py",
    "waiting": "python waiting.py 1000",
    "vision": "python vision.py fork",
    "lightning": "python fit.py",
    "transformers": "python finetune.py",
    "torchrun": "torchrun --nproc-per-node 2 ddp.py",
}
ONLY_BY_NAME = {
    "generate": "python generate.py",  # it downloads its model
    "vision-spawn": "python vision.py spawn",
    "spawn": "python ddp.py",
}


@dataclass(frozen=True)
class Answer:
    decision: str
    changes: dict[str, dict[str, Any]]  # by metric
    seconds: float

    def is_worse_in(self, metric: str) -> bool:
        """True if the metric got worse and made the decision `not_safe`."""
        change = self.changes[metric]
        is_above = change["low"] is not None and change["low"] > change["floor"]
        return self.decision == "not_safe" and (change["verdict"] == "worse" or is_above)

    def holds(self, step_ratio: float) -> bool:
        step = self.changes.get("step")
        if not step or step["low"] is None:
            return False
        return bool(step["low"] <= (step_ratio - 1) * step["baseline"] <= step["high"])


def ask(name: str, *flags: str, builds: Sequence[str] = (f"a={TORCH}", f"b={TORCH}")) -> Answer:
    command = shlex.split((PROGRAMS | ONLY_BY_NAME)[name])
    network = ["--network"] if name == "generate" else []
    report, seconds = compare(*builds, *flags, *network, "--project", str(FOLDER), "--", *command)
    print(f"{name}, {seconds:.0f} s: {report['decision']['sentence']}", flush=True)
    changes = {change["metric"]: change for change in report["comparisons"][0]["metrics"]}
    return Answer(report["decision"]["answer"], changes, seconds)


def summarise(answers: Sequence[Answer]) -> None:
    seconds = [answer.seconds for answer in answers]
    print("Decisions:", dict(Counter(answer.decision for answer in answers)))
    print(f"Seconds from start to end: median {median(seconds):.0f}, at most {max(seconds):.0f}")
    print("Within two minutes:", share(each <= 120 for each in seconds))


def equal(times: int, names: Sequence[str]) -> None:
    answers = [ask(name) for _ in range(times) for name in names or PROGRAMS]
    print("Intervals of a step that hold 1:", share(answer.holds(1) for answer in answers))
    summarise(answers)


def planted(name: str, variable: str, metric: str, times: int) -> None:
    answers = [ask(name, "--env", f"b:{variable}") for _ in range(times)]
    print(f"`{metric}` found worse:", share(answer.is_worse_in(metric) for answer in answers))
    summarise(answers)


def waiting(times: int) -> None:
    def plain_step(extra: str) -> float:
        command = [sys.executable, *PROGRAMS["waiting"].split()[1:]]
        return float(
            subprocess.check_output(command, cwd=FOLDER, env=os.environ | {"EXTRA": extra})
        )

    ratios = [plain_step("0.1") / plain_step("0") for _ in range(3)]
    truth = fmean(ratios)
    print(f"Plain runs: {truth:.3f}, with a deviation of {stdev(ratios):.3f}")
    answers = [ask("waiting", "--env", "b:EXTRA=0.1") for _ in range(times)]
    print("Intervals that hold it:", share(answer.holds(truth) for answer in answers))
    summarise(answers)


def hyperfine(times: int) -> None:
    """It gives no verdict. We read one where its ratio is over 5 % and two errors from 1."""
    file, script = Path(SCRATCH.name, "hyperfine.json"), f"{sys.executable} plain.py 500"
    commands = [script, f"env {script}", f"env EXTRA=0.1 {script}"]
    alarms, hits = [], []
    for _ in range(times):
        flags = ["-N", "--runs", str(RUNS), "--export-json", str(file)]
        subprocess.run(["hyperfine", *flags, *commands], cwd=FOLDER, check=True)
        base, equal, planted = json.loads(file.read_text())["results"]
        alarms.append(_moved(base, equal) != 0)
        hits.append(_moved(base, planted) > 0)
    print("False alarms:", share(alarms), "Found:", share(hits))


def _moved(before: dict[str, float], after: dict[str, float]) -> float:
    change = after["mean"] - before["mean"]
    error = math.hypot(before["stddev"], after["stddev"]) / math.sqrt(RUNS)
    return change if abs(change) > max(2 * error, 0.05 * before["mean"]) else 0


def hooks() -> None:
    """On an empty loop, since what the hooks add does not depend on the step."""
    from torchtrend.worker.probe.program import channel, loops, turns

    channel.claim, channel.gate = lambda: True, lambda **_: {"steps": math.inf}
    channel.send, channel.clock = lambda *_, **__: None, time.perf_counter
    plan = {"main": ["loop"], "main_trains": False, "caps": {}, "start_gate": [], "place": (0, 1)}
    plan |= {"device": "cpu", "warm_up": 1, "block": math.inf}
    loops.install(turns.Follower(plan, turns.TurnTaker(plan)))

    def run() -> None:
        for step in loops.follow(("loop", ""), range(10_000)):
            loops.every(("condition", "", False), step, 500, 0)

    added = min(timeit.repeat(run, number=1, repeat=20)) * 100
    print(f"{added:.1f} µs for a step with one condition, or 2 % of {added * 50:.0f} µs")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["equal", times, *names]:
            equal(int(times), names)
        case ["step", times]:
            planted("plain", "EXTRA=0.1", "step", int(times))
        case ["evaluation", times]:
            planted("epochs", "EVALUATION=2", "outside_steps", int(times))
        case ["waiting", times]:
            waiting(int(times))
        case ["hyperfine", times]:
            hyperfine(int(times))
        case ["hooks"]:
            hooks()
        case ["real", old, new, *names]:
            summarise([ask(name, builds=(old, new)) for name in names or PROGRAMS])
        case _:
            sys.exit(__doc__)
