"""Copies a real file into the sandbox's scratch folder."""

import errno
import os
import stat
from collections.abc import Iterator


def copy_file(real: str, host: str, *, empty: bool) -> None:
    """Copy a file or a link with its mode and times. With `empty`, the content is left out."""
    status = os.lstat(real)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(real), host)
        return
    try:
        with open(host, "wb", buffering=0) as target:
            if not empty:
                target.truncate(status.st_size)
                _copy_data(real, target.fileno())
    except OSError:
        os.unlink(host)
        raise
    os.chmod(host, stat.S_IMODE(status.st_mode))
    os.utime(host, ns=(status.st_atime_ns, status.st_mtime_ns))


def _copy_data(real: str, target: int) -> None:
    """Copy only the data, not the holes: an almost empty LMDB file may be a terabyte long."""
    with open(real, "rb", buffering=0) as source:
        for start, end in _data_ranges(source.fileno()):
            os.lseek(target, start, os.SEEK_SET)
            while start < end and (
                sent_bytes := os.sendfile(target, source.fileno(), start, end - start)
            ):
                start += sent_bytes


def _data_ranges(file: int) -> Iterator[tuple[int, int]]:
    end = 0
    while True:
        try:
            start = os.lseek(file, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # no data follows
                return
            raise
        end = os.lseek(file, start, os.SEEK_HOLE)
        yield start, end
