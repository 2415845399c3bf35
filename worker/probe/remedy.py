"""A candidate remedy, done to this process's torch before any code of the user's runs."""

from __future__ import annotations

import json
import os
import threading
from functools import reduce
from operator import or_
from typing import Any, Callable

import torch

from torchtrend.worker.probe.program.startup import REMEDY_VARIABLE

FOR_ALL_BACKENDS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")

_libraries: list[Any] = []  # a kernel stays registered for as long as its library lives


def apply() -> None:
    order = json.loads(os.environ.get(REMEDY_VARIABLE, "{}"))
    if "statement" in order:
        exec(order["statement"], {"torch": torch})
    elif order:
        _rewrite(**order)


def _rewrite(op: str, overload: str, dtype: str, to: dict[str, str]) -> None:
    """Converts the op's inputs, wherever its first tensor has that dtype.

    The kernel is registered for BackendSelect, which every call passes after autograd. So backward
    ops are reached too, and unlike under a dispatch mode no other op pays for it.
    """
    target = getattr(getattr(torch.ops.aten, op[len("aten::") :]), overload)
    old, new = getattr(torch, dtype), getattr(torch, to.get("dtype", dtype))
    layout = getattr(torch, to.get("layout", "preserve_format"))
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    shared = [getattr(torch._C.DispatchKey, name) for name in FOR_ALL_BACKENDS]
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    inside = threading.local()
    dtypes: list[Any] = []  # of its results, when nothing is converted

    def run(args: Any, kwargs: Any) -> Any:
        keys = reduce(or_, map(torch._C._dispatch_keys, _tensors([args, list(kwargs.values())])))
        # Calling a kernel that is not there would crash. Many ops have one for all backends.
        wanted = [(keys & below).highestPriorityTypeId(), *shared]
        key = next(one for one in wanted if has_kernel(target.name(), one))
        return target._op_dk(key, *args, **kwargs)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        first = next(iter(_tensors(args)), None)
        if getattr(inside, "busy", False) or first is None or first.dtype != old:
            return run(args, kwargs)

        def converted(tensor: Any) -> Any:
            if "layout" in to and tensor.dim() == first.dim():
                return tensor.contiguous(memory_format=layout)
            return tensor.to(new) if tensor.dtype == old else tensor

        inside.busy = True
        try:
            if not dtypes:
                dtypes.extend(one.dtype for one in _tensors(run(_each(torch.clone, args), kwargs)))
            inputs = _each(converted, args)
            result = run(inputs, kwargs)
            for argument, given, used in zip(target._schema.arguments, args, inputs):
                if argument.alias_info is not None and argument.alias_info.is_write:
                    for mine, theirs in zip(_tensors(given), _tensors(used)):
                        mine.copy_(theirs)
            if result is inputs[0]:
                return args[0]
            wanted = iter(dtypes)
            return _each(lambda one: one.to(next(wanted, old)), result)
        finally:
            inside.busy = False

    _libraries.append(torch.library.Library("aten", "IMPL"))
    _libraries[-1].impl(target, kernel, "BackendSelect")


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        changed = [_each(change, one) for one in value]
        return changed if isinstance(value, list) else tuple(changed)
    return change(value) if isinstance(value, torch.Tensor) else value


def _tensors(value: Any) -> list[Any]:
    found: list[Any] = []
    _each(found.append, value)
    return found
