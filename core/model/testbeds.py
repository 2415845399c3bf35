"""A testbed: what must be equal for two timings to be comparable."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Testbed:
    __test__ = False  # the name is not pytest's

    cpu: str
    threads: int
    gpu: str | None = None
    driver: str | None = None

    def __str__(self) -> str:
        card = f"{self.gpu} (driver {self.driver}), " if self.gpu else ""
        return f"{card}{self.cpu}, {self.threads} thread{'' if self.threads == 1 else 's'}"
