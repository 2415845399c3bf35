"""The kinds of case. No other part of the worker knows which kind a case is."""

from typing import Any

from torchtrend.model.cases import Case
from torchtrend.worker.measuring.subject import Subject
from torchtrend.worker.subjects.programs.command import Command
from torchtrend.worker.subjects.programs.tests import Tests
from torchtrend.worker.subjects.workloads.subject import Workloads


def subject_class(case: Case) -> type[Subject[Any]]:
    if case.program is None:
        return Workloads
    return Tests if case.program.tests else Command
