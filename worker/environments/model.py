"""The types that `open_environments` returns and takes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from torchtrend.model.builds import BuildFacts

# Gets a short line at least once a second during any wait. It may raise, which ends the wait.
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Environment:
    python: Path
    lock: str  # in requirements format
    facts: BuildFacts
    variables: dict[str, str] = field(default_factory=dict)  # for every process run in it


@dataclass
class Opened:
    """A run's environments by build name, and for the other builds the reason that they failed."""

    ready: dict[str, Environment] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # sentences for the report
