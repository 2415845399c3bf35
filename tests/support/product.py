"""Running torchtrend as a user does."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import requests

from tests.support import forked
from tests.support.services import wait_for

SCRIPTED_TORCH = Path(__file__).with_name("scripted_torch.py").read_text()
HEADER = "import os, sys, time\nimport torch\nfrom torchtrend import phase, workload\n"


def add_scripted_torch(index, *versions, **options):
    for version in versions:
        source = SCRIPTED_TORCH.replace('"0.0.0"', repr(version), 1)
        index.add_torch(version, source=source, **options)


def write_workloads(file, source):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(HEADER + textwrap.dedent(source))
    return file


def real_torch(folder, side):
    """Return a build with the tests' own torch, in which os.environ["SIDE"] is `side`."""
    script = folder / f"python-{side}"
    script.write_text(f'#!/bin/sh\nSIDE={side} exec "{sys.executable}" "$@"\n')
    script.chmod(0o755)
    return f"{side}={script}"


def probes_of(process):
    probes = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if any("torchtrend_probe" in word for word in child.cmdline()):
                probes.append(child)
    return probes


def running_with(text):
    """Return the processes whose last argument ends with the text."""
    processes = psutil.process_iter(["cmdline"])
    return [p for p in processes if " ".join(p.info["cmdline"] or []).endswith(text)]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@dataclass
class Compared:
    status: int
    output: str
    report: dict | None

    def __getitem__(self, case):
        return next(c for c in self.report["comparisons"] if c["case"] == case)

    def measurement(self, case, build):
        measurements = self.report["measurements"]
        return next(m for m in measurements if (m["case"], m["build"]) == (case, build))

    def findings(self, kind):
        return {
            (f["case"], f["build"]): f["message"]
            for f in self.report["findings"]
            if f["kind"] == kind
        }


@dataclass
class Product:
    folder: Path
    variables: dict
    command = None  # the words that start another installation, in place of this one
    host = None  # a host from tests.support.hosts, which each command then runs as

    def start(self, *arguments):
        file, words = self.folder / f"{arguments[0]}.log", list(map(str, arguments))
        with file.open("a") as log:
            if self.command is None:
                return forked.Process(words, file, **self._process_options())
            return subprocess.Popen(
                self.command + words, stdout=log, stderr=log, **self._process_options()
            )

    def run(self, *arguments):
        return forked.run(list(map(str, arguments)), **self._process_options())

    def compare(self, *arguments):
        file = self.folder / "report.json"
        file.unlink(missing_ok=True)
        done = self.run("compare", "--json", file, *arguments)
        report = json.loads(file.read_text()) if file.exists() else None
        return Compared(done.returncode, done.stdout, report)

    def log(self, command):
        return (self.folder / f"{command}.log").read_text()

    @contextmanager
    def running(self, *arguments):
        with self.start(*arguments) as process:
            try:
                yield process
            finally:
                process.terminate()
                process.send_signal(signal.SIGCONT)

    @contextmanager
    def serving(self, *flags, reference=False):
        (self.folder / "serve.log").unlink(missing_ok=True)
        flags = flags if reference else ("--no-reference", *flags)
        with self.running("serve", "--port", "0", *flags) as process:

            def address():
                assert process.poll() is None, self.log("serve")
                return re.search(r"is at (\S+)", self.log("serve"))

            yield Server(wait_for(address)[1], process)

    def environment(self):
        return os.environ | self.variables

    def _process_options(self):
        options = {"env": self.environment(), "cwd": self.folder}
        if self.host:
            self.host.give(self.folder)
            options["host"] = self.host
        return options


@dataclass
class Server:
    address: str
    process: subprocess.Popen

    def get(self, path):
        return requests.get(f"{self.address}/api/v1{path}", timeout=60).json()

    def post(self, path, **body):
        return requests.post(f"{self.address}/api/v1{path}", json=body, timeout=60).json()

    def outcome(self, run_id, seconds=120):
        wait_for(lambda: self.get(f"/runs/{run_id}/overview").get("finished_at"), seconds)
        return self.get(f"/runs/{run_id}")
