"""`workload` and `phase`: all that a workload file imports.

This module is staged into every environment: standard library only, Python 3.8 and later.
"""

from __future__ import annotations

import inspect
import itertools
import math
import re
import sys
from dataclasses import dataclass
from typing import Any, Callable, Dict, Iterable, Mapping, Protocol, TypeVar, Union, overload

Scalar = Union[str, int, float, bool, None]
Params = Dict[str, Scalar]
Grid = Union[Mapping[str, Any], Iterable[Mapping[str, Any]]]
Function = TypeVar("Function", bound=Callable[..., Any])

DEVICE_TYPES = ("cpu", "cuda")


@dataclass(frozen=True)
class Workload:
    """A function decorated with `@workload`, and the decorator's arguments."""

    name: str
    function: Callable[..., Any]
    params: dict[str, list[Params]]  # by device type; holds only the supported ones
    suites: dict[str, tuple[str, ...]]  # suite -> globs over this workload's case names
    work: Callable[..., float] | None
    revision: str | None
    op: str | None
    family: str | None
    file: str
    line: int


declared: list[Workload] = []


@overload
def workload(function: Function, /) -> Function: ...
@overload
def workload(
    *,
    params: Grid | None = ...,
    cuda_params: Grid | None = ...,
    suites: str | Iterable[str] | Mapping[str, str | Iterable[str]] = ...,
    devices: str | Iterable[str] = ...,
    work: Callable[..., float] | None = ...,
    revision: str | int | None = ...,
    name: str | None = ...,
    op: str | None = ...,
    family: str | None = ...,
) -> Callable[[Function], Function]: ...
def workload(
    function: Function | None = None,
    /,
    *,
    params: Grid | None = None,
    cuda_params: Grid | None = None,
    suites: str | Iterable[str] | Mapping[str, str | Iterable[str]] = (),
    devices: str | Iterable[str] = DEVICE_TYPES,
    work: Callable[..., float] | None = None,
    revision: str | int | None = None,
    name: str | None = None,
    op: str | None = None,
    family: str | None = None,
) -> Function | Callable[[Function], Function]:
    """Declare a function that prepares inputs and returns what is to be timed.

    The function gets `device` ("cpu" or "cuda") and one value of each parameter. It returns a
    callable, or a dict of callables (variants) that compute the same result.

    Args:
        params: Each parameter's values, which are JSON scalars; every combination is a case.
            A list of such dicts gives the combinations of each.
        cuda_params: Takes the place of `params` on CUDA.
        suites: Suites that hold every case, or a dict from suite to globs over case names.
        devices: The device types that the workload runs on.
        work: A function of the parameters that says how the work grows with them.
        revision: Keeps a series whole across edits. By default the source decides.
        name: The workload's name, where it is not the function's.
        op: The op under test, by which results are grouped.
        family: The op's family.
    """

    def declare(function: Function) -> Function:
        grids = {"cpu": params, "cuda": params if cuda_params is None else cuda_params}
        file, line = _declared_at()
        declaration = Workload(
            name=name or function.__name__,
            function=function,
            params={device: _combinations(grids[device]) for device in _device_types(devices)},
            suites=_suite_globs(suites),
            work=work,
            revision=None if revision is None else str(revision),
            op=op,
            family=family,
            file=file,
            line=line,
        )
        _check_declaration(declaration)
        declared.append(declaration)
        return function

    return declare if function is None else declare(function)


class PhaseRecorder(Protocol):
    """The hook that the probe installs to time phases."""

    def start(self) -> Any: ...
    def stop(self, name: str, started: Any) -> None: ...


class phase:
    """Name a part of the timed call: `with phase("forward"): ...`. Outside a probe, a no-op."""

    __slots__ = ("_name", "_started")
    recorder: PhaseRecorder | None = None

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        if phase.recorder is not None:
            self._started = phase.recorder.start()

    def __exit__(self, *exception: object) -> None:
        if phase.recorder is not None:
            phase.recorder.stop(self._name, self._started)


def _declared_at() -> tuple[str, int]:
    """Return the file and line of the running module-level statement.

    A workload that a helper declares thus belongs to the file that calls the helper.
    """
    frame = sys._getframe(1)
    while frame.f_code.co_name != "<module>" and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _as_tuple(one_or_many: str | Iterable[str]) -> tuple[str, ...]:
    return (one_or_many,) if isinstance(one_or_many, str) else tuple(one_or_many)


def _device_types(devices: str | Iterable[str]) -> tuple[str, ...]:
    types = _as_tuple(devices)
    if not types or not set(types) <= set(DEVICE_TYPES):
        raise ValueError(f"devices={devices!r}: choose from 'cpu' and 'cuda'")
    return types


def _suite_globs(
    suites: str | Iterable[str] | Mapping[str, str | Iterable[str]],
) -> dict[str, tuple[str, ...]]:
    if isinstance(suites, Mapping):
        return {suite: _as_tuple(globs) for suite, globs in suites.items()}
    return dict.fromkeys(_as_tuple(suites), ("*",))


def _combinations(grid: Grid | None) -> list[Params]:
    if grid is None:
        return [{}]
    combinations = []
    for part in [grid] if isinstance(grid, Mapping) else grid:
        axes = [_values(name, values) for name, values in part.items()]
        combinations += [dict(zip(part, values)) for values in itertools.product(*axes)]
    return combinations


def _values(name: str, axis: object) -> list[Scalar]:
    if isinstance(axis, (set, frozenset)):
        axis = sorted(axis, key=repr)
    values: list[Any] = list(axis) if isinstance(axis, (list, tuple, range)) else [axis]
    if not values:
        raise ValueError(f"parameter {name!r} has no values")
    for value in values:
        is_scalar = value is None or isinstance(value, (str, int, float))
        if not is_scalar or (isinstance(value, float) and not math.isfinite(value)):
            raise TypeError(
                f"parameter {name!r} has the value {value!r}, but values must be strings, finite "
                "numbers, booleans or None; for a dtype, pass 'float32' and use getattr(torch, ...)"
            )
    return values


def _check_declaration(declaration: Workload) -> None:
    name = declaration.name
    if not re.fullmatch(r"\w+", name):
        raise ValueError(f"workload name {name!r}: use letters, digits and underscores")
    signature = inspect.signature(declaration.function)
    for names in {tuple(params) for grid in declaration.params.values() for params in grid}:
        try:
            signature.bind("cpu", **dict.fromkeys(names))
        except TypeError as error:
            expected = ", ".join(("device", *names))
            raise TypeError(f"workload {name} must take ({expected}): {error}") from None
