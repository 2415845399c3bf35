"""Reads a project's text and TOML files, with errors that name the file."""

import io
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchtrend.errors import UsageError

MAX_FILE_BYTES = 32 * 2**20  # a lock of a thousand packages takes a tenth of that


class NotUtf8Error(UsageError):
    """A file that should be text is in another encoding, or is no text at all."""


def read_toml(file: Path) -> dict[str, Any]:
    """Return the file's tables, or none if there is no such file."""
    try:
        return tomllib.loads(read_text(file)) if file.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None


def read_text(file: Path) -> str:
    try:
        check_size(file.stat().st_size, str(file))
        return decode_text(file.read_bytes(), str(file))
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from None


def check_size(size_bytes: int, name: str) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise UsageError(f"{name} is larger than {MAX_FILE_BYTES // 2**20} MiB.")


def decode_text(content: bytes, name: str, errors: str = "strict") -> str:
    """Return UTF-8 bytes as text, without a byte-order mark and with Unix line ends."""
    with suppress(UnicodeDecodeError):
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors).read()
        if "\0" not in text:  # a NUL is valid UTF-8, but no text file has one
            return text
    raise NotUtf8Error(
        f"{name} is not UTF-8 text. Open it in an editor, and save it with the encoding UTF-8."
    )
