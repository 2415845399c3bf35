"""From samples of the program counter, or from kernels, to the native functions that changed."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from torchtrend.diagnosis.op_changes import Pair, kernels
from torchtrend.model.causes import ON_THE_CARD, NativeChange

Function = tuple[str, str]  # its name, and its library's

KEPT_GAINED, KEPT_LOST = 6, 4
STANDARD_ERRORS = 3
SMALLEST_SHARE = 0.03  # of the time of the build in which the function takes longer
MAX_NAME_LENGTH = 100

_INNERMOST = re.compile(r"<[^<>(){}]*>|\([^<>(){}]*\)|\{[^<>(){}]*\}")
# In a mangled name: what has digits that are no length, or else the length of an identifier.
_MANGLED_PART = re.compile(
    r"[ST][0-9A-Z]{0,2}_|L[a-z]n?\d+E|(?:E|Dv|A)\d+_(?!GLOBAL)|[CD]\d|([1-9]\d*)|."
)
_CAPABILITY = re.compile(r"AVX\d+|DEFAULT|SVE\d*|VSX|ZVECTOR")
_PLUMBING = re.compile(
    r"[cg]pu_(serial_)?kernel\w*|binary_kernel_\w+|callback_fn|TensorIterator\w*|loop_2d_from_1d"
)
_NAMESPACES = {"at", "native", "c10", "torch", "vec", "impl", "detail", "_GLOBAL__N_1"}


def readable(symbol: str) -> str:
    """Return a C++ name without its templates, but for the kernel and the loop that they hold."""
    own, identifiers = _of_mangled(symbol) if symbol.startswith("_Z") else _of_demangled(symbol)
    own = [part for part in own if part not in _NAMESPACES and not _CAPABILITY.fullmatch(part)]
    inner = [part for part in identifiers if part not in own and not _is_plumbing(part)]
    name, wrapper = "::".join(own) or symbol, own[:1] == ["function_ref"]
    kernel = next(
        (part for part in inner if "_kernel" in part), inner[0] if wrapper and inner else None
    )
    if kernel:
        loops = (part for part in own + inner if re.search("_loop|Loop", part))
        around = next(loops, None if wrapper else name.rpartition("::")[2])
        name = f"{kernel} in {around}" if around and around != kernel else kernel
    capability = next(filter(_CAPABILITY.fullmatch, identifiers), None)
    return name[:MAX_NAME_LENGTH] + (f" [{capability}]" if capability else "")


def _is_plumbing(name: str) -> bool:
    return name in _NAMESPACES or bool(_CAPABILITY.fullmatch(name) or _PLUMBING.fullmatch(name))


def _of_mangled(symbol: str) -> tuple[list[str], list[str]]:
    """Return the parts of a mangled symbol's own name, and every identifier in it.

    C++'s own demangler gives up beyond 1,024 characters, which torch's kernels pass.
    """
    own, identifiers, position, naming = list[str](), list[str](), len("_Z"), True
    nested = bool(re.match("_Z+N", symbol))
    while part := _MANGLED_PART.match(symbol, position):
        position = part.end() + int(part[1] or 0)
        if part[1]:
            identifiers.append(symbol[part.end() : position])
            own += identifiers[-1:] if naming else []
        naming &= not own or (nested and (bool(part[1]) or part[0] == "L"))
    return own, identifiers


def _of_demangled(symbol: str) -> tuple[list[str], list[str]]:
    """Return the parts of a kernel's or C function's name, which may be cut off, and its words."""
    name, removed = symbol.replace("(anonymous namespace)::", ""), 1
    while removed:
        name, removed = _INNERMOST.subn("", name)
    name = re.split("[<(]", name)[0].strip().removeprefix("void ")
    return name.split("::"), re.findall(r"\w+", symbol) if "<" in symbol else []


def sampled(samples: Sequence[Counter[Function]], seconds: Sequence[float]) -> list[NativeChange]:
    """Return the functions whose time changed by more than chance. The baseline comes first."""
    per_sample = [total / counts.total() for counts, total in zip(samples, seconds, strict=True)]
    times = {}
    for function in samples[0] | samples[1]:
        before, after = (samples[side][function] * per_sample[side] for side in (0, 1))
        error = math.sqrt(before * per_sample[0] + after * per_sample[1])
        if abs(after - before) >= STANDARD_ERRORS * error:
            times[function] = before, after
    return _largest(times, seconds)


def of_kernels(
    pairs: Sequence[Pair], names: Collection[str], seconds: Sequence[float]
) -> list[NativeChange]:
    """Return the kernels of one op, which takes those `seconds` in the two builds."""
    times: dict[Function, list[float]] = {}
    for side, total in enumerate(seconds):
        launched = kernels(op for pair in pairs for op in pair[side].ops if op.op in names)
        for name, spent in launched.items():
            share = spent / (sum(launched.values()) or 1)
            times.setdefault((readable(name), ON_THE_CARD), [0.0, 0.0])[side] += share * total
    return _largest(times, seconds)


def _largest(
    times: Mapping[Function, Sequence[float]], seconds: Sequence[float]
) -> list[NativeChange]:
    changes = [NativeChange(*function, old, new) for function, (old, new) in times.items()]
    changes.sort(key=lambda change: -change.added_seconds)
    gained = [change for change in changes if change.added_seconds > SMALLEST_SHARE * seconds[1]]
    lost = [change for change in changes if -change.added_seconds > SMALLEST_SHARE * seconds[0]]
    return gained[:KEPT_GAINED] + lost[-KEPT_LOST:]
