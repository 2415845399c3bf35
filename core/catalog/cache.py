"""Cache the listing of the built-in workloads, which takes seconds, beside their bytecode."""

import hashlib
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import torchtrend
from torchtrend.files import write_atomically


def cached_listing(folder: Path, name: str, list_files: Callable[[], list[Any]]) -> list[Any]:
    """Return `list_files()`, cached until a workload or the code that lists it changes.

    Nothing is cached in a read-only folder.
    """
    core = Path(torchtrend.__file__).parent
    our_code = (core.glob(pattern) for pattern in ("*.py", "catalog/*.py", "projects/*.py"))
    sources = sorted(chain(folder.rglob("*.py"), *our_code))
    parts = [sys.version.encode(), bytes(folder), *(path.read_bytes() for path in sources)]
    key = hashlib.sha256(b"\0".join(parts)).hexdigest()
    file = folder / "__pycache__" / f"{name}.json"
    with suppress(OSError, ValueError, KeyError):
        cached: list[Any] = json.loads(file.read_bytes())[key]
        return cached
    listings = list_files()
    if not any(listing["problems"] for listing in listings):  # a time-out may not come again
        with suppress(OSError):
            write_atomically(file, json.dumps({key: listings}).encode())
    return listings
