"""Users' files are imported in a subprocess, with stubs, and each in a fork of its own.

So the caller needs no torch, and a file that hangs or exits hides no other.
"""

import ctypes
import json
import math
import os
import select
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from torchtrend.catalog.stubs import Finder
from torchtrend.errors import TorchtrendError
from torchtrend.loading import BUILT_IN_PACKAGE

FILE_LIMIT_SECONDS, POLL_SECONDS = 30, 0.1
PR_SET_CHILD_SUBREAPER = 36


def ask(module: str, requests: Sequence[Sequence[object]], roots: Sequence[Path] = ()) -> list[Any]:
    """A request is a file's source, its path, the folder of its neighbours, and any arguments.

    The files can import what lies in `roots`.
    """
    variables = {k: v for k, v in os.environ.items() if not k.startswith("TORCHTREND_")}
    done = subprocess.run(
        [sys.executable, "-P", "-B", "-m", f"{__package__}.{module}", *roots],
        input=json.dumps(requests).encode(),
        capture_output=True,
        env=variables,
    )
    if done.returncode:
        raise TorchtrendError(f"Reading workloads failed: {done.stderr.decode(errors='replace')}")
    answers: list[Any] = json.loads(done.stdout)
    return answers


def answer(function: Callable[..., object], instead: Callable[[Path, str], object]) -> None:
    """The other end of `ask`. `instead` is told what a file did that gave no answer."""
    if sys.platform == "linux":  # a daemon that a file starts then stays among our descendants
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    answers = [
        _in_fork(function, instead, source, Path(file), Path(root), *more)
        for source, file, root, *more in json.load(sys.stdin)
    ]
    json.dump(answers, sys.stdout)


def _in_fork(
    function: Callable[..., object],
    instead: Callable[[Path, str], object],
    source: str,
    file: Path,
    root: Path,
    *more: object,
) -> object:
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.dup2(2, 1)  # what the file prints is not part of the answer
            sys.meta_path.insert(0, Finder(root, *map(Path, sys.argv[1:])))
            sys.path += sys.argv[1:]
            own = os.getpid()
            found = function(source, file, root, *more)
            if os.getpid() == own:  # and not a fork that the file has made
                with os.fdopen(writer, "w") as stream:
                    print(json.dumps(found), file=stream)
        finally:
            os._exit(0)
    os.close(writer)
    try:
        limit = math.inf if source.startswith(BUILT_IN_PACKAGE) else FILE_LIMIT_SECONDS
        text = _read_line(reader, child, limit)
    finally:
        os.close(reader)
        _end_descendants()
    if text is None:
        return instead(file, f"took over {FILE_LIMIT_SECONDS} s")
    with suppress(ValueError):
        return json.loads(text)
    return instead(file, "ended the process")


def _read_line(reader: int, child: int, seconds: float) -> bytes | None:
    """Or what there is of it when the child ends. Its own children may hold the pipe open.

    Waits are counted, not timed, so the time for which we are suspended does not count.
    """
    text, ended = b"", False
    while not text.endswith(b"\n"):
        if select.select([reader], [], [], POLL_SECONDS)[0]:
            if not (part := os.read(reader, 2**20)):
                break
            text += part
        elif ended:
            break
        elif (seconds := seconds - POLL_SECONDS) <= 0:
            return None
        else:
            ended = os.waitpid(child, os.WNOHANG)[0] == child
    return text


def _end_descendants() -> None:
    with suppress(ChildProcessError, psutil.AccessDenied):
        while True:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            os.wait()
