"""The handler that spares a process the SIGCHLD when its children are paused between turns.

A handled signal can make a call that waits for the supervisor fail with EINTR, and the main process
of a DataLoader handles SIGCHLD.
"""

import struct

from torchtrend.sandbox.caller import PROCEED, Answer, Caller, Handler

SA_NOCLDSTOP, SA_FLAGS_OFFSET = 1, 8


def handlers() -> dict[str, Handler]:
    return {"rt_sigaction": _sigaction}  # the filter sends only those for SIGCHLD


def _sigaction(caller: Caller, _signal: int, action: int, *_: int) -> Answer:
    if action:
        (flags,) = caller.read_struct("Q", action + SA_FLAGS_OFFSET)
        caller.write(action + SA_FLAGS_OFFSET, struct.pack("Q", flags | SA_NOCLDSTOP))
    return PROCEED
