"""Applying a candidate remedy to this process's torch, before any of the user's code runs."""

from __future__ import annotations

import json
import os
import threading
from typing import Any

import torch

from torchtrend.worker.probe import kernels
from torchtrend.worker.probe.kernels import map_tensors, run_original, tensors_in
from torchtrend.worker.probe.variables import REMEDY_VARIABLE


def apply() -> None:
    """Run the statement, or convert the inputs of the op, that the worker has put in a variable."""
    order = json.loads(os.environ.get(REMEDY_VARIABLE, "{}"))
    if "statement" in order:
        exec(order["statement"], {"torch": torch})
    elif order:
        _convert_inputs(**order)


def _convert_inputs(op: str, overload: str, dtype: str, to: dict[str, str]) -> None:
    """Convert an op's inputs `to` another dtype or layout, where its first tensor has `dtype`."""
    target = getattr(getattr(torch.ops.aten, op[len("aten::") :]), overload)
    old_dtype, new_dtype = getattr(torch, dtype), getattr(torch, to.get("dtype", dtype))
    layout = getattr(torch, to.get("layout", "preserve_format"))
    thread = threading.local()
    result_dtypes: list[Any] = []  # those that the op gives when nothing is converted

    def kernel(*args: Any, **kwargs: Any) -> Any:
        first = next(iter(tensors_in(args)), None)
        if getattr(thread, "in_kernel", False) or first is None or first.dtype != old_dtype:
            return run_original(target, args, kwargs)

        def convert(tensor: Any) -> Any:
            if "layout" in to and tensor.dim() == first.dim():
                return tensor.contiguous(memory_format=layout)
            return tensor.to(new_dtype) if tensor.dtype == old_dtype else tensor

        thread.in_kernel = True
        try:
            if not result_dtypes:
                result = run_original(target, map_tensors(torch.clone, args), kwargs)
                result_dtypes.extend(tensor.dtype for tensor in tensors_in(result))
                del result
            inputs = map_tensors(convert, args)
            result = run_original(target, inputs, kwargs)
            for argument, old_value, new_value in zip(target._schema.arguments, args, inputs):
                if argument.alias_info is not None and argument.alias_info.is_write:
                    for tensor, converted_tensor in zip(
                        tensors_in(old_value), tensors_in(new_value)
                    ):
                        tensor.copy_(converted_tensor)
            if result is inputs[0]:
                return args[0]
            dtypes = iter(result_dtypes)
            return map_tensors(lambda tensor: tensor.to(next(dtypes, old_dtype)), result)
        finally:
            thread.in_kernel = False

    kernels.register(target, kernel)
