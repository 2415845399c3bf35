"""Start the subprocess that imports workload files. Users' files are imported in a sandbox."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torchtrend.errors import TorchtrendError
from torchtrend.loading import BUILT_IN_PACKAGE
from torchtrend.sandbox.plan import Plan, Refusal
from torchtrend.sandbox.process import Sandbox
from torchtrend.settings import PREFIX, Settings


def run_isolated(
    module: str, requests: Mapping[str, object], roots: Sequence[Path] = ()
) -> tuple[list[Any], list[Refusal]]:
    """Return a result for each request, and what the sandbox refused the files.

    `module` is one of this package's that calls `isolation.serve`. A request is a case's `source`
    and an argument for the handler. The files can import from the folders in `roots`.
    """
    all_built_in = all(source.startswith(BUILT_IN_PACKAGE) for source in requests)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
    with Sandbox(Settings(unconfined=True) if all_built_in else Settings()) as sandbox:
        exchange = sandbox.folder / "exchange.json"
        exchange.write_text(json.dumps(requests))
        command = [sys.executable, "-P", "-B", "-m", f"{__package__}.{module}", exchange, *roots]
        sandbox.start(Plan(list(map(str, command)), variables))
        if sandbox.run():
            output = sandbox.output.read().decode(errors="replace")
            raise TorchtrendError(f"Reading workloads failed: {output}")
        return json.loads(exchange.read_text()), sandbox.take_refusals()
