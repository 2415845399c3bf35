"""A build: one torch under test."""

import re
from dataclasses import dataclass, field

from packaging.version import Version


@dataclass(frozen=True)
class Build:
    """A build as a run has resolved it, once for all its jobs.

    One of `version`, `interpreter` and `alias` says where it comes from, unless it has a `problem`.
    """

    name: str  # unique within the run
    version: str | None = None  # exact and validated: "2.8.0", "2.17.0.dev20261220+cpu"
    interpreter: str | None = None  # from the command line only
    alias: str | None = None  # a name that each worker looks up in its own TORCHTREND_BUILDS
    problem: str | None = None  # why it cannot be had


@dataclass(frozen=True)
class BuildFacts:
    """What an imported torch says of itself."""

    version: str  # torch.__version__, such as "2.6.0+cu124"
    git: str | None
    python: str
    config: str  # torch.__config__.show()
    libraries: dict[str, str] = field(default_factory=dict)  # cuda, cudnn, mkl, onednn, triton...
    defaults: dict[str, str] = field(default_factory=dict)  # switches that move timings


def version_key(text: str) -> tuple[bool, Version, str]:
    """Sorts any names of builds: 2.10 after 2.9, "2.8.0 (2)" after 2.8.0, other labels last."""
    try:
        return False, Version(re.sub(r" \(\d+\)$", "", text)), text
    except ValueError:
        return True, Version("0"), text
