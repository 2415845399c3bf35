"""The libraries and defaults that a blamed op on a card uses, and that differ between two builds.

None of them is shown to be the cause. Each is a fact for the report, and a remedy to be tried.
"""

import re
from collections.abc import Iterator, Sequence

from torchtrend.diagnosis.differences import LIBRARY_NAMES
from torchtrend.diagnosis.op_changes import Pair
from torchtrend.model.builds import BuildFacts
from torchtrend.model.causes import COLLECTIVE, OpChange, RelatedChange
from torchtrend.model.measurements import Profile

# Patterns for the names of ops. cuDNN's backward kernels are those of `convolution_backward`.
_PRODUCTS = r"mm\b|mv\b|dot\b|matmul|linalg"
_CUDNN = r"cudnn|convolution_backward"
_ATTENTION = r"attention"
OPS_OF_LIBRARY = {"cudnn": _CUDNN, "cublas": _PRODUCTS, "nccl": COLLECTIVE, "triton": r"^triton_"}
# By its name among a build's defaults, each switch's ops and the statement that sets it.
SWITCHES = {
    **{
        f"backends.cuda.matmul.{name}": (_PRODUCTS, f"torch.backends.cuda.matmul.{name} = {{}}")
        for name in (
            "allow_tf32",
            "allow_fp16_reduced_precision_reduction",
            "allow_bf16_reduced_precision_reduction",
            "allow_fp16_accumulation",
        )
    },
    **{
        f"backends.cudnn.{name}": (_CUDNN, f"torch.backends.cudnn.{name} = {{}}")
        for name in ("allow_tf32", "benchmark", "deterministic")
    },
    **{
        f"backends.cuda.{name}_sdp_enabled": (
            _ATTENTION,
            f"torch.backends.cuda.enable_{name}_sdp({{}})",
        )
        for name in ("flash", "mem_efficient", "cudnn")
    },
    "backends.cuda.preferred_blas_library": (
        _PRODUCTS,
        "torch.backends.cuda.preferred_blas_library(torch._C.{})",
    ),
    "backends.cuda.preferred_linalg_library": (
        "linalg",
        "torch.backends.cuda.preferred_linalg_library(torch._C.{})",
    ),
}
# torch chooses among these at each call, by an order that depends on the card (`priority_order` in
# aten/src/ATen/native/transformers/cuda/sdp_utils.cpp). So only the ops show which it took.
ATTENTION_BACKENDS = {
    "aten::_scaled_dot_product_flash_attention": "flash",
    "aten::_scaled_dot_product_efficient_attention": "mem_efficient",
    "aten::_scaled_dot_product_cudnn_attention": "cudnn",
    "aten::_scaled_dot_product_attention_math": "math",
}


def related_changes(
    op: OpChange, before: BuildFacts, after: BuildFacts, pairs: Sequence[Pair]
) -> list[RelatedChange]:
    names = [name for name in (op.op, op.replaces, op.inside) if name]

    def concerns(pattern: str) -> bool:
        return any(re.search(pattern, name, re.IGNORECASE) for name in names)

    changes = [
        RelatedChange(LIBRARY_NAMES[name], old, new, library=name)
        for name, old, new in _changed(before.libraries, after.libraries)
        if name in OPS_OF_LIBRARY and concerns(OPS_OF_LIBRARY[name])
    ]
    changes += [
        RelatedChange(name, old, new, switch=SWITCHES[name][1].format(old))
        for name, old, new in _changed(before.defaults, after.defaults)
        if name in SWITCHES and concerns(SWITCHES[name][0])
    ]
    return [*changes, *(_attention(*pairs[0]) if pairs and concerns(_ATTENTION) else ())]


def _changed(before: dict[str, str], after: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    return ((name, old, after[name]) for name, old in before.items() if after.get(name, old) != old)


def _attention(before: Profile, after: Profile) -> Iterator[RelatedChange]:
    """Yield each backend that only the candidate takes. Math is the last resort, and must stay."""
    old, new = (
        sorted({ATTENTION_BACKENDS[op.op] for op in profile.ops if op.op in ATTENTION_BACKENDS})
        for profile in (before, after)
    )
    for backend in (name for name in new if old and name not in old):
        switch = None if backend == "math" else f"torch.backends.cuda.enable_{backend}_sdp(False)"
        yield RelatedChange("the attention backend", " and ".join(old), backend, switch=switch)
