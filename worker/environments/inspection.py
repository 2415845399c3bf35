"""Import torch in an interpreter, and collect its version, libraries and packages."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from pydantic import TypeAdapter

from torchtrend.errors import TorchtrendError
from torchtrend.model.builds import BuildFacts
from torchtrend.worker import awake
from torchtrend.worker.environments.commands import run_command
from torchtrend.worker.environments.model import Progress

IMPORT_TIMEOUT_SECONDS = 300.0  # a first import from a network file system can take minutes


@dataclass(frozen=True)
class Inspection:
    facts: BuildFacts
    torch_file: Path
    packages: dict[str, str]


def inspect(python: Path, variables: Mapping[str, str], progress: Progress) -> Inspection:
    deadline = awake.monotonic() + IMPORT_TIMEOUT_SECONDS

    def tick(_: str) -> None:
        progress("importing torch")
        if awake.monotonic() > deadline:
            raise TorchtrendError(
                f"{python} did not import torch within {IMPORT_TIMEOUT_SECONDS:g} s. "
                "Try the import by hand."
            )

    # A copy, so that the probe's other modules are not on the path and cannot shadow anything.
    script = resources.files("torchtrend.worker.probe").joinpath("facts.py").read_text()
    try:
        result = run_command(
            [python, "facts.py"], variables=variables, tick=tick, files={"facts.py": script}
        )
    except OSError as error:
        raise TorchtrendError(f"{python} cannot be run: {error.strerror}.") from None
    reports = [line for line in result.stdout.splitlines() if line.startswith('{"facts":')]
    if result.returncode != 0 or not reports:
        last_lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
        raise TorchtrendError(
            f"{python} cannot import torch ({last_lines[-1]}). "
            "A build needs Python 3.8 or later with a working torch; "
            "if it relies on LD_LIBRARY_PATH, name that in TORCHTREND_PASS_ENV."
        )
    return TypeAdapter(Inspection).validate_json(reports[-1])
