"""Who holds a lock: a note beside it, which all users of the host can read."""

import fcntl
import os
import pwd
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

PREFIX = "torchtrend-holder-"
MAX_NOTE_BYTES = 4096  # anybody can write one
MAX_SUBJECT_CHARACTERS = 100  # with the rest of the sentence, about a line

Number = Annotated[int, Field(ge=1, lt=2**63)]


@dataclass(frozen=True)
class Holder:
    pid: Number
    run: Number | None = None
    subject: str = ""  # names of what it measures, and never a command
    card: str | None = None  # None if it has the whole host


_NOTE = TypeAdapter(Holder)


@contextmanager
def announced(folder: Path, holder: Holder) -> Iterator[None]:
    """Keep a note in the folder. It is locked, so that one left by a killed process is known."""
    with ExitStack() as stack:
        with suppress(OSError):  # a full disk must not stop a measurement here
            note = stack.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix=PREFIX))
            os.fchmod(note.fileno(), 0o644)
            fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.write(note.fileno(), _NOTE.dump_json(holder))
        yield


def describe(folder: Path, card: str | None = None) -> str:
    """Return words for the holder who is waited for. With a card, those of other cards are not."""
    notes = filter(None, map(_read, folder.glob(f"{PREFIX}*")))
    in_the_way = [note for note in notes if card is None or note[2].card in (None, card)]
    if not in_the_way:
        return "another run"
    # An older note may be that of a paused process, which holds up nobody.
    _, user, holder = max(in_the_way, key=lambda note: note[0])
    run = f"run {holder.run}" if holder.run else "a run"
    subject = "".join(filter(str.isprintable, holder.subject))[:MAX_SUBJECT_CHARACTERS]
    measuring = f", measuring {subject}" if subject else ""
    return f"{run} of {user} (pid {holder.pid}{measuring})"


def _read(file: Path) -> tuple[float, str, Holder] | None:
    """Return a live note with its time and its user. The user is the file's owner, not its word."""
    with suppress(OSError, ValueError):
        with open(file, "rb", opener=_open_untrusted) as note:
            holder = _NOTE.validate_json(note.read(MAX_NOTE_BYTES) or b"")
            status = os.fstat(note.fileno())
            try:
                fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return status.st_mtime, _user_name(status.st_uid), holder
        file.unlink()
    return None


def _open_untrusted(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # as for a user of another container
        return f"user {uid}"
