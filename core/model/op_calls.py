"""A call of one op, from which reproducers and remedies are written."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Signature:
    """What a stand-in for the op must know of a call whose first argument is a tensor."""

    types: list[str]  # of the arguments up to the last operand, as source code: a dtype, or a type
    results: list[str]  # their dtypes
    keywords: dict[str, str] = field(default_factory=dict)  # as source code, without a generator
    in_place: bool = False
    broadcasts: bool = False
    has_decomposition: bool = False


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
    signature: Signature | None = None
    new_shapes: bool = False  # its statement goes round at least 16 shapes, one for each run
