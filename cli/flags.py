"""The flags that several commands share."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from typer import Option

from torchtrend.model.options import DEFAULT_THRESHOLD, DEFAULT_TIMEOUT_SECONDS, Plain


def _set_unconfined(unconfined: bool) -> bool:
    """Turn the flag into its setting, which everything that runs a user's code reads."""
    if unconfined:
        os.environ["TORCHTREND_UNCONFINED"] = "1"
    return unconfined


Selectors = Annotated[
    list[str] | None,
    Option(
        "--workload",
        "-w",
        metavar="SELECTOR",
        help="A workload, case, glob, suite, file or folder. May be repeated.",
    ),
]
Device = Annotated[str, Option(metavar="cpu|cuda[:N,M]", help="Where to measure.")]
Unconfined = Annotated[
    bool,
    Option(
        "--unconfined",
        callback=_set_unconfined,
        help="Run your code with no sandbox: on the real files, and with the network.",
    ),
]
Html = Annotated[
    Path | None, Option(metavar="FILE", help="Write the report as one page with charts.")
]


@dataclass(frozen=True, kw_only=True)
class Request:
    """What `compare`, `gate` or `bisect` is asked to measure. An annotated field is a flag."""

    builds: Sequence[str] = ()
    command: Sequence[str] | None = None  # the words after `--`

    # What to measure
    workloads: Selectors = None
    setup: Annotated[str | None, Option(metavar="CODE", help="Code to run before --stmt.")] = None
    stmt: Annotated[
        str | None, Option(metavar="CODE", help="Code to time, with `torch` and `device` defined.")
    ] = None
    project: Annotated[
        Path | None, Option(metavar="DIR", help="Your repository. By default the current folder.")
    ] = None
    tests: Annotated[
        list[str] | None,
        Option("--pytest", metavar="TESTS", help="Time these tests. May be repeated."),
    ] = None
    whole: Annotated[bool, Option("--whole", help="Never shorten the command.")] = False
    network: Annotated[bool, Option("--network", help="Let the program reach the network.")] = False
    unconfined: Unconfined = False
    variables: Annotated[
        list[str] | None,
        Option("--env", metavar="[LABEL:]NAME=VALUE", help="Set a variable. May be repeated."),
    ] = None
    packages: Annotated[
        list[str] | None,
        Option("--with", metavar="[LABEL:]PACKAGE", help="Add or pin a package. May be repeated."),
    ] = None
    packages_from: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="The environment whose packages each build gets, or a file that lists them. "
            "By default the active one, or the project's .venv, or else its files.",
        ),
    ] = None
    refs: Annotated[
        list[str] | None,
        Option("--ref", metavar="[LABEL:]REF", help="Run the project at this git ref."),
    ] = None

    # How to measure
    plain: Plain = field(default_factory=Plain)  # which of the next two flags were left out
    device: Annotated[
        str,
        Option(
            metavar="cpu|cuda[:N,M]",
            help="Where to measure. By default cpu, and a program sees your cards.",
            show_default=False,
        ),
    ] = "cpu"
    threads: Annotated[
        int,
        Option(
            metavar="N",
            help="torch's CPU threads. By default 1, and a program has its own.",
            show_default=False,
        ),
    ] = 1
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Limit the time spent on measuring.")
    ] = None
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="Limit the time of one case in one round.")
    ] = DEFAULT_TIMEOUT_SECONDS
    threshold: Annotated[
        str, Option(metavar="SIZE", help="The smallest change that counts: 5% or 0.05.")
    ] = f"{DEFAULT_THRESHOLD:.0%}"
    hold_heap: Annotated[
        bool, Option(help="Keep freed memory in the process, so that page faults add no noise.")
    ] = True
    baseline: Annotated[
        str | None, Option(metavar="BUILD", help="Compare every build with this one.")
    ] = None
    remedies: Annotated[
        bool, Option("--remedies", help="Try ways to win back the time of slower cases.")
    ] = False
    results: Annotated[
        bool, Option(help="Check that a command computes the same, in runs that are not timed.")
    ] = True
    server: Annotated[
        str | None, Option(metavar="URL", help="Measure on that server's workers.")
    ] = None
    pool: Annotated[
        str | None, Option(metavar="NAME", help="With --server: which workers measure.")
    ] = None

    # What to write
    json: Annotated[
        Path | None, Option(metavar="FILE", help="Write the full report. - means stdout.")
    ] = None
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Write the report for an issue or pull request.")
    ] = None
    html: Html = None

    @property
    def folder(self) -> Path:
        """The project's folder, as an absolute path."""
        return (self.project or Path()).expanduser().resolve()

    @property
    def selects_workloads(self) -> bool:
        """True if -w or --stmt is given."""
        return bool(self.workloads) or self.stmt is not None

    @property
    def files(self) -> dict[str, Path | None]:
        """The files to write, by their flags."""
        return {"--json": self.json, "--markdown": self.markdown, "--html": self.html}
