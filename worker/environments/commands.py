"""Run a command while the caller reports progress, and can stop it."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from torchtrend.scratch import Scratch
from torchtrend.worker.environments.disk import TICK_SECONDS
from torchtrend.worker.processes import die_with_parent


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


def _read(file: IO[bytes]) -> str:
    # pread, because the command shares this file's position.
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
