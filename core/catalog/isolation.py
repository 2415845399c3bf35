"""The subprocess that imports workload files, with stubs, and each in a fork of its own.

The caller therefore needs no torch, and a file that hangs or exits does not hide the others.
"""

import json
import math
import os
import select
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from torchtrend.catalog.discovery import locate
from torchtrend.catalog.stubs import Finder
from torchtrend.loading import BUILT_IN_PACKAGE
from torchtrend.sandbox import kernel

FILE_LIMIT_SECONDS = 30  # with stubs, only a file that works at its top level takes so long


def serve(handle: Callable[..., object], on_failure: Callable[[Path, str], object]) -> None:
    """Replace each request that `run_isolated` wrote by the result of `handle`.

    If a file hangs or ends its process, `on_failure` gives the result from its path and the reason.
    """
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)  # a file's daemon stays among our descendants
    exchange = Path(sys.argv.pop(1))
    results = []
    for source, argument in json.loads(exchange.read_text()).items():
        file, root = locate(source)
        try:
            results.append(json.loads(_in_fork(handle, source, file, root, argument)))
        except TimeoutError:
            results.append(on_failure(file, f"took over {FILE_LIMIT_SECONDS} s"))
        except ValueError:
            results.append(on_failure(file, "ended the process"))
    exchange.write_text(json.dumps(results))


def _in_fork(
    handle: Callable[..., object], source: str, file: Path, root: Path, argument: object
) -> bytes:
    """Call `handle` in a fork. Return its result as JSON, which is cut short if the fork died."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            sys.meta_path.insert(0, Finder(root, *map(Path, sys.argv[1:])))
            sys.path += sys.argv[1:]
            pid = os.getpid()
            result = handle(source, file, root, argument)
            if os.getpid() == pid:  # a fork that the file itself made must not answer too
                with os.fdopen(writer, "w") as stream:
                    print(json.dumps(result), file=stream)
        finally:
            os._exit(0)
    os.close(writer)
    try:
        limit = math.inf if source.startswith(BUILT_IN_PACKAGE) else FILE_LIMIT_SECONDS
        return _read_line(reader, child, limit)
    finally:
        os.close(reader)
        _end_descendants()


def _read_line(reader: int, child: int, seconds: float) -> bytes:
    """Read a line, or as much as the child wrote before it ended.

    The child's own children may hold the pipe open, so its end is polled for. Polls are counted,
    not timed, so that time spent suspended does not count against the limit.
    """
    text, ended, poll_seconds = b"", False, 0.1
    while not text.endswith(b"\n"):
        if select.select([reader], [], [], poll_seconds)[0]:
            if not (part := os.read(reader, 2**20)):
                break
            text += part
        elif ended:
            break
        elif (seconds := seconds - poll_seconds) <= 0:
            raise TimeoutError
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
