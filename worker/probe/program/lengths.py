"""How many passes a `for` loop will make, without consuming what it iterates over."""

from __future__ import annotations

import itertools
import operator
import sys
from contextlib import suppress
from types import GeneratorType
from typing import Any


def length_of(iterable: Any) -> int | None:
    """Return the length, also through enumerate, zip, map, islice and tqdm. None if unknown."""
    with suppress(Exception):  # `__len__` is the program's code
        if (length := operator.length_hint(iterable, -1)) >= 0:
            return length
    if isinstance(iterable, GeneratorType):  # such as the iterator of tqdm or of accelerate
        frame = iterable.gi_frame
        is_of_object = frame and frame.f_code.co_name == "__iter__"
        return length_of(frame.f_locals.get("self")) if frame and is_of_object else None
    if _is_progress_bar(iterable):
        return length_of(iterable.iterable)
    if type(iterable) in (enumerate, zip, map):
        parts = (part for part in iterable.__reduce__()[1] if hasattr(part, "__next__"))
        return min((n for n in map(length_of, parts) if n is not None), default=None)
    if type(iterable) is itertools.islice and sys.version_info < (3, 12):
        source, start, stop, stride = (*iterable.__reduce__()[1], 0, 0, 1)[:4]
        ends = [end for end in (stop, length_of(source)) if end is not None]
        return len(range(start, min(ends), stride or 1)) if ends else None
    return None


def _is_progress_bar(value: object) -> bool:
    return any(kind.__name__ == "tqdm" for kind in type(value).__mro__)
