"""A call of one op, from which reproducers are written."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OpCall:
    """One call of an op, as Python source that makes inputs like its real ones."""

    op: str
    overload: str
    setup: list[str]
    statement: str
    dtype: str | None = None  # these three describe its first tensor
    dimensions: int = 0
    contiguous: bool = True
