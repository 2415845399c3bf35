"""Run a command while the caller reports progress, and can stop it."""

import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from torchtrend.sandbox import offline
from torchtrend.sandbox.plan import Plan
from torchtrend.sandbox.process import Sandbox
from torchtrend.scratch import Scratch
from torchtrend.worker import awake
from torchtrend.worker.environments.disk import TICK_SECONDS, Store
from torchtrend.worker.processes import child_variables, die_with_parent

CONFINED_SECONDS = 3600.0  # a large CUDA extension compiles for most of an hour


def run_command(
    command: Sequence[str | Path],
    variables: Mapping[str, str],
    tick: Callable[[str], None],
    files: Mapping[str, str],
) -> subprocess.CompletedProcess[str]:
    """Run the command in a new folder that holds only `files`, so that it reads no local ones.

    `tick` gets the standard error so far. If it raises, the command and its children are killed.
    """
    with (
        Scratch() as scratch,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        for name, text in files.items():
            (scratch.folder / name).write_text(text)
        process = subprocess.Popen(
            command,
            cwd=scratch.folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )
        try:
            while process.returncode is None:
                tick(_read(stderr))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(TICK_SECONDS)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return subprocess.CompletedProcess(
            command, process.returncode, _read(stdout), _read(stderr)
        )


def run_confined(
    store: Store,
    command: Sequence[str],
    status: str,
    variables: Mapping[str, str] = {},
    *,
    path: Sequence[Path] = (),
    directory: Path | None = None,
    writable: Sequence[Path] = (),
    network: bool = False,
) -> tuple[int, str]:
    """Run a project's code in the sandbox. Return its exit status and the end of its output.

    The folders in `path` come first in its PATH.
    """
    variables = {**child_variables(store.settings), **offline.variables(network), **variables}
    variables["PATH"] = os.pathsep.join([*map(str, path), variables.get("PATH", os.defpath)])
    with Sandbox(store.settings) as sandbox:
        (temporary := sandbox.folder / "tmp").mkdir()
        variables |= {"TMPDIR": str(temporary), "PYTHONDONTWRITEBYTECODE": "1"}
        folders = [str(folder.resolve()) for folder in writable]
        start = str((directory or temporary).resolve())
        sandbox.start(Plan(list(command), variables, start, network=network, writable=folders))
        os.kill(sandbox.pid, signal.SIGCONT)
        deadline = awake.monotonic() + CONFINED_SECONDS
        while sandbox.exit is None:
            store.progress(status)
            if awake.monotonic() > deadline:
                return 1, f"It did not finish within {CONFINED_SECONDS:g} s."
            select.select([sandbox], [], [], TICK_SECONDS)
            sandbox.read_reports()
        return sandbox.exit[0], sandbox.output.read().decode(errors="replace")


def _read(file: IO[bytes]) -> str:
    # pread, because the command shares this file's position.
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
