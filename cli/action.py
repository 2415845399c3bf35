"""Run by action.yml: starts the given command, with the Action's inputs as further arguments."""

import os
import re
import shlex
import sys
from collections.abc import Mapping

from torchtrend.cli.statuses import Status
from torchtrend.errors import UsageError

INPUTS = ("command", "workloads", "args", "network", "unconfined")
SWITCHES = ("network", "unconfined")


def gate_arguments(inputs: Mapping[str, str]) -> list[str]:
    words = [f"--{name}" for name in SWITCHES if _is_on(name, inputs[name])]
    for workload in filter(None, map(str.strip, inputs["workloads"].splitlines())):
        words += ["--workload", workload]
    words += _split("args", inputs["args"])
    command = _split("command", inputs["command"])
    return [*words, "--", *command] if command else words


def _is_on(name: str, value: str) -> bool:
    if (word := value.strip().lower()) not in ("true", "false", ""):
        raise UsageError(f"The Action's input `{name}` is {value!r}. Write true or false.")
    return word == "true"


def _split(name: str, text: str) -> list[str]:
    """Split into words as a shell does, joining continued lines, but expand and run nothing."""
    joined = re.sub(r"\\(\r?\n|.)", lambda escape: "" if "\n" in escape[1] else escape[0], text)
    try:
        return shlex.split(joined)
    except ValueError:
        raise UsageError(
            f"The Action's input `{name}` has a quote that is not closed, or ends in a backslash."
        ) from None


def main() -> None:
    try:
        words = gate_arguments({name: os.environ.pop(f"INPUT_{name.upper()}") for name in INPUTS})
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(Status.WRONG_USAGE)
    os.execv(sys.argv[1], [*sys.argv[1:], *words])


if __name__ == "__main__":
    main()
