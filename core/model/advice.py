"""What the evidence says of a program that ran under no build."""

from dataclasses import dataclass
from typing import Literal

AdviceKind = Literal[
    "module",  # that no installed package has
    "version",  # an installed package lacks a submodule or a name
    "python",  # the standard library does
    "library",  # of the system
    "file",
    "variable",  # which the error names, and which we did not pass on
    "command",
    "arguments",
    "gpu",
    "cards",  # more than it has
    "device",  # it did not use the one that was asked for
    "timeout",
    "memory",
    "unknown",
]


@dataclass(frozen=True)
class Advice:
    kind: AdviceKind
    name: str | None = None  # of what is missing, or else the complaint about the arguments
    package: str | None = None  # that has the module, where that is known for certain
    folder: str | None = None  # that holds the module's source, or in which the file was sought
    # Variables that we did not pass on, and that a file in the traceback reads. They are no proof.
    variables: tuple[str, ...] = ()
