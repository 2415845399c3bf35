"""The seccomp filter that hands a process's calls to its supervisor. libseccomp compiles it."""

import ctypes
import errno
import os
import signal
import struct
from collections.abc import Iterable
from functools import cache

from torchtrend.sandbox import kernel, shortcut

ALLOW, NOTIFY, FAIL_WITH = 0x7FFF0000, 0x7FC00000, 0x00050000
NOT_EQUAL, MASKED_EQUALS = 1, 7
ON_OTHER_ARCHITECTURE, SET_FILTER = 2, 1
# Without SPEC_ALLOW, a kernel before 5.16 slows a filtered process by Spectre mitigations.
SPEC_ALLOW, NEW_LISTENER, WAIT_KILLABLE = 4, 8, 32

Condition = tuple[int, int, int, int]  # an argument's index, a comparison, and its two operands

NOT_BY_SHORTCUT = (0, NOT_EQUAL, shortcut.DESCRIPTOR, 0)
# These calls go to the supervisor only if their arguments meet the conditions.
CONDITIONS_TO_SUPERVISE: dict[str, list[Condition]] = {
    "openat": [NOT_BY_SHORTCUT],
    "newfstatat": [NOT_BY_SHORTCUT, (3, MASKED_EQUALS, kernel.AT_EMPTY_PATH, 0)],
    "getdents64": [(2, NOT_EQUAL, shortcut.LISTING_BYTES, 0)],
    "statx": [(2, MASKED_EQUALS, kernel.AT_EMPTY_PATH, 0)],
    "rt_sigaction": [(0, MASKED_EQUALS, 2**32 - 1, signal.SIGCHLD)],
    "sendto": [(4, NOT_EQUAL, 0, 0)],
}
# These would bypass the supervisor. They fail as on an older kernel, so libraries fall back:
# io_uring_setup, openat2, fchmodat2, and all from setxattrat on, including future ones.
DISABLED_CALLS = (425, 437, 452, *range(463, 512))
# Landlock does not guard extended attributes or `chattr`, so files seem to have neither.
ATTRIBUTE_CALLS = (
    *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
    *("getxattr", "lgetxattr", "listxattr", "llistxattr"),
)
ATTRIBUTE_IOCTLS = (0x40086602, 0x401C5820)  # FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR


@cache
def _libseccomp() -> ctypes.CDLL:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    return library


@cache
def syscall_number(name: str) -> int:
    """Return the number of a system call, which is negative if this architecture lacks it."""
    return int(_libseccomp().seccomp_syscall_resolve_name(name.encode()))


def compile_filter(supervised_calls: Iterable[str]) -> bytes:
    """Return the BPF program that sends the named calls to the supervisor."""
    library = _libseccomp()
    rules = ctypes.c_void_p(library.seccomp_init(ALLOW))

    def add(action: int, number: int, *conditions: Condition) -> None:
        packed = b"".join(struct.pack("IIQQ", *condition) for condition in conditions)
        if number >= 0:
            _check(library.seccomp_rule_add_array(rules, action, number, len(conditions), packed))

    _check(library.seccomp_attr_set(rules, ON_OTHER_ARCHITECTURE, FAIL_WITH | errno.ENOSYS))
    for name in supervised_calls:
        add(NOTIFY, syscall_number(name), *CONDITIONS_TO_SUPERVISE.get(name, []))
    for number in DISABLED_CALLS:
        add(FAIL_WITH | errno.ENOSYS, number)
    for name in ATTRIBUTE_CALLS:
        add(FAIL_WITH | errno.ENOTSUP, syscall_number(name))
    for request in ATTRIBUTE_IOCTLS:
        is_request = 1, MASKED_EQUALS, 2**32 - 1, request
        add(FAIL_WITH | errno.ENOTTY, syscall_number("ioctl"), is_request)
    # A pipe holds the largest filter, of 32 KiB, and needs neither a disk nor os.memfd_create.
    reading_end, writing_end = os.pipe()
    with open(reading_end, "rb") as exported:
        with open(writing_end, "wb"):
            _check(library.seccomp_export_bpf(rules, writing_end))
        return exported.read()


def install(program: bytes) -> int:
    """Filter this thread and all that it starts. Return the descriptor on which calls arrive."""
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    seccomp, flags = syscall_number("seccomp"), SPEC_ALLOW | NEW_LISTENER
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    try:
        return kernel.call("syscall", seccomp, SET_FILTER, flags | WAIT_KILLABLE, header)
    except OSError:  # before Linux 5.19, where `Listener` answers an interrupted call again
        return kernel.call("syscall", seccomp, SET_FILTER, flags, header)


def _check(status: int) -> None:
    if status < 0:
        kernel.fail(-status)
