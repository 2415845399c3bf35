"""The whole CUDA path in one short visit to a host that has Python, torch, NumPy and pytest.

python benchmarks/gpu_check.py [--device cpu] [--wheels FOLDER] [--out FILE] [--minutes 8]
                               [--steps NAME ...] [--unconfined]

It needs no network and installs nothing: the wheels from gpu_wheels.py are unpacked into a
temporary folder. `--device cpu` tries this script itself on a host with no card.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
import time
import urllib.request
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from gpu_host import CASES, ENDING_SECONDS, ROOT, SIDES, Host

TRAINING = ROOT / "benchmarks/cases/card_training.py"
THRESHOLD, BUDGET_SECONDS = 0.25, 60  # the planted changes are about threefold
AGREEMENT, ABOVE_SECONDS = 0.03, 50e-6  # with do_bench
ONE_ROUND = "--budget", 0.01
FIRST_WITH_TF32 = 8  # Ampere's compute capability
FIND_CARDS = """
import json
from torch import cuda
print(json.dumps([cuda.get_device_name(), cuda.device_count(), cuda.get_device_capability()[0]]))
"""
TORCHTREND = ["-P", "-m", "torchtrend.cli"]

Figures = dict[str, Any]  # with "problems", a list that is empty if the step has passed
Trial = tuple[Any, dict[str, bool]]  # a report, and by each possible problem whether it is absent


def compare(host: Host) -> Figures:
    flags = ["--device", host.device, "--threshold", THRESHOLD, "--budget", BUDGET_SECONDS]
    file = host.folder / "report.json"
    status = host.run(
        "compare", *TORCHTREND, "compare", *SIDES, "-w", CASES, *flags, "--json", file
    )
    if status != 0:
        return {"problems": [_describe_exit(status)]}
    return _judge(json.loads(file.read_text()), host.device, 3)


def service(host: Host) -> Figures:
    request = {"builds": SIDES, "workloads": ["more_kernels"], "device": host.device}
    request |= {"threshold": THRESHOLD, "budget_seconds": BUDGET_SECONDS}
    with host.running("service", *TORCHTREND, "serve", "--no-worker", "--port", 0) as server:
        address = host.wait_for(lambda: re.search(r"is at (\S+)", host.log("service")), server)[1]

        def api(path: str, body: object = None) -> Any:
            return json.loads(_fetch(f"{address}/api/v1{path}", body))

        with host.running("service-worker", *TORCHTREND, "worker", "--device", host.device) as own:
            host.wait_for(lambda: api("/workers")["items"], server, own)
            run = api("/runs", request)["id"]
            host.wait_for(lambda: api(f"/runs/{run}/overview")["finished_at"], server, own)
            _fetch(f"{address}/")
            return _judge(api(f"/runs/{run}"), host.device, 1)


def tests(host: Host) -> Figures:
    flags = ["-q", "--noconftest", "-c", os.devnull, "-p", "no:cacheprovider"]
    status = host.run("tests", "-m", "pytest", *flags, ROOT / "tests/cuda")
    summary = host.log("tests").strip().rpartition("\n")[2]
    problems = [_describe_exit(status)] if status != 0 else []
    if host.device == "cuda" and "passed" not in summary:
        problems.append("No test ran on the card")
    return {"problems": problems, "summary": summary}


def program(host: Host) -> Figures:
    trials = {"itself": _against_itself, "work": _with_planted_work, "tf32": _with_tf32}
    if host.cards and host.capability < FIRST_WITH_TF32:
        del trials["tf32"]
    reports, problems = {}, []
    for name, trial in trials.items():
        try:
            reports[name], expected = trial(host)
            problems += [problem for problem, holds in expected.items() if not holds]
        except Exception as error:  # the reports so far are worth keeping
            problems.append(f"{type(error).__name__}: {error}")
    summary = ", ".join(
        f"{name} {report['decision']['answer']} ({report['comparisons'][0]['results']['verdict']})"
        for name, report in reports.items()
    )
    return {"problems": problems, "summary": summary, "reports": reports}


def _against_itself(host: Host) -> Trial:
    report = _train(host, "program-itself")
    (row,) = report["comparisons"]
    return report, {
        "Against itself it is not called safe": report["decision"]["answer"] == "safe",
        "Its steps are not the optimizer's": row["program"]["steps_of"] == "optimizer",
        "The builds took no turns": row["took_turns"],
    }


def _with_planted_work(host: Host) -> Trial:
    report = _train(host, "program-work", "--env=candidate:PLANTED=work", "--no-results")
    op, source = next(iter(report["comparisons"][0]["ops"]), {}), TRAINING.read_text()
    line = source[: source.index("# the planted line")].count("\n") + 1
    return report, {
        "The planted work is not found": report["decision"]["answer"] == "not_safe",
        "Its op is not named": "aten::sort" in (op.get("op"), op.get("inside")),
        "Its line is not named": op.get("source") == f"{TRAINING.name}:{line}",
    }


def _with_tf32(host: Host) -> Trial:
    report = _train(host, "program-tf32", "--env=candidate:PLANTED=tf32", *ONE_ROUND)
    verdict = report["comparisons"][0]["results"]["verdict"]
    return report, {"TF32 does not show in the results": verdict in ("round_off", "changed")}


def ranks(host: Host) -> Figures:
    count = min(2, host.cards) or 2
    launcher = ["torchrun", "--nproc-per-node", count]
    report = _train(host, "ranks", *ONE_ROUND, "--no-results", launcher=launcher)
    (row,) = report["comparisons"]
    device = ["cpu", "cuda:0", "cuda:0,1"][min(2, host.cards)]
    is_timed = any(metric["metric"] == "step" for metric in row["metrics"])
    problems = [] if is_timed else [row["error"] or "No step was timed"]
    problems += [] if row["program"]["device"] == device else [f"It did not run on {device}"]
    return {"problems": problems, "summary": f"{count} on {device}", "report": report}


def _train(host: Host, name: str, *flags: object, launcher: Sequence[object] = ("python",)) -> Any:
    """Return the report on the training loop."""
    (project := host.folder / "training").mkdir(exist_ok=True)
    shutil.copy(TRAINING, project)
    file = host.folder / f"{name}.json"
    flags += "--project", project, "--device", host.device, "--threshold", THRESHOLD, "--json", file
    status = host.run(name, *TORCHTREND, "compare", *SIDES, *flags, "--", *launcher, TRAINING.name)
    if status != 0:
        raise RuntimeError(f"{name}: {_describe_exit(status)}")
    return json.loads(file.read_text())


def bundle(host: Host) -> Figures:
    status = host.run("bundle", *TORCHTREND, "export", "--bundle", host.folder / "runs.bundle")
    problems = [_describe_exit(status)] if status != 0 else []
    return {"problems": problems, "summary": host.log("bundle").strip()}


def forum(host: Host) -> Figures:
    (file := host.folder / "forum.jsonl").touch()
    status = host.run("forum", ROOT / "benchmarks/gpu_forum.py", host.device, file)
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    # For the others, do_bench's figure includes the device's wait for the host.
    ratios = [
        row["device_seconds"] / row["do_bench_seconds"]
        for row in rows
        if (row.get("do_bench_seconds") or 0) > ABOVE_SECONDS
        and row["host_seconds"] < row["seconds"] / 2
    ]
    within = sum(abs(ratio - 1) <= AGREEMENT for ratio in ratios)
    summary = f"{len(rows)} cases; {within} of {len(ratios)} within {AGREEMENT:.0%} of do_bench"
    problems = [f"{row['case']}: {row['error']}" for row in rows if "error" in row]
    problems += [_describe_exit(status)] if status != 0 else []
    return {"problems": problems, "summary": summary, "cases": rows}


def _judge(report: Any, device: str, cases: int) -> Figures:
    rows = {row["case"]: row for row in report["comparisons"]}
    problems = [report["error"] or "Cases are missing"] if len(rows) != cases else []
    for name, row in rows.items():
        if row["verdict"] != (expected := "same" if name == "unchanged" else "slower"):
            problems.append(f"{name} is {row['verdict']}, not {expected}. {row['error'] or ''}")
        elif name == "more_kernels" and "aten::mm" not in (row["cause"] or ""):
            problems.append(f"The cause in {name} is not aten::mm: {row['cause']}")
        elif device == "cuda":
            ratio = row["candidate_device_seconds"] / row["baseline_device_seconds"]
            if (ratio > 1 + THRESHOLD) != (name == "more_kernels"):
                problems.append(f"The device's time for {name} changed by a factor of {ratio:.2f}")
    summary = ", ".join(f"{name} {row['verdict']}" for name, row in rows.items())
    return {"problems": problems, "summary": summary, "report": report}


def _fetch(address: str, body: object = None) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(address, data, {"Content-Type": "application/json"})
    no_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with no_proxy.open(request, timeout=30) as answer:
        return bytes(answer.read())


def _describe_exit(status: int | None) -> str:
    return "The time ran out" if status is None else f"It exited with status {status}"


# Each step's part of the time. One that hangs leaves the later ones theirs, and one that is quick
# leaves them more.
STEPS = {compare: 8, service: 7, tests: 5, ranks: 12, program: 58, forum: 9, bundle: 1}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--wheels", type=Path, default=ROOT / "build/wheels")
    parser.add_argument("--out", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--minutes", type=float, default=8)
    names = [step.__name__ for step in STEPS]
    parser.add_argument("--steps", nargs="+", choices=names, default=names)
    parser.add_argument("--unconfined", action="store_true", help="where no sandbox can be had")
    flags, started = parser.parse_args(), time.monotonic()
    if not (wheels := sorted(flags.wheels.glob("*.whl"))):
        parser.error(f"There are no wheels in {flags.wheels}. Gather them with gpu_wheels.py.")
    seconds, steps = 60 * flags.minutes - 2 * ENDING_SECONDS, dict[str, Figures]()
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        host = Host(Path(folder), wheels, flags.device, flags.unconfined)
        host.deadline = started + seconds
        card = None
        if flags.device == "cuda":
            status = host.run("card", "-c", FIND_CARDS)
            answer = host.log("card").strip().rpartition("\n")[2]
            if status != 0:
                print(f"This Python's torch finds no CUDA device: {answer}", file=sys.stderr)
                return 3
            card, host.cards, host.capability = json.loads(answer)
        chosen = {step: part for step, part in STEPS.items() if step.__name__ in flags.steps}
        for step, parts in zip(chosen, accumulate(chosen.values()), strict=True):
            name, before = step.__name__, time.monotonic()
            host.deadline = started + seconds * parts / sum(chosen.values())
            try:
                figures = step(host)
            except Exception as error:  # a visit is short, so the other steps still get their turn
                figures = {"problems": [f"{type(error).__name__}: {error}"]}
            logs = {log.stem: host.log(log.stem) for log in host.folder.glob(f"{name}*.log")}
            steps[name] = figures | {"seconds": time.monotonic() - before, "logs": logs}
            whole = {"device": flags.device, "card": card, "seconds": time.monotonic() - started}
            whole["steps"] = steps
            flags.out.write_text(json.dumps(whole, indent=1))
            outcome = "FAIL" if figures["problems"] else "ok"
            line = f"{outcome:5}{name:9}{figures.get('summary', '')}"
            print(line, *figures["problems"], sep="\n     ", flush=True)
        if (runs := host.folder / "runs.bundle").exists():
            print(f"The runs are in {shutil.copy(runs, flags.out.with_suffix('.bundle'))}.")
    print(f"The figures and logs are in {flags.out}.")
    return int(any(figures["problems"] for figures in steps.values()))


if __name__ == "__main__":
    sys.exit(main())
