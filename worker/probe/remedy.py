"""Applying a candidate remedy to this process's torch, before any of the user's code runs."""

from __future__ import annotations

import json
import os
import threading
from functools import reduce
from operator import or_
from typing import Any, Callable

import torch

from torchtrend.worker.probe.variables import REMEDY_VARIABLE

_libraries: list[Any] = []  # a kernel stays registered for as long as its library lives


def apply() -> None:
    """Run the statement, or convert the inputs of the op, that the worker has put in a variable."""
    order = json.loads(os.environ.get(REMEDY_VARIABLE, "{}"))
    if "statement" in order:
        exec(order["statement"], {"torch": torch})
    elif order:
        _convert_inputs(**order)


def _convert_inputs(op: str, overload: str, dtype: str, to: dict[str, str]) -> None:
    """Convert an op's inputs `to` another dtype or layout, where its first tensor has `dtype`.

    The kernel is registered for BackendSelect, which every call passes after autograd. So backward
    ops are reached too, and unlike under a dispatch mode no other op pays for it.
    """
    target = getattr(getattr(torch.ops.aten, op[len("aten::") :]), overload)
    old_dtype, new_dtype = getattr(torch, dtype), getattr(torch, to.get("dtype", dtype))
    layout = getattr(torch, to.get("layout", "preserve_format"))
    backend_keys = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    generic_names = "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"
    generic_keys = [getattr(torch._C.DispatchKey, name) for name in generic_names]
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    thread = threading.local()
    result_dtypes: list[Any] = []  # those that the op gives when nothing is converted

    def run_original(args: Any, kwargs: Any) -> Any:
        keys = reduce(or_, map(torch._C._dispatch_keys, _tensors([args, list(kwargs.values())])))
        # Calling a kernel that is not there would crash. Many ops have one for all backends.
        candidates = [(keys & backend_keys).highestPriorityTypeId(), *generic_keys]
        key = next(key for key in candidates if has_kernel(target.name(), key))
        return target._op_dk(key, *args, **kwargs)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        first = next(iter(_tensors(args)), None)
        if getattr(thread, "in_kernel", False) or first is None or first.dtype != old_dtype:
            return run_original(args, kwargs)

        def convert(tensor: Any) -> Any:
            if "layout" in to and tensor.dim() == first.dim():
                return tensor.contiguous(memory_format=layout)
            return tensor.to(new_dtype) if tensor.dtype == old_dtype else tensor

        thread.in_kernel = True
        try:
            if not result_dtypes:
                result = run_original(_map_tensors(torch.clone, args), kwargs)
                result_dtypes.extend(tensor.dtype for tensor in _tensors(result))
                del result
            inputs = _map_tensors(convert, args)
            result = run_original(inputs, kwargs)
            for argument, old_value, new_value in zip(target._schema.arguments, args, inputs):
                if argument.alias_info is not None and argument.alias_info.is_write:
                    for tensor, converted_tensor in zip(_tensors(old_value), _tensors(new_value)):
                        tensor.copy_(converted_tensor)
            if result is inputs[0]:
                return args[0]
            dtypes = iter(result_dtypes)
            return _map_tensors(lambda tensor: tensor.to(next(dtypes, old_dtype)), result)
        finally:
            thread.in_kernel = False

    _libraries.append(torch.library.Library("aten", "IMPL"))
    _libraries[-1].impl(target, kernel, "BackendSelect")


def _map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        items = [_map_tensors(change, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value) if isinstance(value, torch.Tensor) else value


def _tensors(value: Any) -> list[Any]:
    tensors: list[Any] = []
    _map_tensors(tensors.append, value)
    return tensors
