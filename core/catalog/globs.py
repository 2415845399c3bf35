"""Globs over case names, in which brackets are literal."""

import fnmatch
import re
from collections.abc import Callable
from functools import lru_cache


@lru_cache(maxsize=1024)
def matcher(glob: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(glob.replace("[", "[[]"))).match
