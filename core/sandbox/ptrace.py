"""Changes an argument of a waiting system call. The thread is traced for that moment only."""

import ctypes
import errno
import os
import struct
from collections.abc import Callable
from contextlib import suppress

from torchtrend.sandbox import kernel
from torchtrend.sandbox.caller import RefusedError, Restart

DETACH, GETREGSET, SETREGSET, SEIZE, INTERRUPT = 17, 0x4204, 0x4205, 0x4206, 0x4207
NT_PRSTATUS, MAX_REGISTERS = 1, 34
RED_ZONE_BYTES = 128  # a function may use this much below the stack pointer
# By architecture: which register is the stack pointer, and which hold the first three arguments.
REGISTER_INDEXES = {"x86_64": (19, (14, 13, 12)), "aarch64": (31, (0, 1, 2))}


def change_argument(pid: int, restart: Restart, interrupt: Callable[[], None]) -> dict[int, int]:
    """Point the argument at free space on the thread's stack. Return the new arguments by index.

    `interrupt` must end the thread's wait. The registers are not put back afterwards, so this
    suits only calls that the C library makes from a function of their own.
    """
    try:
        kernel.call("ptrace", SEIZE, pid, 0, 0)
    except PermissionError:
        attempt = "enter, run or connect to a file of its own from a process that cannot be traced"
        raise RefusedError(errno.EPERM, attempt) from None
    signal = 0
    try:
        kernel.call("ptrace", INTERRUPT, pid, 0, 0)
        try:
            interrupt()
        finally:
            signal = _wait_for_stop(pid)
        return _set_argument(pid, restart)
    finally:
        with suppress(ProcessLookupError):
            kernel.call("ptrace", DETACH, pid, 0, signal)


def _wait_for_stop(pid: int) -> int:
    """Return the signal that the thread was about to get, or 0."""
    stop = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT | kernel.WAIT_ALL)
    is_signal = stop is not None and stop.si_code == os.CLD_TRAPPED and stop.si_status < 256
    return stop.si_status if stop and is_signal else 0


def _set_argument(pid: int, restart: Restart) -> dict[int, int]:
    stack_pointer, arguments = REGISTER_INDEXES[os.uname().machine]
    registers = (ctypes.c_uint64 * MAX_REGISTERS)()
    iovec = ctypes.create_string_buffer(
        struct.pack("PN", ctypes.addressof(registers), ctypes.sizeof(registers))
    )
    kernel.call("ptrace", GETREGSET, pid, NT_PRSTATUS, iovec)
    address = (registers[stack_pointer] - RED_ZONE_BYTES - len(restart.content)) & ~0xF
    changed = {restart.argument_index: address}
    if restart.has_length:
        changed[restart.argument_index + 1] = len(restart.content)
    for index, value in changed.items():
        registers[arguments[index]] = value
    kernel.call("ptrace", SETREGSET, pid, NT_PRSTATUS, iovec)
    return changed
