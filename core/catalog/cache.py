"""The listing of the built-in workloads, which takes seconds, kept beside their bytecode."""

import hashlib
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torchtrend
from torchtrend.files import write_atomically


def cached_listing(folder: Path, name: str, listing: Callable[[], list[Any]]) -> list[Any]:
    """Until a workload, or the code that lists it, changes. A read-only folder keeps nothing."""
    core = Path(torchtrend.__file__).parent
    sources = sorted(
        [*folder.rglob("*.py"), *core.glob("*.py"), *Path(__file__).parent.glob("*.py")]
    )
    parts = [sys.version.encode(), bytes(folder), *(path.read_bytes() for path in sources)]
    key = hashlib.sha256(b"\0".join(parts)).hexdigest()
    file = folder / "__pycache__" / f"{name}.json"
    with suppress(OSError, ValueError, KeyError):
        kept: list[Any] = json.loads(file.read_bytes())[key]
        return kept
    found = listing()
    if not any(one["problems"] for one in found):  # a time-out may not come again
        with suppress(OSError):
            write_atomically(file, json.dumps({key: found}).encode())
    return found
