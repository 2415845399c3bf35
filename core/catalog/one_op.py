"""The one-op reproducer as a workload, which a bisection measures in place of a slow case.

Code reaches a worker from its own disk only. So a run names a reproducer by its digest, and only
the worker that has recorded it can run it.
"""

import hashlib
import re
import textwrap
from pathlib import Path

from torchtrend.errors import TorchtrendError
from torchtrend.model.cases import REPRODUCER, Case
from torchtrend.model.op_calls import OpCall
from torchtrend.settings import Settings

WORKLOAD = """\
import torch
from torchtrend import workload

@workload()
def {name}(device):
{setup}
    return lambda: {statement}
"""


def workload_source(call: OpCall, name: str) -> str:
    setup = textwrap.indent("\n".join(call.setup), "    ")
    return WORKLOAD.format(name=name, setup=setup, statement=call.statement)


def as_case(call: OpCall) -> Case:
    digest = hashlib.sha256(workload_source(call, REPRODUCER).encode()).hexdigest()
    description = f"{call.op} by itself, in place of the case that is bisected"
    return Case(REPRODUCER, revision=digest[:32], description=description)


def keep(settings: Settings, call: OpCall) -> None:
    file = _file(settings, as_case(call))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(workload_source(call, REPRODUCER), encoding="utf-8")


def find(settings: Settings, case: Case) -> Case:
    """Return the reproducer that a run asks for, with its file on this machine."""
    if not (re.fullmatch("[0-9a-f]{32}", case.revision) and _file(settings, case).exists()):
        raise TorchtrendError("Another worker has recorded the reproducer, and this one lacks it.")
    return Case(REPRODUCER, revision=case.revision, source=str(_file(settings, case)))


def _file(settings: Settings, case: Case) -> Path:
    return settings.envs / "reproducers" / f"{case.revision}.py"
