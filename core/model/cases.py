"""A case: a workload with its parameters and variant chosen."""

from dataclasses import dataclass, field
from functools import cached_property

from torchtrend.authoring import Params
from torchtrend.loading import BUILT_IN_PACKAGE
from torchtrend.model.programs import Program

REPRODUCER = "torchtrend_reproducer"  # the workload that stands in for a case in a bisection


@dataclass(frozen=True)
class Case:
    workload: str
    variant: str | None = None
    params: Params = field(default_factory=dict, hash=False)
    revision: str = ""
    description: str = ""
    op: str | None = None
    family: str | None = None
    work: float | None = None
    suites: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()  # from the file's PEP 723 header
    source: str = ""  # what `torchtrend.loading.load` takes
    screen: float | None = None  # only a change of so many times is looked for in this run
    project: str | None = None  # the folder whose packages it needs, and whose code it imports
    # An interpreter whose packages the project gets, or a file if its files are to be read.
    packages_from: str | None = None
    project_name: str | None = None  # as a program's project declares it
    program: Program | None = None  # in place of a function. The variant of tests is a test's id

    @cached_property
    def name(self) -> str:
        if self.program and self.variant:
            return self.variant
        variant = "" if self.variant is None else f".{self.variant}"
        return f"{self.workload}{variant}{self._bracket}"

    @cached_property
    def setup(self) -> str:
        """The name without the variant. Cases that share it come from one call of the workload."""
        return f"{self.workload}{self._bracket}"

    @property
    def subject(self) -> str:
        """The name that the case is listed under: its op, or else its workload."""
        return self.op or self.workload

    @property
    def built_in(self) -> bool:
        return self.source.startswith(BUILT_IN_PACKAGE)

    @property
    def is_one_op(self) -> bool:
        """True of a row of the built-in tables of ops."""
        return self.source.startswith(f"{BUILT_IN_PACKAGE}.ops")

    @property
    def is_reproducer(self) -> bool:
        return self.workload == REPRODUCER

    def size(self, parameter: str) -> float:
        """Return the parameter's value if it can be the size of a sweep, and else zero."""
        value = self.params.get(parameter)
        return (
            max(0, value) if isinstance(value, int | float) and not isinstance(value, bool) else 0
        )

    @property
    def _bracket(self) -> str:
        values = ",".join(f"{name}={value}" for name, value in self.params.items())
        return f"[{values}]" if values else ""
