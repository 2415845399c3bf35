"""The changes that are worth trying as remedies. None of them is known to help any one case."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from torchtrend.diagnosis.stand_ins import stand_ins
from torchtrend.model.causes import CompiledCodeCause, OpChange, RelatedChange
from torchtrend.model.op_calls import OpCall

# Each variable and switch comes with a pattern for the names of the ops that it acts on.
_LIBRARIES = r"conv|mm|mv|matmul|linear|mkl|rnn|lstm|gru|gelu|fft|linalg|attention"
_ATTENTION = r"attention|transformer"
VARIABLES = {
    "cpu": {
        **{f"ATEN_CPU_CAPABILITY={name}": "" for name in ("avx512", "avx2", "default")},
        "ONEDNN_MAX_CPU_ISA=AVX2": _LIBRARIES,
        "MKL_ENABLE_INSTRUCTIONS=AVX2": _LIBRARIES,
    },
    "cuda": {
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True": "",
        "TORCH_BLAS_PREFER_CUBLASLT=1": _LIBRARIES,
        "DISABLE_ADDMM_CUDA_LT=1": _LIBRARIES,
    },
}
SWITCHES = {
    "cpu": {
        "torch.set_flush_denormal(True)": "",
        "torch.backends.mkldnn.enabled = False": _LIBRARIES,
        "torch.backends.cuda.enable_flash_sdp(False)": _ATTENTION,  # the CPU's too
        "torch.backends.mha.set_fastpath_enabled(False)": _ATTENTION,
    },
    "cuda": {
        "torch.backends.cudnn.benchmark = True": "conv",
        "torch.backends.cudnn.enabled = False": r"conv|cudnn|norm",
        "torch.backends.cuda.matmul.allow_tf32 = True": _LIBRARIES,
        "torch.backends.cuda.preferred_linalg_library('magma')": "linalg",
        "torch.backends.cuda.enable_flash_sdp(False)": _ATTENTION,
        "torch.backends.cuda.enable_cudnn_sdp(False)": _ATTENTION,
        "torch.backends.mha.set_fastpath_enabled(False)": _ATTENTION,
    },
}
_RECOMPILES = [
    "torch._dynamo.config.allow_unspec_int_on_nn_module = True",
    "torch._dynamo.config.cache_size_limit = 64",
]
COMPILER_SWITCHES = {
    "breaks": [
        "torch._dynamo.config.capture_scalar_outputs = True",
        "torch._dynamo.config.capture_dynamic_output_shape_ops = True",
    ],
    "recompiles": _RECOMPILES[:1],
    "recompile_limit": _RECOMPILES,
    "fusion": ["torch._inductor.config.aggressive_fusion = True"],
    "wrappers": ["torch._inductor.config.size_asserts = False"],
}
NO_EFFECT_ON_STEPS = r"_cache$|caching|debug|warn|\.trace\.|timeout|autotune|aot_inductor|_names$"
FOR_CARDS = r"|triton|cuda|rocm|xpu|cutlass|gemm"
MAX_CHANGED_DEFAULTS = 6
# Without it, torch refuses a cuDNN of a lower minor version than it was compiled against (`_init`
# in torch/backends/cudnn/__init__.py).
OLDER_CUDNN = "PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK=1"


@dataclass(frozen=True)
class Candidate:
    description: str
    version: str | None = None  # in place of the slower build's
    variable: str | None = None  # "NAME=value"
    package: str | None = None  # "name==version", in place of the one that torch brings
    code: str | None = None  # lines for the top of the program
    above_ops: bool = False  # it may choose other ops, so one op by itself says nothing of it


def using(versions: Sequence[str]) -> list[Candidate]:
    return [Candidate(f"use torch {version}", version=version) for version in versions]


def switching(device_type: str, op: OpChange | None) -> list[Candidate]:
    """Return the variables and switches that bear on the op. With no blamed `op` that is all."""

    def bears(pattern: str) -> bool:
        return op is None or bool(re.search(pattern, f"{op.op} {op.inside}", re.IGNORECASE))

    variables = [name for name, pattern in VARIABLES[device_type].items() if bears(pattern)]
    return [
        *(Candidate(f"set {variable}", variable=variable) for variable in variables),
        *(_adding(setting) for setting, pattern in SWITCHES[device_type].items() if bears(pattern)),
    ]


def replacing(call: OpCall, device_type: str, has_numpy: bool) -> Iterator[Candidate]:
    """Yield the other ways to compute the op of a recorded call."""
    for stand_in in stand_ins(call, device_type, has_numpy):
        yield Candidate(stand_in.description, code=stand_in.code)


def for_compiled_code(
    cause: CompiledCodeCause, before: Mapping[str, str], after: Mapping[str, str], device_type: str
) -> Iterator[Candidate]:
    """Yield the switches for such a cause, and those whose defaults differ, alone and together."""
    unrelated = NO_EFFECT_ON_STEPS + ("" if device_type == "cuda" else FOR_CARDS)
    changed = [
        f"{name} = {old}"
        for name, old in before.items()
        if after.get(name, old) != old and not re.search(unrelated, name)
    ]
    # Each takes a compilation, so those of the part that is to blame come first.
    part = "_inductor" if cause.what in ("fusion", "fallback", "kernel") else "_dynamo"
    changed.sort(key=lambda statement: part not in statement)
    known = [s for s in COMPILER_SWITCHES.get(cause.what, []) if s.partition(" ")[0] in after]
    yield from map(_adding, [*changed[:MAX_CHANGED_DEFAULTS], *known])
    if len(changed) > 1:
        description = f"set {len(changed)} defaults of Dynamo and Inductor back"
        yield Candidate(description, code=_code(changed), above_ops=True)


def undoing(related: Sequence[RelatedChange], packages: Mapping[str, str]) -> Iterator[Candidate]:
    """Yield what sets each change back. `packages` are those that both builds get a library from.

    torch loads a library by its major version, as in libcudnn.so.9, so that must be the same.
    """
    for change in related:
        is_same_major = change.before.partition(".")[0] == change.after.partition(".")[0]
        if change.switch:
            yield _adding(change.switch)
        elif change.library and change.library in packages and is_same_major:
            package = f"{packages[change.library]}=={change.before}"
            variable = OLDER_CUDNN if change.library == "cudnn" else None
            description = f"install {package}" + (f", and set {variable}" if variable else "")
            yield Candidate(description, variable=variable, package=package)


def _adding(statement: str) -> Candidate:
    return Candidate(f"add {statement}", code=_code([statement]), above_ops=True)


def _code(statements: Sequence[str]) -> str:
    """Return the statements after their imports. `import torch` leaves the compiler's out."""
    configs = re.findall(r"torch\._\w+\.config", " ".join(statements))
    imports = (f"import {module}" for module in sorted({"torch", *configs}))
    return "".join(f"{line}\n" for line in [*imports, *statements])


def nearby_versions(
    baseline: Version | None, slower: Version, offered: Sequence[Version]
) -> list[str]:
    """Return the newest patch of the slower release, the newest release, and the last before it."""
    later = [version for version in offered if _public(version) > _public(slower)]
    patches = [version for version in later if version.release[:2] == slower.release[:2]]
    between = [v for v in offered if baseline and _public(baseline) < _public(v) < _public(slower)]
    newest = (max(versions) for versions in (patches, later, between) if versions)
    return list(dict.fromkeys(map(str, newest)))


def _public(version: Version) -> Version:
    return Version(version.public)
