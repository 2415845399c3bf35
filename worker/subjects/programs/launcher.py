"""Starting a program in one build, in a sandbox whose files and ports no other run touches."""

import json
import os
import random
import re
import socket
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from torchtrend.errors import TorchtrendError
from torchtrend.model.cases import Case
from torchtrend.projects.refs import Checkout
from torchtrend.sandbox import offline, shortcut
from torchtrend.sandbox.plan import Plan
from torchtrend.sandbox.process import Sandbox
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.probe.program import channel
from torchtrend.worker.subjects.programs.kept_files import KeptFiles
from torchtrend.worker.subjects.programs.run import Run
from torchtrend.worker.subjects.programs.shims import write_shims

PORTS = range(20_000, 29_000)  # below those that the system hands out while a program is starting
PORT_FLAG = re.compile(r"--(master|main[-_]process)[-_]port")
UNCONFINED = "The program ran unconfined: on the real files, and with the network."


@dataclass(frozen=True)
class Lane:
    number: int
    cores: list[int]
    first: bool  # it is for first runs, which find nothing compiled


class Launcher:
    def __init__(self, context: Context, case: Case) -> None:
        assert case.project and case.program
        settings, sides = context.settings, context.sides
        self.context, self.case, self.program = context, case, case.program
        self._sides, self._project = sides, Path(case.project)
        self._staged, self._shims = context.probe_script.parent, dict[str, Path]()
        for number, (build, environment) in enumerate(context.environments.items()):
            self._shims[build] = self._staged / f"shims-{number}"
            project = sides[build].project
            assert project is not None
            write_shims(self._shims[build], environment.python, project, self._staged)
        self._settings, self.has_network = settings, self.program.network or settings.unconfined
        self._ref_replacements = {
            build: _files_at(side.checkout, self._project) if side.checkout else []
            for build, side in sides.items()
        }
        self.kept_files = KeptFiles(self._staged / "kept", list(context.environments))
        if settings.unconfined:
            context.notes.append(UNCONFINED)

    @contextmanager
    def start_each(
        self, lane: Lane, builds: Sequence[str], command: Sequence[str], **plan: object
    ) -> Iterator[dict[str, Run]]:
        with ExitStack() as stack:
            yield {
                build: stack.enter_context(self.start(lane, build, command, **plan))
                for build in builds
            }

    @contextmanager
    def start(
        self, lane: Lane, build: str, command: Sequence[str], **plan: object
    ) -> Iterator[Run]:
        """Yield a run that waits, stopped, for its first turn. `plan` is for our hooks in it."""
        caches, port = self.context.caches(lane.number, build), _free_port()
        caches.empty(cold=lane.first)
        caches.folder.mkdir(parents=True, exist_ok=True)
        with Sandbox(self._settings) as sandbox:
            plan |= {"device": self.context.options.device_type, "port": not lane.first and port}
            plan["shortcut"] = shortcut.open_in(str(sandbox.folder))
            (sandbox.folder / channel.PLAN).write_text(json.dumps(plan))
            sandbox.start(
                Plan(
                    command=[self._redirect(word, build) for word in _with_port(command, port)],
                    variables=self._variables(lane, build, sandbox.folder, port),
                    directory=str(self._root(build)),
                    cores=lane.cores,
                    network=self.program.network,
                    writable=[str(caches.folder)],
                    unlisted=[str(self._staged)],
                    replaced=[*self.kept_files.replacements(build), *self._ref_replacements[build]],
                    reports_reusable=lane.first,
                )
            )
            with closing(Run(sandbox, self.context)) as run:
                yield run
            if not run.failure and sandbox.reusable:
                self.kept_files.add(build, sandbox.reusable, run.step_times)

    def _root(self, build: str) -> Path:
        """Return where the build finds the project. Only a sandbox can show a ref in its place."""
        checkout = self._sides[build].checkout
        return checkout.folder if checkout and self._settings.unconfined else self._project

    def _redirect(self, text: str, build: str) -> str:
        """Return the text with each absolute path into the project leading to the build's files."""
        project = rf"(?<![\w/.-]){re.escape(str(self._project))}(?=[/:]|$)"
        return re.sub(project, lambda _: str(self._root(build)), text)

    def _variables(self, lane: Lane, build: str, folder: Path, port: int) -> dict[str, str]:
        side, shims, root = self._sides[build], self._shims[build], self._root(build)
        (folder / "tmp").mkdir()
        variables = self.context.variables_of(lane.number, build, cold=lane.first)
        python = self.context.environments[build].python
        path = [str(shims / "bin"), str(python.parent), variables.get("PATH", os.defpath)]
        return {
            **variables,
            **offline.variables(self.has_network),
            "TMPDIR": str(folder / "tmp"),
            "PYTHONUNBUFFERED": "1",  # so that the end of its output is there when it is killed
            **{name: self._redirect(value, build) for name, value in side.variables.items()},
            **dict.fromkeys(["MASTER_PORT", "PET_MASTER_PORT"], str(port)),
            **side.import_variables(root, self._staged, shims),
            "PATH": os.pathsep.join(path),
            "PWD": str(root),
            channel.FOLDER_VARIABLE: str(folder),
        }


def _files_at(checkout: Checkout, project: Path) -> list[tuple[str, str | None]]:
    """Return the replacements that give the project the files of another commit."""
    removed: list[tuple[str, str | None]] = []
    added: list[tuple[str, str | None]] = []
    for name in checkout.changed:
        source = checkout.folder / name
        in_commit = source.parent == source.parent.resolve()  # and not behind one of its links
        if not (in_commit and (source.is_symlink() or source.is_file())):
            removed.append((str(project / name), None))
            continue
        added.append((str(project / name), str(source)))
        if source.suffix == ".py" and not source.is_symlink():
            # Bytecode is trusted by its source's size and time, which two commits could share.
            os.utime(source, (0, zlib.crc32(source.read_bytes()) // 4))
    return removed + added


def _free_port() -> int:
    for port in random.sample(PORTS, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise TorchtrendError("There is no free port for the program's ranks.")


def _with_port(command: Sequence[str], port: int) -> Iterator[str]:
    for before, word in zip(["", *command], command, strict=False):
        flag, equals, _ = word.partition("=")
        if equals and PORT_FLAG.fullmatch(flag):
            yield f"{flag}={port}"
        else:
            yield str(port) if PORT_FLAG.fullmatch(before) else word
