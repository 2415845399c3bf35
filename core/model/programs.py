"""A program: a case that is a command, or a project's tests, run as it is in a fresh process."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()  # in place of a command: the files, folders or ids for pytest
    variables: tuple[str, ...] = ()  # as in `BuildSettings`, and for every build
    whole: bool = False  # it is never stopped early
    network: bool = False  # it may reach servers that it did not start


@dataclass(frozen=True)
class ProgramRun:
    """How a program was run."""

    command: str
    steps_of: str | None = None  # "optimizer", "loader", or "module" and the name of its class
    steps: int = 0  # in each run
    stopped: bool = False  # after those steps. Its time is then that of one step
