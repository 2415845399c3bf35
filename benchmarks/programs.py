"""Whole programs, beside hyperfine.

python -m benchmarks.programs equal TIMES STEPS      false alarms of a script against itself
python -m benchmarks.programs planted TIMES STEPS    how often a step of 10 % more work is found
python -m benchmarks.programs hyperfine TIMES STEPS  both, by hyperfine with six runs a side
python -m benchmarks.programs hooks                  what our hooks add to a step
python -m benchmarks.programs real OLD NEW [NAME]    programs of the usual kinds, on two releases

`equal` and `planted` take a release last, in place of this environment's.
"""

import json
import math
import os
import shlex
import subprocess
import sys
import timeit
from collections import Counter
from pathlib import Path
from statistics import median

from benchmarks.harness import CASES, SCRATCH, TORCH, compare, share

FOLDER = CASES / "programs"
RUNS = 6  # as many as a verdict of ours has at least
REAL = {
    "generate": "python generate.py",
    "lightning": "python fit.py",
    "vision": "python vision.py fork",
    "vision-spawn": "python vision.py spawn",
    "torchrun": "torchrun --nproc-per-node 2 ddp.py",
    "spawn": "python ddp.py",
}


def ours(extra: float, times: str, steps: str, torch: str = TORCH) -> None:
    rows, seconds = [], []
    for _ in range(int(times)):
        sides = [f"a={torch}", f"b={torch}", *(["--env", f"b:EXTRA={extra}"] if extra else [])]
        report, took = compare(*sides, "--project", str(FOLDER), "--", "python", "plain.py", steps)
        (comparison,) = report["comparisons"]
        rows.append({change["metric"]: change["verdict"] for change in comparison["metrics"]})
        rows[-1] |= {"time": comparison["verdict"], "decision": report["decision"]["answer"]}
        seconds.append(took)
        script_seconds = comparison["baseline_seconds"]
        print(f"{took:.0f} s for a script of {script_seconds:.1f} s", rows[-1], flush=True)
    if extra:
        print("Step found worse:", share(row["step"] == "worse" for row in rows))
    else:
        alarms = {"slower", "faster", "worse", "better"}
        print("False alarms:", share(bool(alarms & set(row.values())) for row in rows))
    print("Decisions:", dict(Counter(row["decision"] for row in rows)))
    print(f"Seconds from start to end: median {median(seconds):.0f}, at most {max(seconds):.0f}")


def hyperfine(times: int, steps: str) -> None:
    """It gives no verdict. We read one where its ratio is over 5 % and two errors from 1."""
    file, script = Path(SCRATCH.name, "hyperfine.json"), f"{sys.executable} plain.py {steps}"
    commands = [script, f"env {script}", f"env EXTRA=0.1 {script}"]
    alarms, hits = [], []
    for _ in range(times):
        flags = ["-N", "--runs", str(RUNS), "--export-json", str(file)]
        variables = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run(["hyperfine", *flags, *commands], cwd=FOLDER, env=variables, check=True)
        base, equal, planted = json.loads(file.read_text())["results"]
        alarms.append(_moved(base, equal) != 0)
        hits.append(_moved(base, planted) > 0)
    print("False alarms:", share(alarms), "Found:", share(hits))


def _moved(before: dict[str, float], after: dict[str, float]) -> float:
    change = after["mean"] - before["mean"]
    error = math.hypot(before["stddev"], after["stddev"]) / math.sqrt(RUNS)
    return change if abs(change) > max(2 * error, 0.05 * before["mean"]) else 0


def hooks() -> None:
    """On the emptiest step of each kind, since what a hook adds does not depend on the step."""
    import torch

    from torchtrend.worker.probe.program import channel, steps

    channel.claim, channel.gate = lambda: True, lambda **_: {"steps": math.inf}
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
    batches = iter(torch.utils.data.DataLoader(range(10**9), batch_size=None))
    modules = [torch.nn.Identity()]
    calls = {
        "optimizer": optimizer.step,
        "loader": lambda: next(batches),
        "module Identity": lambda: modules[-1](None),
    }
    for kind, call in calls.items():
        plain = min(timeit.repeat(call, number=1000, repeat=100))
        steps.watch({"steps": kind, "device": "cpu"})
        modules.append(torch.nn.Identity())
        added = min(timeit.repeat(call, number=1000, repeat=100)) - plain
        print(f"{kind}: {added * 1000:.2f} µs a step, or 2 % of {added * 1000 * 50:.0f} µs")


def real(old: str, new: str, *names: str) -> None:
    for name in names or REAL:
        flags = "--project", str(FOLDER), "--network"  # one downloads its model
        report, took = compare(old, new, *flags, "--", *shlex.split(REAL[name]))
        (comparison,) = report["comparisons"]
        print(f"{name}, {took:.0f} s: {report['decision']['sentence']}", *report["notes"])
        print("   ", comparison["program"], comparison["cause"] or "", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["equal" | "planted" as which, *sizes]:
            ours(0.1 * (which == "planted"), *sizes)
        case ["hyperfine", times, steps]:
            hyperfine(int(times), steps)
        case ["hooks"]:
            hooks()
        case ["real", old, new, *names]:
            real(old, new, *names)
        case _:
            sys.exit(__doc__)
