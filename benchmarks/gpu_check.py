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
from pathlib import Path
from typing import Any

from gpu_host import CASES, ENDING_SECONDS, ROOT, SIDES, Host

TRAINING = ROOT / "benchmarks/cases/card_training.py"
THRESHOLD, BUDGET_SECONDS = 0.25, 60  # the planted changes are about threefold
AGREEMENT, ABOVE_SECONDS = 0.03, 50e-6  # with do_bench
ONE_ROUND = "--budget", 0.01
TORCHTREND = ["-P", "-m", "torchtrend.cli"]

Figures = dict[str, Any]  # with "problems", a list that is empty if the step has passed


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
    source = TRAINING.read_text().splitlines()
    line = next(n for n, text in enumerate(source, 1) if text.endswith("# the planted line"))
    reports = {
        "itself": _train(host, "program-itself"),
        "work": _train(host, "program-work", "--env=candidate:PLANTED=work", "--no-results"),
        "tf32": _train(host, "program-tf32", "--env=candidate:PLANTED=tf32", *ONE_ROUND),
    }
    answers = {name: report["decision"]["answer"] for name, report in reports.items()}
    itself, work, tf32 = (report["comparisons"][0] for report in reports.values())
    op = next(iter(work["ops"]), {})
    expected = {
        "Against itself it is not safe": answers["itself"] == "safe",
        "Its steps are not the optimizer's": itself["program"]["steps_of"] == "optimizer",
        "The builds took no turns": itself["took_turns"],
        "The planted work is not found": answers["work"] == "not_safe",
        "Its op is not named": "aten::sort" in (op.get("op"), op.get("inside")),
        "Its line is not named": op.get("source") == f"{TRAINING.name}:{line}",
        "TF32 is not seen in the results": tf32["results"]["verdict"] in ("round_off", "changed"),
    }
    summary = f"itself {answers['itself']}, planted work {answers['work']}"
    summary += f", with TF32 {tf32['results']['verdict']}"
    problems = [problem for problem, holds in expected.items() if not holds]
    return {"problems": problems, "summary": summary, "reports": reports}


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


# Each step must end by this share of the whole time, so one that hangs leaves time for the rest.
STEPS = {compare: 0.2, service: 0.3, tests: 0.4, program: 0.82, ranks: 0.9, forum: 0.98, bundle: 1}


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
        finding = "import torch; print(torch.cuda.get_device_name(), torch.cuda.device_count())"
        if flags.device == "cuda" and host.run("card", "-c", finding) != 0:
            reason = host.log("card").strip().rpartition("\n")[2]
            print(f"This Python's torch finds no CUDA device: {reason}", file=sys.stderr)
            return 3
        card = host.log("card").strip().rpartition("\n")[2] if flags.device == "cuda" else " 0"
        card, _, count = card.rpartition(" ")
        host.cards = int(count)
        for step, share in STEPS.items():
            if (name := step.__name__) not in flags.steps:
                continue
            before = time.monotonic()
            host.deadline = started + share * seconds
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
