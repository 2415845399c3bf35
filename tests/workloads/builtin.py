"""Walks the built-in workloads as a probe does, without one."""

import importlib
import pkgutil
import re

import torch

import torchtrend.workloads
from torchtrend.authoring import declared


def _load():
    for module in pkgutil.walk_packages(torchtrend.workloads.__path__, "torchtrend.workloads."):
        if not module.name.rpartition(".")[2].startswith("_"):
            importlib.import_module(module.name)
    return [w for w in declared if w.function.__module__.startswith("torchtrend.workloads.")]


WORKLOADS = _load()


def in_suite(suite):
    return [workload for workload in WORKLOADS if suite in workload.suites]


def named(name):
    (found,) = (workload for workload in WORKLOADS if workload.name == name)
    return found


def case_name(workload, params, variant=None):
    values = ",".join(f"{name}={value}" for name, value in params.items())
    return workload.name + (f".{variant}" if variant else "") + (f"[{values}]" if values else "")


def is_in(suite, workload, name):
    patterns = (re.escape(glob).replace(r"\*", ".*") for glob in workload.suites.get(suite, ()))
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def set_up(workload, params, seed=0):
    """The workload's callables by variant; None is the key where it has no variants."""
    torch.manual_seed(seed)
    made = workload.function("cpu", **params)
    return made if isinstance(made, dict) else {None: made}


def tensors(result):
    """Dense copies of all that a call returned."""
    if result is None:
        return []
    if isinstance(result, (tuple, list)):
        return [tensor for part in result for tensor in tensors(part)]
    return [torch.as_tensor(result).detach().to_dense().clone()]
