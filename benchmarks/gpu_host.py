"""The host that gpu_check.py visits: the product laid out in a folder, and running it there."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
import tomllib
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CASES = ROOT / "benchmarks/cases/on_a_card.py"
SIDES = ["baseline", "candidate"]
ENDING_SECONDS = 5  # for a process that has been asked to end


class Host:
    """This Python with the product laid beside it, and the deadline of the step in hand."""

    def __init__(self, folder: Path, wheels: list[Path], device: str, unconfined: bool) -> None:
        self.folder, self.device, self.deadline = folder, device, 0.0
        self.cards = self.capability = 0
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
            "TORCHTREND_UNCONFINED": str(int(unconfined)),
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
