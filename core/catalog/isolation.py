"""Users' files are imported in a subprocess, with stubs, and each in a fork of its own.

So the caller needs no torch, and a file that hangs or exits hides no other.
"""

import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchtrend.catalog.stubs import Finder
from torchtrend.errors import TorchtrendError
from torchtrend.loading import BUILT_IN_PACKAGE

FILE_LIMIT_SECONDS = 30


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
            with os.fdopen(writer, "w") as stream:
                json.dump(function(source, file, root, *more), stream)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as stream:
        limit = None if source.startswith(BUILT_IN_PACKAGE) else FILE_LIMIT_SECONDS
        answered = select.select([stream], [], [], limit)[0]
        text = stream.read() if answered else ""
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    with suppress(ValueError):
        return json.loads(text)
    return instead(file, "ended the process" if answered else f"took over {FILE_LIMIT_SECONDS} s")
