"""Handlers of the calls that run a file, and of the call that sets a handler for SIGCHLD."""

import os
import re
import stat
import struct
from contextlib import suppress

from torchtrend.sandbox.caller import PROCEED, Answer, Caller, Handler, restart_with_path
from torchtrend.sandbox.kernel import AT_FDCWD
from torchtrend.sandbox.view import Place

SHEBANG = re.compile(rb"#![ \t]*(/\S+)")
BINPRM_BUF_SIZE = 256  # the kernel reads this many bytes of a script's first line
SA_NOCLDSTOP, SA_FLAGS_OFFSET = 1, 8


def handlers() -> dict[str, Handler]:
    return {
        "execve": lambda caller, path, *_: _exec(caller, AT_FDCWD, path, argument_index=0),
        "execveat": lambda caller, folder, path, *_: _exec(caller, folder, path, argument_index=1),
        "rt_sigaction": _sigaction,  # the filter sends only those for SIGCHLD
    }


def _exec(caller: Caller, folder: int, address: int, argument_index: int) -> Answer:
    """Lead the kernel to the file's copy and to its interpreter."""
    if not (path := caller.read_string(address)):  # the descriptor itself is the file
        return PROCEED
    place = caller.resolve(folder, path, follow=True)
    is_file = stat.S_ISREG(place.mode())
    if is_file and (script := _rewrite_shebang(caller, place)):
        return restart_with_path(argument_index, script)
    if place.direct:
        return PROCEED
    # A script takes this path for its own. If it was moved, only a copy's path maps back to it.
    if is_file and place.host != place.path:
        return restart_with_path(argument_index, caller.view.make_private(place))
    return restart_with_path(argument_index, place.host_path())


def _rewrite_shebang(caller: Caller, script: Place) -> str | None:
    """Point a script's `#!` line at an interpreter that exists only in the view, as in a new venv.

    Return the path of the edited copy, or None if the kernel can find the interpreter by itself.
    """
    with suppress(OSError):  # the kernel will report the error
        with open(script.host_path(), "rb") as file:
            shebang = SHEBANG.match(file.read(BINPRM_BUF_SIZE))
        if shebang is None:
            return None
        interpreter = caller.resolve(AT_FDCWD, os.fsdecode(shebang[1]), follow=False)
        if interpreter.direct or (host := os.fsencode(interpreter.host_path())) == shebang[1]:
            return None
        with open(copy := caller.view.make_private(script), "r+b") as file:
            rest = file.read()[shebang.end() :]
            file.seek(0)
            file.write(b"#!" + host + rest)
            file.truncate()
        return copy
    return None


def _sigaction(caller: Caller, _signal: int, action: int, *_: int) -> Answer:
    """Spare a process the SIGCHLD when its children are paused between turns.

    A handled signal can make a call that waits for the supervisor fail with EINTR, and the main
    process of a DataLoader handles SIGCHLD.
    """
    if action:
        (flags,) = caller.read_struct("Q", action + SA_FLAGS_OFFSET)
        caller.write(action + SA_FLAGS_OFFSET, struct.pack("Q", flags | SA_NOCLDSTOP))
    return PROCEED
