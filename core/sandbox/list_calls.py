"""The handler of the call that lists a folder in which the sandbox has added or removed entries.

A listing takes several calls, and the descriptor's position says how far it has come. So each
answer swaps in a new descriptor for the same folder, whose position is the key of the rest.
"""

import errno
import itertools
import os
import stat
import struct
from collections import deque

from torchtrend.sandbox import kernel
from torchtrend.sandbox.caller import PROCEED, Answer, Caller, OpenFile
from torchtrend.sandbox.view import Entry

END_POSITION = 2**30  # every file system accepts this position, and the keys that follow it
MAX_UNFINISHED_LISTINGS = 1000  # a process may abandon a listing, and nothing tells us
DIRENT_HEADER = struct.Struct("=QqHB")  # struct linux_dirent64, without the name


class ListCalls:
    def __init__(self) -> None:
        self._positions = itertools.count(END_POSITION + 1)
        self._unfinished: dict[int, deque[Entry]] = {}

    def getdents(self, caller: Caller, descriptor: int, buffer: int, size: int, *_: int) -> Answer:
        folder, number = caller.place_of(descriptor, is_folder=True), kernel.signed(descriptor)
        if not caller.view.has_changed(folder):
            return PROCEED
        fdinfo = kernel.proc_fields(caller.pid, f"fdinfo/{number}")
        if (position := int(fdinfo[b"pos"])) == END_POSITION:
            return 0
        if position and position not in self._unfinished:  # begun before the folder changed
            return PROCEED
        if position:
            remaining = self._unfinished[position].copy()
        else:
            inode = os.stat(folder.host_path()).st_ino
            dots = [Entry(name, inode, stat.S_IFDIR) for name in (".", "..")]
            remaining = deque([*dots, *caller.view.entries(folder)])
        written = caller.write(buffer, _pop_records(remaining, kernel.signed(size)))
        next_position = next(self._positions) if remaining else END_POSITION
        file = os.open(caller.proc_link(descriptor), os.O_RDONLY)
        try:
            os.lseek(file, next_position, os.SEEK_SET)
            OpenFile(file, int(fdinfo[b"flags"], 8)).send(caller.listener, caller.call_id, number)
        finally:
            os.close(file)
        self._unfinished.pop(position, None)
        if remaining:
            self._unfinished[next_position] = remaining
        if len(self._unfinished) > MAX_UNFINISHED_LISTINGS:
            del self._unfinished[next(iter(self._unfinished))]
        return written


def _pop_records(entries: deque[Entry], size_bytes: int) -> bytes:
    """Remove as many entries as fit into the size, and return them in the kernel's format."""
    records = bytearray()
    while entries:
        name = os.fsencode(entries[0].name)
        length = (DIRENT_HEADER.size + len(name) + 8) & ~7
        if len(records) + length > size_bytes:
            break
        _, inode, mode = entries.popleft()
        header = DIRENT_HEADER.pack(inode, END_POSITION, length, mode >> 12)
        records += (header + name).ljust(length, b"\0")
    if entries and not records:
        kernel.fail(errno.EINVAL)
    return bytes(records)
