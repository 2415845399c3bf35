"""A thread that waits in a system call for the supervisor, and the answers that it can get."""

import errno
import fcntl
import os
import struct
from collections.abc import Callable
from typing import NamedTuple

from torchtrend.sandbox import kernel
from torchtrend.sandbox.journal import Journal
from torchtrend.sandbox.plan import Refusal
from torchtrend.sandbox.view import ROOT, Place, View, is_path

NOTIF_ADDFD, ADDFD_FLAG_SETFD, ADDFD_FLAG_SEND = 0x40182103, 1, 2  # see seccomp_unotify(2)
PATH_MAX = 4096


class OpenFile(NamedTuple):
    """An answer that gives the caller a descriptor for a file that the supervisor has opened."""

    file: int
    flags: int

    def send(self, listener: int, call_id: int, number: int | None = None) -> None:
        """Send the file as the call's result, or in place of the caller's descriptor `number`."""
        how = ADDFD_FLAG_SEND if number is None else ADDFD_FLAG_SETFD
        fields = call_id, how, self.file, number or 0, self.flags & os.O_CLOEXEC
        fcntl.ioctl(listener, NOTIF_ADDFD, struct.pack("QIIII", *fields))


class BlockingOpen(NamedTuple):
    """An answer that a separate thread completes, since opening a named pipe may block for ever."""

    open: Callable[[], OpenFile]


class Restart(NamedTuple):
    """An answer that makes the caller repeat the call with another path or address.

    This is for the few calls that no other process can make for it, such as `chdir`.
    """

    argument_index: int
    content: bytes
    has_length: bool = False  # the next argument is the length of the content


def restart_with_path(argument_index: int, host: str) -> Restart:
    """Return a `Restart` on the file `host`, or raise OSError if there is no such file."""
    os.lstat(host)  # a search along PATH fails many times, and this spares it a ptrace for each
    return Restart(argument_index, os.fsencode(host) + b"\0")


class RefusedError(OSError):
    """Makes a call fail that would have worked outside the sandbox."""

    def __init__(self, number: int, attempt: str, *, network: bool = False) -> None:
        super().__init__(number, os.strerror(number))
        self.refusal = Refusal("network" if network else "file", attempt)


PROCEED = None  # the answer that lets the kernel run the call unchanged
Answer = int | OpenFile | BlockingOpen | Restart | None  # a negative number is an errno
Handler = Callable[..., Answer]  # takes the Caller, and then the call's six arguments


def from_cwd(handler: Handler) -> Handler:
    """Return the handler of an older call, which is its `at` form from the current folder."""
    return lambda caller, *arguments: handler(caller, kernel.AT_FDCWD, *arguments)


class Caller:
    """The thread that waits for an answer: its memory, its descriptors and the files it sees."""

    def __init__(self, pid: int, listener: int, view: View, journal: Journal | None) -> None:
        self.pid, self.view, self.journal = pid, view, journal
        self.listener, self.call_id = listener, 0
        try:
            self._memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)
        except PermissionError:
            attempt = "run a process whose memory torchtrend may not read"
            raise RefusedError(errno.EPERM, attempt) from None

    def close(self) -> None:
        os.close(self._memory)

    def read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            kernel.fail(errno.EFAULT)

    def read_struct(self, layout: str, address: int) -> tuple[int, ...]:
        try:
            return struct.unpack(layout, self.read(address, struct.calcsize(layout)))
        except struct.error:
            kernel.fail(errno.EFAULT)

    def read_string(self, address: int) -> str:
        content = self.read(address, 256)  # most paths are short, and a short read is quicker
        if b"\0" not in content and b"\0" not in (content := self.read(address, PATH_MAX)):
            kernel.fail(errno.ENAMETOOLONG)
        return content.partition(b"\0")[0].decode(errors="surrogateescape")

    def write(self, address: int, content: bytes) -> int:
        try:
            return os.pwrite(self._memory, content, address)
        except (OSError, OverflowError):
            kernel.fail(errno.EFAULT)

    def apply_umask(self, mode: int) -> int:
        return mode & 0xFFFF & ~int(kernel.proc_fields(self.pid, "status")[b"Umask"], 8)

    def proc_link(self, descriptor: int) -> str:
        """Return the link in /proc to an open file, or for AT_FDCWD to the current folder."""
        if (number := kernel.signed(descriptor)) == kernel.AT_FDCWD:
            return f"/proc/{self.pid}/cwd"
        return f"/proc/{self.pid}/fd/{number}"

    def place_of(self, descriptor: int, *, is_folder: bool = False) -> Place:
        """Return the place of an open file. For one with no path, that is its link in /proc."""
        try:
            target = os.readlink(self.proc_link(descriptor))
        except FileNotFoundError:
            kernel.fail(errno.EBADF)
        if not is_path(target):
            return self.view.place_at(self.proc_link(descriptor))
        return self.view.folder_of_host(target) if is_folder else self.view.place_of_host(target)

    def resolve(self, folder: int, path: str, follow: bool) -> Place:
        """Return the place of a path. A relative one starts at the descriptor `folder`."""
        if not path:
            kernel.fail(errno.ENOENT)
        start = ROOT if path[0] == "/" else self.place_of(folder, is_folder=True)
        try:
            return self.view.resolve(start, path, follow, self.pid)
        except FileNotFoundError as error:
            if self.journal and self.journal.has_network and error.filename:
                self.journal.note_miss(self.pid, error.filename)
            raise

    def read_place(self, folder: int, address: int, follow: bool) -> Place:
        """Read a path from the caller's memory, and return its place."""
        return self.resolve(folder, self.read_string(address), follow)

    def read_place_with_flags(self, descriptor: int, address: int, flags: int) -> Place:
        """Read a path and return its place, obeying AT_EMPTY_PATH and AT_SYMLINK_NOFOLLOW."""
        path = self.read_string(address)
        if not path and flags & kernel.AT_EMPTY_PATH:
            return self.place_of(descriptor)
        return self.resolve(descriptor, path, not flags & kernel.AT_SYMLINK_NOFOLLOW)

    def note_lookup(self, place: Place) -> None:
        """Tell the journal if the caller has looked for a file that does not exist."""
        if self.journal and self.journal.has_network and not place.mode():
            self.journal.note_miss(self.pid, place.path)

    def note_write(self, place: Place, renamed_from: str = "") -> None:
        if self.journal:
            self.journal.note_write(self.pid, place.path, renamed_from)
