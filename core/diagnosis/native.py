"""From samples of the program counter, or from kernels, to the native functions that changed."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from torchtrend.diagnosis.op_changes import Pair, kernels
from torchtrend.model.causes import NativeChange

Function = tuple[str, str]  # its name, and its library's

KEPT_GAINED, KEPT_LOST = 6, 4
STANDARD_ERRORS = 3
SMALLEST_SHARE = 0.03  # of the time of the build in which the function takes longer
MAX_NAME_LENGTH = 100
ON_THE_CARD = "CUDA kernel"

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
    """A C++ name without its templates, but for the kernel and the loop that they hold."""
    own, every = _of_mangled(symbol) if symbol.startswith("_Z") else _of_demangled(symbol)
    own = [one for one in own if one not in _NAMESPACES and not _CAPABILITY.fullmatch(one)]
    inner = [one for one in every if one not in own and not _is_plumbing(one)]
    name, wrapper = "::".join(own) or symbol, own[:1] == ["function_ref"]
    kernel = next(
        (one for one in inner if "_kernel" in one), inner[0] if wrapper and inner else None
    )
    if kernel:
        loops = (one for one in own + inner if re.search("_loop|Loop", one))
        around = next(loops, None if wrapper else name.rpartition("::")[2])
        name = f"{kernel} in {around}" if around and around != kernel else kernel
    capability = next(filter(_CAPABILITY.fullmatch, every), None)
    return name[:MAX_NAME_LENGTH] + (f" [{capability}]" if capability else "")


def _is_plumbing(name: str) -> bool:
    return name in _NAMESPACES or bool(_CAPABILITY.fullmatch(name) or _PLUMBING.fullmatch(name))


def _of_mangled(symbol: str) -> tuple[list[str], list[str]]:
    """The parts of its own name, and every identifier in it.

    C++'s own demangler gives up beyond 1,024 characters, which torch's kernels pass.
    """
    own, every, at, naming = list[str](), list[str](), len("_Z"), True
    nested = bool(re.match("_Z+N", symbol))
    while part := _MANGLED_PART.match(symbol, at):
        at = part.end() + int(part[1] or 0)
        if part[1]:
            every.append(symbol[part.end() : at])
            own += every[-1:] * naming
        naming &= not own or (nested and (bool(part[1]) or part[0] == "L"))
    return own, every


def _of_demangled(symbol: str) -> tuple[list[str], list[str]]:
    """The same of a CUDA kernel's name, which may be cut off, or of a C function's."""
    name, removed = symbol.replace("(anonymous namespace)::", ""), 1
    while removed:
        name, removed = _INNERMOST.subn("", name)
    name = re.split("[<(]", name)[0].strip().removeprefix("void ")
    return name.split("::"), re.findall(r"\w+", symbol) if "<" in symbol else []


def sampled(samples: Sequence[Counter[Function]], seconds: Sequence[float]) -> list[NativeChange]:
    """Each has the baseline first. What chance alone could have given is left out."""
    each = [total / counts.total() for counts, total in zip(samples, seconds, strict=True)]
    times = {}
    for function in samples[0] | samples[1]:
        before, after = (counts[function] * one for counts, one in zip(samples, each, strict=True))
        error = math.sqrt(before * each[0] + after * each[1])
        if abs(after - before) >= STANDARD_ERRORS * error:
            times[function] = before, after
    return _largest(times, seconds)


def of_kernels(
    pairs: Sequence[Pair], names: Collection[str], seconds: Sequence[float]
) -> list[NativeChange]:
    """The kernels of one op, which takes those `seconds` in the baseline and in the candidate."""
    times: dict[Function, list[float]] = {}
    for side, total in enumerate(seconds):
        launched = kernels(one for pair in pairs for one in pair[side].ops if one.op in names)
        for name, spent in launched.items():
            share = spent / (sum(launched.values()) or 1)
            times.setdefault((readable(name), ON_THE_CARD), [0.0, 0.0])[side] += share * total
    return _largest(times, seconds)


def _largest(
    times: Mapping[Function, Sequence[float]], seconds: Sequence[float]
) -> list[NativeChange]:
    changes = [
        NativeChange(*function, before, after) for function, (before, after) in times.items()
    ]
    changes.sort(key=lambda one: -one.added_seconds)
    gained = [one for one in changes if one.added_seconds > SMALLEST_SHARE * seconds[1]]
    lost = [one for one in changes if -one.added_seconds > SMALLEST_SHARE * seconds[0]]
    return gained[:KEPT_GAINED] + lost[-KEPT_LOST:]
