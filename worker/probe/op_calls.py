"""Describing one call of an op, as source code that makes a call like it.

A description has the fields of the host's `OpCall`.
"""

from __future__ import annotations

import keyword
import re
from typing import Any, Collection, Mapping, Sequence

import torch

from torchtrend.worker.probe import kernels, traces
from torchtrend.worker.probe.literals import source_of

REPRODUCER_NAMES = {"torch", "timeit", "timer", "calls", "min", "print", "float", "cut", "cuts"}
MIN_NEW_SHAPES = 16  # with fewer, a measurement would soon meet each of them again
FUNCTION_PARAMETERS = "xyzuvw"


def describe_call(op: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Describe a call of an overload in `torch.ops.aten`."""
    _, name, overload = str(op).split(".")
    schema = op._schema.arguments
    # Repeated in place, an op would run its input off to infinity or zero, unless it overwrites it.
    overwrites = re.search("copy|fill|zero", name) or traces.RANDOM_OP.match(f"aten::{name}")
    cloned = set() if overwrites or "out" in kwargs else _written(op)
    parameters = [argument.name for argument in schema]
    call = _describe(f"torch.ops.aten.{name}", parameters, args, kwargs, cloned)
    return {"op": f"aten::{name}", "overload": overload, **call}


def describe_function(op: str, function: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Describe a call of one of torch's Python functions, which stands for a composite `op`."""
    name = torch.overrides.resolve_name(function)
    if name is None or len(args) > len(FUNCTION_PARAMETERS):
        raise TypeError(op)
    cloned = {FUNCTION_PARAMETERS[0]} if op.endswith("_") else set()
    return {"op": op, "overload": "", **_describe(name, FUNCTION_PARAMETERS, args, kwargs, cloned)}


def describe_signature(op: Any, args: Any, kwargs: Any, result: Any) -> dict[str, Any] | None:
    """Return the fields of the host's `Signature`, or None if no stand-in could take the call."""
    results, written = kernels.tensors_in(result), _written(op)
    first = op._schema.arguments[0].name if args and kernels.is_dense(args[0]) else None
    is_view = any(value.alias_info for value in op._schema.returns) and not written
    if not (first and results and kernels.is_available()) or written - {first} or is_view:
        return None
    if not all(type(arg).__module__ == "builtins" or kernels.is_dense(arg) for arg in args):
        return None
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    kinds = (str(argument.type) for argument in op._schema.arguments[: len(args)])
    count = 1 + max(at for at, kind in enumerate(kinds) if re.search("Tensor|number|Scalar", kind))
    shapes = {tuple(tensor.shape) for tensor in tensors}
    is_pointwise = getattr(torch.Tag, "pointwise", None) in op.tags
    has_dtype = any(arg.name == "dtype" and arg.kwarg_only for arg in op._schema.arguments)
    return {
        "types": [_type_source(arg) for arg in args[:count]],
        "results": [_dtype(tensor) for tensor in results],
        "keywords": {"dtype": repr(kwargs.get("dtype"))} if has_dtype else {},
        "in_place": bool(written),
        "broadcasts": is_pointwise and not written and count == len(tensors) == len(shapes) == 2,
        "has_decomposition": op in torch._decomp.decomposition_table,
    }


def with_new_shapes(
    call: dict[str, Any], others: Sequence[dict[str, Any]]
) -> dict[str, Any] | None:
    """Describe calls that each have another shape, in the dimensions where `others` differ."""
    shapes = call["shapes"]
    alike = [
        other["shapes"]
        for other in others
        if other["statement"] == call["statement"] and other["shapes"] != shapes
        if [*map(len, other["shapes"].values())] == [*map(len, shapes.values())]
    ]
    differences = (
        [(name, d) for name in shapes for d, size in enumerate(shapes[name]) if size != o[name][d]]
        for o in alike
    )
    varying = min(differences, key=len, default=[])
    count = min((shapes[name][dim] for name, dim in varying), default=0) // 2
    if count < MIN_NEW_SHAPES:
        return None
    statement = call["statement"]
    for name in dict(varying):
        slices = ("cut:" if (name, dim) in varying else ":" for dim in range(len(shapes[name])))
        cut = f"{name}[{', '.join(slices)}].contiguous()"
        statement = re.sub(rf"(?<=[( =]){name}(?=[,).])", cut, statement)
    setup = [
        *call["setup"],
        f"cuts = torch.randperm({count}, generator=torch.Generator().manual_seed(0)).tolist()",
        "def with_a_new_shape():",
        "    cuts.append(cut := cuts.pop(0))",
        f"    return {statement}",
    ]
    return {**call, "setup": setup, "statement": "with_a_new_shape()", "new_shapes": True}


def _describe(
    function: str,
    parameters: Sequence[str],
    args: Any,
    kwargs: Mapping[str, Any],
    cloned: Collection[str],
) -> dict[str, Any]:
    setup, arguments, shapes = [], [], {}
    for parameter, value in [*zip(parameters, args), *kwargs.items()]:
        source, is_list = source_of(value), isinstance(value, (list, tuple))
        if kernels.tensors_in(value):
            variable = "x" if parameter == "self" and "x" not in parameters else parameter
            if keyword.iskeyword(variable) or variable in REPRODUCER_NAMES:
                variable += "_"
            setup.append(f"{variable} = {source}")
            clone = f"[t.clone() for t in {variable}]" if is_list else f"{variable}.clone()"
            source = clone if parameter in cloned else variable
            shapes[variable] = [] if is_list else list(value.shape)
        if parameter != "generator" or parameter not in kwargs:
            arguments.append(f"{parameter}={source}" if parameter in kwargs else source)
    call = {"setup": setup, "statement": f"{function}({', '.join(arguments)})", "shapes": shapes}
    first = next(iter(kernels.tensors_in([args, list(kwargs.values())])), None)
    if first is None:
        return call
    contiguous = kernels.is_dense(first) and first.is_contiguous()
    return {**call, "dtype": _dtype(first), "dimensions": first.dim(), "contiguous": contiguous}


def _written(op: Any) -> set[str]:
    return {arg.name for arg in op._schema.arguments if arg.alias_info and arg.alias_info.is_write}


def _type_source(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return str(value.dtype)
    return "type(None)" if value is None else type(value).__name__


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype)[len("torch.") :]
