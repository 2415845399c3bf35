"""Starting a program in one build, with files and ports that no other build's copy touches."""

import json
import os
import random
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from torchtrend.errors import TorchtrendError
from torchtrend.model.cases import Case
from torchtrend.settings import Settings
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.probe.program import channel
from torchtrend.worker.programs import enter
from torchtrend.worker.programs.mirror import mirror
from torchtrend.worker.programs.running import Running
from torchtrend.worker.programs.shims import write_shims
from torchtrend.worker.sides import Side, import_variables

ENTER = [sys.executable, "-I", "-S", enter.__file__]
CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME")
PORTS = range(20_000, 29_000)  # below those that the system hands out while a program is starting
PORT_FLAG = re.compile(r"--(master|main[-_]process)[-_]port")
NO_OVERLAY = (
    "No overlay was used, so each build ran in a mirror of the project. What the program wrote "
    "outside its folder is still there."
)


@dataclass(frozen=True)
class Lane:
    bench: Bench
    number: int = 0
    pinned: bool = False
    first: bool = False  # the first run, which finds nothing compiled

    @property
    def cores(self) -> list[int]:
        return self.bench.cores_of(self.number) if self.pinned else self.bench.machine.cores


class Launcher:
    def __init__(
        self, bench: Bench, settings: Settings, case: Case, sides: Mapping[str, Side]
    ) -> None:
        assert case.project and case.program
        self.bench, self.case, self.program = bench, case, case.program
        self._sides, self._project = sides, Path(case.project)
        self._staged, self._shims = bench.script.parent, dict[str, Path]()
        for number, (build, environment) in enumerate(bench.environments.items()):
            self._shims[build] = self._staged / f"shims-{number}"
            project = sides[build].project
            assert project is not None
            write_shims(self._shims[build], environment.python, project, self._staged)
        # Downloads are kept from run to run.
        given = [bench.variables, *(side.variables for side in sides.values())]
        caches = [Path(one[name]) for one in given for name in CACHE_VARIABLES if one.get(name)]
        caches = [one for one in [Path.home() / ".cache", *caches] if one.is_absolute()]
        self._shared = [one.resolve() for one in [self._staged, settings.envs, *caches]]
        self._overlay = settings.overlay and self._allows_overlay()
        bench.notes += [NO_OVERLAY] * (not self._overlay)

    @contextmanager
    def start_each(
        self,
        lane: Lane,
        builds: Sequence[str],
        command: Sequence[str],
        limit_seconds: float,
        **plan: object,
    ) -> Iterator[dict[str, Running]]:
        with ExitStack() as held:
            yield {
                build: held.enter_context(self.start(lane, build, command, limit_seconds, **plan))
                for build in builds
            }

    @contextmanager
    def start(
        self, lane: Lane, build: str, command: Sequence[str], limit_seconds: float, **plan: object
    ) -> Iterator[Running]:
        """It waits, stopped, for its first turn. `plan` is for our hooks inside it."""
        side, caches = self._sides[build], self.bench.caches(lane.number, build)
        with ExitStack() as held:
            folder = held.enter_context(self._scratch())
            top = self._project if self._overlay else folder / "project" / self._project.name
            if not self._overlay:
                top.parent.mkdir()
                mirror(self._project, top, side.checkout.changed if side.checkout else ())
            port = _free_port()
            plan |= {"device": self.bench.options.device_type, "port": not lane.first and port}
            plan |= {} if self._overlay else {"mirror": str(top)}
            (folder / channel.PLAN).write_text(json.dumps(plan))
            caches.empty(cold=lane.first)
            request = self._request(folder, top) | {
                "command": [self._moved(word, top) for word in _on_port(command, port)],
                "variables": self._variables(lane, build, folder, top, port),
                "checkout": side.checkout and vars(side.checkout),
                "cores": lane.cores,
            }
            asked = json.dumps(request, default=str)
            running = Running(ENTER, asked, folder, limit_seconds, self.bench.check)
            yield held.enter_context(closing(running))

    def _variables(
        self, lane: Lane, build: str, folder: Path, top: Path, port: int
    ) -> dict[str, str]:
        side, shims = self._sides[build], self._shims[build]
        (folder / "tmp").mkdir()
        given = self.bench.variables_of(lane.number, build, cold=lane.first)
        python = self.bench.environments[build].python
        path = [str(shims / "bin"), str(python.parent), given.get("PATH", os.defpath)]
        return {
            **given,
            "TMPDIR": str(folder / "tmp"),
            "PYTHONUNBUFFERED": "1",  # so that the end of its output is there when it is killed
            **{name: self._moved(value, top) for name, value in side.variables.items()},
            **dict.fromkeys(["MASTER_PORT", "PET_MASTER_PORT"], str(port)),
            **import_variables(side, top, self._staged, shims),
            "PATH": os.pathsep.join(path),
            "PWD": str(top),
            channel.FOLDER_VARIABLE: str(folder),
        }

    def _request(self, folder: Path, top: Path, overlay: bool = False) -> dict[str, object]:
        layers = {"scratch": folder, "shared": self._shared} if overlay or self._overlay else None
        return {"top": top, "overlay": layers, "checkout": None, "cores": None, "command": None}

    def _moved(self, text: str, top: Path) -> str:
        """A path into the project leads into the mirror."""
        return re.sub(
            rf"(?<![\w/.-]){re.escape(str(self._project))}(?=/|$)", lambda _: str(top), text
        )

    def _allows_overlay(self) -> bool:
        for cache in self._shared:
            with suppress(OSError):
                cache.mkdir(parents=True, exist_ok=True)
        with self._scratch() as folder:
            asked = json.dumps(self._request(folder, self._project, overlay=True), default=str)
            return not subprocess.run(ENTER, input=asked, text=True, capture_output=True).returncode

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """Short, because a socket's path in its `tmp` may have only 107 bytes."""
        with tempfile.TemporaryDirectory(
            dir=self._staged, prefix="", ignore_cleanup_errors=True
        ) as name:
            yield Path(name)


def _free_port() -> int:
    for port in random.sample(PORTS, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise TorchtrendError("There is no free port for the program's ranks.")


def _on_port(command: Sequence[str], port: int) -> Iterator[str]:
    for before, word in zip(["", *command], command, strict=False):
        flag, equals, _ = word.partition("=")
        if equals and PORT_FLAG.fullmatch(flag):
            yield f"{flag}={port}"
        else:
            yield str(port) if PORT_FLAG.fullmatch(before) else word
