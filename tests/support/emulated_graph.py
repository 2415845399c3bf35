"""A CUDA graph for the CPU: it records ops, and a replay runs them again on the same tensors."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torchtrend.worker.probe import graphs


class Graph(TorchDispatchMode):
    def capture_begin(self):
        self._calls = []
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.equal.default):
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        result = op(*args, **kwargs or {})
        self._calls.append((op, args, kwargs or {}, result))
        return result

    def replay(self):
        with torch.no_grad():
            for op, args, kwargs, result in self._calls:
                if not op.is_view:
                    for old, new in zip(
                        *map(tree_leaves, (result, op(*args, **kwargs))), strict=True
                    ):
                        old.data.copy_(new)


graphs.watch(Graph)  # as `torch.cuda.CUDAGraph` is when torch is imported
