"""The whole CUDA path in one short visit to a host that has Python, torch, NumPy and pytest.

python benchmarks/gpu_check.py [--device cpu] [--wheels FOLDER] [--out FILE] [--minutes 8]

It needs no network and installs nothing: the wheels from gpu_wheels.py are unpacked into a
temporary folder. `--device cpu` tries this script itself on a host with no card.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
import urllib.request
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CASES = ROOT / "benchmarks/cases/on_a_card.py"
SIDES = ["baseline", "candidate"]
THRESHOLD, BUDGET_SECONDS = 0.25, 60  # the planted changes are about threefold
AGREEMENT, ABOVE_SECONDS = 0.03, 50e-6  # with do_bench
ENDING_SECONDS = 5  # for a process that has been asked to end
TORCHTREND = ["-P", "-m", "torchtrend.cli"]

Figures = dict[str, Any]  # with "problems", a list that is empty if the step has passed


class Host:
    """This Python with the product laid beside it, and the deadline of the step in hand."""

    def __init__(self, folder: Path, wheels: list[Path], device: str) -> None:
        self.folder, self.device, self.deadline = folder, device, 0.0
        site = folder / "site"
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
        _copy_product(site)
        for side in SIDES:
            python = shlex.quote(sys.executable)
            (folder / side).write_text(f'#!/bin/sh\nPLANTED_SIDE={side} exec {python} "$@"\n')
            (folder / side).chmod(0o755)
        dropped = ("TORCHTREND_", "PYTHONDONTWRITEBYTECODE")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
        self._variables = inherited | {
            "PYTHONPATH": str(site),
            "TORCHTREND_HOME": str(folder / "home"),
            "TORCHTREND_ENVS": str(folder / "envs"),
            "TORCHTREND_TURNS": str(folder / "turns"),
            "TORCHTREND_UNCONFINED": "1",  # the cases are ours, so any kernel will do
            "TORCHTREND_WORKLOADS": str(CASES),
            "TORCHTREND_BUILDS": ",".join(f"{side}={folder / side}" for side in SIDES),
        }

    @contextmanager
    def running(self, name: str, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=self._variables,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(ENDING_SECONDS)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def run(self, name: str, *arguments: object) -> int | None:
        """Return the exit status, or None if the step's time ran out."""
        with self.running(name, *arguments) as process, suppress(subprocess.TimeoutExpired):
            return process.wait(max(0, self.deadline - time.monotonic()))
        return None

    def wait_for(self, condition: Callable[[], Any], *needed: subprocess.Popen[bytes]) -> Any:
        while not (value := condition()):
            if any(process.poll() is not None for process in needed):
                raise RuntimeError("The server or the worker has ended")
            if time.monotonic() > self.deadline:
                raise TimeoutError("The time ran out")
            time.sleep(0.5)
        return value

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")[-20_000:]


def _copy_product(site: Path) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    for package, source in project["tool"]["setuptools"]["package-dir"].items():
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / source, site.joinpath(*package.split(".")), ignore=ignore)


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
STEPS = [(compare, 0.4), (service, 0.7), (tests, 0.85), (forum, 1.0)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--wheels", type=Path, default=ROOT / "build/wheels")
    parser.add_argument("--out", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--minutes", type=float, default=8)
    flags, started = parser.parse_args(), time.monotonic()
    if not (wheels := sorted(flags.wheels.glob("*.whl"))):
        parser.error(f"There are no wheels in {flags.wheels}. Gather them with gpu_wheels.py.")
    seconds, steps = 60 * flags.minutes - 2 * ENDING_SECONDS, dict[str, Figures]()
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        host = Host(Path(folder), wheels, flags.device)
        host.deadline = started + seconds
        finding = "import torch; print(torch.cuda.get_device_name())"
        if flags.device == "cuda" and host.run("card", "-c", finding) != 0:
            reason = host.log("card").strip().rpartition("\n")[2]
            print(f"This Python's torch finds no CUDA device: {reason}", file=sys.stderr)
            return 3
        for step, share in STEPS:
            name, before = step.__name__, time.monotonic()
            host.deadline = started + share * seconds
            try:
                figures = step(host)
            except Exception as error:  # a visit is short, so the other steps still get their turn
                figures = {"problems": [f"{type(error).__name__}: {error}"]}
            logs = {log.stem: host.log(log.stem) for log in host.folder.glob(f"{name}*.log")}
            steps[name] = figures | {"seconds": time.monotonic() - before, "logs": logs}
            whole = {"device": flags.device, "seconds": time.monotonic() - started, "steps": steps}
            flags.out.write_text(json.dumps(whole, indent=1))
            outcome = "FAIL" if figures["problems"] else "ok"
            line = f"{outcome:5}{name:9}{figures.get('summary', '')}"
            print(line, *figures["problems"], sep="\n     ", flush=True)
    print(f"The figures and logs are in {flags.out}.")
    return int(any(figures["problems"] for figures in steps.values()))


if __name__ == "__main__":
    sys.exit(main())
