"""A testbed: what must be equal for two timings to be comparable."""

from dataclasses import dataclass, replace
from datetime import date

from torchtrend.model.cases import Case
from torchtrend.model.options import Options


@dataclass(frozen=True)
class Testbed:
    __test__ = False  # the name is not pytest's

    cpu: str
    threads: int
    gpu: str | None = None
    driver: str | None = None
    own_threads: bool = False  # each program chooses them, and `threads` is the machine's default
    programs: "Testbed | None" = None  # theirs, where it is not that of workloads
    shipped: date | None = None  # when it was measured, if it is the shipped reference

    def for_run(self, options: Options) -> "Testbed":
        """Return the testbed that a run gets on the machine that offers this one."""
        of_workloads = of_programs = replace(self, threads=options.threads, programs=None)
        plain = self.programs or self
        if options.plain.threads:
            of_programs = replace(of_programs, threads=plain.threads, own_threads=True)
        if options.plain.cards or (options.plain.has_programs and options.device_type == "cuda"):
            of_programs = replace(of_programs, gpu=plain.gpu, driver=plain.driver)
        if options.plain.only_programs or of_programs == of_workloads:
            return of_programs
        return replace(of_workloads, programs=of_programs)

    def of_case(self, case: Case) -> "Testbed":
        """Return the testbed of one of a run's cases."""
        return self.programs if case.program and self.programs else replace(self, programs=None)

    def __str__(self) -> str:
        if self.shipped:
            return f"the shipped reference of {self.shipped}: {self.machine}"
        return self.machine

    @property
    def machine(self) -> str:
        text = f"{self._card}{self.cpu}, {self._threads}"
        if programs := self.programs:
            card = "" if self.gpu == programs.gpu else programs._card
            text += f"; for programs, {card}{programs._threads}"
        return text

    @property
    def _card(self) -> str:
        return f"{self.gpu} (driver {self.driver}), " if self.gpu else ""

    @property
    def _threads(self) -> str:
        if self.own_threads:
            return f"own threads ({self.threads} by default)"
        return f"{self.threads} thread{'' if self.threads == 1 else 's'}"
