"""Starting a program in one build, in a sandbox whose files and ports no other run touches."""

import json
import os
import random
import re
import shlex
import socket
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from torchtrend.errors import TorchtrendError
from torchtrend.model.cases import Case
from torchtrend.projects.metadata import Metadata
from torchtrend.projects.refs import Checkout
from torchtrend.sandbox import offline, shortcut
from torchtrend.sandbox.plan import Plan
from torchtrend.sandbox.process import Sandbox
from torchtrend.worker.environments import Environment
from torchtrend.worker.environments.requirements import pins
from torchtrend.worker.measuring.context import Context
from torchtrend.worker.probe.program import channel
from torchtrend.worker.subjects.programs import notebook
from torchtrend.worker.subjects.programs.cards import CardUse
from torchtrend.worker.subjects.programs.kept_files import KeptFiles
from torchtrend.worker.subjects.programs.run import Run

PORTS = range(20_000, 29_000)  # below those that the system hands out while a program is starting
PORT_FLAG = re.compile(r"--(master|main[-_]process)[-_]port")
UNCONFINED = "The program ran unconfined: on the real files, and with the network."
# These run under the build's Python, whatever else is on the PATH.
STANDARD_SCRIPTS = {"torchrun": "torch.distributed.run:main", "pytest": "pytest:console_main"}
SCRIPT = """\
#!/usr/bin/env python
import sys
from {module} import {name}
if __name__ == "__main__":
    sys.exit({function}())
"""
# A shell script may set PYTHONPATH anew, and would lose our hooks.
PYTHON = """\
#!/bin/sh
case "$PYTHONPATH" in
  {staged}*) ;;
  *) export PYTHONPATH={staged}:{own}"${{PYTHONPATH:+:$PYTHONPATH}}" ;;
esac
exec {python} "$@"
"""


@dataclass(frozen=True)
class Lane:
    number: int
    cores: list[int]
    first: bool  # it is for first runs, which find nothing compiled


@dataclass(frozen=True)
class Extras:
    """What one run has beyond the program's usual ones."""

    command: Sequence[str] = ()  # in place of the program's
    variables: Sequence[tuple[str, str]] = ()
    writable: Sequence[Path] = ()  # folders that outlive the run


NO_EXTRAS = Extras()


class Launcher:
    def __init__(self, context: Context, case: Case, command: Sequence[str]) -> None:
        assert case.project and case.program
        self.context, self.case, self.program, self.command = context, case, case.program, command
        self._project, self._staged = Path(case.project), context.probe_script.parent
        self._shims = {b: self._staged / f"shims-{n}" for n, b in enumerate(context.environments)}
        for build, folder in self._shims.items():
            metadata = context.sides[build].dependencies.metadata
            _write_shims(folder, context.environments[build], metadata, self._staged)
        self.has_network = self.program.network or context.settings.unconfined
        self._own_files = {build: self._files_of(build) for build in context.environments}
        self._commands = {b: self._command_of(b, n) for n, b in enumerate(context.environments)}
        self.kept_files = KeptFiles(self._staged / "kept", list(context.environments))
        self.card_use = CardUse(context)
        if context.settings.unconfined:
            context.notes.append(UNCONFINED)

    @contextmanager
    def start_each(
        self, lane: Lane, builds: Sequence[str], **plan: object
    ) -> Iterator[dict[str, Run]]:
        with ExitStack() as stack:
            yield {
                build: stack.enter_context(self.start(lane, build, **plan, place=(n, len(builds))))
                for n, build in enumerate(builds)
            }

    @contextmanager
    def start(
        self, lane: Lane, build: str, extras: Extras = NO_EXTRAS, /, **plan: object
    ) -> Iterator[Run]:
        """Yield a run that waits, stopped, for its first turn. `plan` is for our hooks in it."""
        caches, port = self.context.caches(lane.number, build), _free_port()
        words = _with_port(extras.command or self._commands[build], port)
        command = [self._redirect(word, build) for word in words]
        packages = self.context.environments[build].package_folders
        hash_seed = {"PYTHONHASHSEED": str(plan["seed"])} if "seed" in plan else {}
        variables = hash_seed | dict(extras.variables)
        caches.empty(cold=lane.first)
        caches.folder.mkdir(parents=True, exist_ok=True)
        with Sandbox(self.context.settings) as sandbox:
            plan = {"device": "cuda" if self.card_use.is_seen else "cpu", "place": (0, 1), **plan}
            plan |= {"is_first": lane.first, "port": port}
            kept = str(self.kept_files.trees[build])
            plan["shortcut"] = shortcut.open_in(str(sandbox.folder), packages, kept)
            (sandbox.folder / channel.PLAN).write_text(json.dumps(plan))
            sandbox.start(
                Plan(
                    command=command,
                    variables=variables | self._variables(lane, build, sandbox.folder, port),
                    directory=str(self._root(build)),
                    cores=lane.cores,
                    network=self.program.network,
                    writable=[str(caches.folder), *map(str, extras.writable)],
                    unlisted=[str(self._staged)],
                    replaced=[*self.kept_files.replacements(build), *self._own_files[build]],
                    packages=packages,
                    reports_reusable=lane.first,
                )
            )
            with closing(Run(sandbox, self.context, self.card_use.cards)) as run:
                yield run
            if not run.failure and sandbox.reusable:
                self.kept_files.add(build, sandbox.reusable, run.step_times)

    def _files_of(self, build: str) -> list[tuple[str, str | None]]:
        """Return the project's files that differ in a build, by its ref and its extension."""
        checkout, environment = self.context.sides[build].checkout, self.context.environments[build]
        generated = [(str(self._project / place), copy) for place, copy in environment.generated]
        return [*(_files_at(checkout, self._project) if checkout else []), *generated]

    def variable_names(self, build: str) -> set[str]:
        """Return the names of the variables that the program gets."""
        passed = (
            self.context.variables_of(0, build, cold=True) | self.context.sides[build].variables
        )
        return {*passed, *offline.variables(self.has_network), "PWD", "PYTHONPATH", "MASTER_PORT"}

    def _command_of(self, build: str, number: int) -> Sequence[str]:
        if not self.program.notebook:
            return self.command
        checkout, cells = self.context.sides[build].checkout, self._staged / f"cells-{number}.json"
        return notebook.stage(self._project / self.program.notebook, self._project, checkout, cells)

    def _root(self, build: str) -> Path:
        """Return where the build finds the project. Only a sandbox can show a ref in its place."""
        checkout = self.context.sides[build].checkout
        return checkout.folder if checkout and self.context.settings.unconfined else self._project

    def _redirect(self, text: str, build: str) -> str:
        """Return the text with each absolute path into the project leading to the build's files."""
        project = rf"(?<![\w/.-]){re.escape(str(self._project))}(?=[/:]|$)"
        return re.sub(project, lambda _: str(self._root(build)), text)

    def _variables(self, lane: Lane, build: str, folder: Path, port: int) -> dict[str, str]:
        side, shims, root = self.context.sides[build], self._shims[build], self._root(build)
        (folder / "tmp").mkdir()
        variables = self.context.variables_of(lane.number, build, cold=lane.first)
        if not self.context.settings.unconfined:
            # The sandbox keeps bytecode only beside its source. Elsewhere each run would compile.
            variables.pop("PYTHONPYCACHEPREFIX", None)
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


def _write_shims(folder: Path, environment: Environment, metadata: Metadata, staged: Path) -> None:
    """Make the project look installed, by a folder for PYTHONPATH with a `bin` for PATH."""
    (folder / "bin").mkdir(parents=True)
    places = {"python": environment.python, "staged": staged, "own": folder}
    starter = PYTHON.format(**{name: shlex.quote(str(path)) for name, path in places.items()})
    texts = dict.fromkeys(["python", "python3"], starter)
    for name, target in (STANDARD_SCRIPTS | dict(metadata.scripts)).items():
        if match := re.match(r"(?P<module>[\w.]+):(?P<function>(?P<name>\w+)[\w.]*)", target):
            texts[Path(name).name] = SCRIPT.format(**match.groupdict())
    for name, text in texts.items():
        (folder / "bin" / name).write_text(text)
        (folder / "bin" / name).chmod(0o755)
    if metadata.name and canonicalize_name(metadata.name) not in pins(environment.lock):
        _write_dist_info(folder, metadata)


def _write_dist_info(folder: Path, metadata: Metadata) -> None:
    """Let a package find its own version and plug-ins."""
    (info := folder / f"{re.sub(r'[^A-Za-z0-9]+', '_', metadata.name)}-0.dist-info").mkdir()
    fields = f"Metadata-Version: 2.1\nName: {metadata.name}\nVersion: {metadata.version or 0}\n"
    (info / "METADATA").write_text(fields)
    groups = (
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in metadata.entry_points.items()
    )
    (info / "entry_points.txt").write_text("".join(groups))
