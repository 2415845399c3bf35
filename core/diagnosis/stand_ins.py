"""Lines for the top of a program that put another computation in the place of one of torch's ops.

The stand-in is registered for BackendSelect, which every call passes after autograd. So it also
serves where torch itself calls the op, as `dropout` calls `bernoulli_`, and in a backward pass.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import indent

from torchtrend.diagnosis.formulas import COMPLEX, FLOATS, FORMULAS, Formula
from torchtrend.model.op_calls import OpCall, Signature

# `backend` and `original` do what the dispatcher would do next, as in `worker/probe/kernels.py`.
CODE = """\
{imports}import torch

def replace_{name}(op=torch.ops.aten.{name}.{overload}, C=torch._C, Key=torch._C.DispatchKey):
    def formula({parameters}):
{body}

    def kernel(*args, **kwargs):
        types = [getattr(arg, "dtype", type(arg)) for arg in args[:{count}]]
        fits = types == [{types}] and backend(args) == Key.{device}{conditions}
        return (formula if fits else original)(*args, **kwargs)

    def backend(args, keys=C.DispatchKeySet(Key.CPU)):
        for arg in args:
            for item in arg if isinstance(arg, (list, tuple)) else [arg]:
                keys = keys | C._dispatch_keys(item) if torch.is_tensor(item) else keys
        key = (keys & C._dispatch_keyset_full_after(Key.BackendSelect)).highestPriorityTypeId()
        return Key.Meta if C._meta_in_tls_dispatch_include() else key

    def original(*args, **kwargs):
        generic = Key.CompositeExplicitAutograd, Key.CompositeExplicitAutogradNonFunctional
        for key in (backend(args), *generic):
            if C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
                return op._op_dk(key, *args, **kwargs)
        raise NotImplementedError(f"{{op}} has no kernel for {{backend(args)}}")

    library = torch.library.Library("aten", "IMPL")
    library.impl(op, kernel, "BackendSelect")
    return op, kernel, library

{variable} = replace_{name}()  # it holds for as long as this variable lives
"""
# A narrower dtype might do for the values that were measured, and be wrong for later ones.
WIDER_DTYPES = {
    "float16": ["float32"],
    "bfloat16": ["float32"],
    "float32": ["float64"],
    "complex64": ["complex128"],
    "bool": ["uint8"],
    **{name: ["int32", "int64"] for name in ("uint8", "int8", "int16")},
    "int32": ["int64"],
}
WRITES_UNDECLARED = r"batch_norm|rrelu"  # such an op would update our copies of its inputs
SAME_SIZE = {"float16": "int16", "bfloat16": "int16", "float32": "int32", "float64": "int64"}
MOVES_ONLY = r"aten::(gather|index|index_select|take|clone|flip|roll|repeat)$"
CHANGES_LAYOUTS = r"aten::(clone|copy_)$"  # so a stand-in that changed one would call itself
CHANNELS_LAST = {4: "channels_last", 5: "channels_last_3d"}
ANY_ARGUMENTS = "x, *args, **kwargs"


@dataclass(frozen=True)
class StandIn:
    description: str
    code: str


def stand_ins(call: OpCall, device_type: str, has_numpy: bool) -> Iterator[StandIn]:
    """Yield each formula, dtype and layout by which the op could be computed for such a call."""
    if not (signature := call.signature) or re.search(WRITES_UNDECLARED, call.op):
        return
    for formula in _formulas(call, signature):
        if not formula.needs_numpy or (has_numpy and device_type == "cpu"):
            draws = ", which draws other numbers from a seed" if formula.is_random else ""
            description = f"compute {call.op} on {call.dtype} {formula.how}{draws}"
            yield StandIn(description, _code(call, signature, formula, device_type))


def _formulas(call: OpCall, signature: Signature) -> Iterator[Formula]:
    op = f"{call.op.removeprefix('aten::')}.{call.overload}"
    own = [f for f in FORMULAS if f.op == op and (f.dtypes is None or call.dtype in f.dtypes)]
    yield from own
    if signature.has_decomposition and not any(formula.is_random for formula in own):
        body = "return torch._decomp.decomposition_table[op](x, *args, **kwargs)"
        yield Formula(op, "by torch's own decomposition", ANY_ARGUMENTS, body)
    for how, inputs, result in _conversions(call, signature):
        yield Formula(op, how, ANY_ARGUMENTS, _converting(signature, inputs, result))


def _conversions(call: OpCall, signature: Signature) -> Iterator[tuple[str, str, str]]:
    """Yield words, what becomes of each input `t`, and the call that restores a result's dtype."""
    floats = {f"torch.{dtype}" for dtype in FLOATS + COMPLEX} & set(signature.types)
    # Of two dtypes, the result may have either, depending on the shapes.
    for dtype in WIDER_DTYPES.get(call.dtype or "", []) if len(floats) < 2 else ():
        yield f"in {dtype}", f"t.to(torch.{dtype})", "to({})"
    if (bits := SAME_SIZE.get(call.dtype or "")) and re.match(MOVES_ONLY, call.op):
        yield f"by moving its bits as {bits}", f"t.view(torch.{bits})", "view({})"
    if signature.broadcasts:
        shape = "torch.broadcast_shapes(x.shape, args[0].shape)"
        yield "with its inputs expanded", f"t.expand({shape}).contiguous()", ""
    if re.match(CHANGES_LAYOUTS, call.op):
        return
    if not call.contiguous:
        yield "with contiguous inputs", "t.contiguous()", ""
    elif layout := CHANNELS_LAST.get(call.dimensions):
        relaid = f"t.contiguous(memory_format=torch.{layout})"
        yield f"in {layout}", f"{relaid} if t.dim() == {call.dimensions} else t", "contiguous()"


def _converting(signature: Signature, inputs: str, restore: str) -> str:
    """Return a body that converts the tensors of the first one's dtype, and the results back."""
    lines = [
        f"convert = lambda t: {inputs}",
        "inputs = [convert(t) if getattr(t, 'dtype', None) == x.dtype else t for t in (x, *args)]",
        "result = original(*inputs, **kwargs)",
    ]
    dtypes = [f"torch.{dtype}" for dtype in signature.results]
    if signature.in_place:
        lines.append("return x.copy_(result)")
    elif not restore:
        lines.append("return result")
    elif len(dtypes) == 1:
        lines.append(f"return result.{restore.format(dtypes[0])}")
    else:
        pairs = f"zip(result, [{', '.join(dtypes)}])"
        lines.append(f"return tuple(t.{restore.format('dtype')} for t, dtype in {pairs})")
    return "\n".join(lines)


def _code(call: OpCall, signature: Signature, formula: Formula, device_type: str) -> str:
    name = call.op.removeprefix("aten::")
    # These decide the dtype and the layout of the result, so a call with others is left alone.
    conditions = [f"kwargs.get({key!r}) == {value}" for key, value in signature.keywords.items()]
    conditions += ["args[0].is_contiguous()"] if call.contiguous else []
    return CODE.format(
        imports="import numpy\n" if formula.needs_numpy else "",
        name=name,
        overload=call.overload,
        parameters=formula.parameters,
        body=indent(formula.body, " " * 8),
        count=len(signature.types),
        types=", ".join(signature.types),
        conditions="".join(f" and {condition}" for condition in conditions),
        device=device_type.upper(),
        variable=f"{name.strip('_')}_remedy",
    )
