"""The files that a command writes, of which one may be standard output."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from torchtrend.errors import TorchtrendError, UsageError

STANDARD_OUTPUT = Path("-")


def check_writable(files: Mapping[str, Path | None]) -> None:
    """Raise if a flag names a file that cannot be written, so that it shows before a long run."""
    for flag, file in files.items():
        if file is None or file == STANDARD_OUTPUT:
            continue
        target = file if file.exists() else file.parent
        if file.is_dir() or not (file.parent.is_dir() and os.access(target, os.W_OK)):
            raise UsageError(f"{flag} cannot write to {file}. Name a file in a folder that exists.")


def write(file: Path, text: str) -> None:
    if file == STANDARD_OUTPUT:
        print(text, end="", flush=True)
    else:
        write_bytes(file, text.encode())


def write_bytes(file: Path, content: bytes) -> None:
    if file == STANDARD_OUTPUT:
        sys.stdout.buffer.write(content)
        return
    try:
        file.write_bytes(content)
    except OSError as error:
        raise TorchtrendError(f"Cannot write to {file}: {error.strerror}.") from None
