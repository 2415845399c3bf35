"""Other ways to compute an op, by kind. Where all values are finite, they differ by round-off.

A formula is the text of a function that takes the op's arguments. For those that it does not cover
it calls `original`, which is the op itself.
"""

from dataclasses import dataclass
from textwrap import dedent

FLOATS = "float16", "bfloat16", "float32", "float64"
COMPLEX = "complex64", "complex128"
NUMPY_FLOATS = "float32", "float64"
NUMPY_INTEGERS = "uint8", "int8", "int16", "int32", "int64"


@dataclass(frozen=True)
class Formula:
    op: str  # with its overload, as in "div.Tensor"
    how: str  # completes "compute the op ..."
    parameters: str
    body: str
    dtypes: tuple[str, ...] | None = None  # of its first tensor, if not any
    is_random: bool = False

    @property
    def needs_numpy(self) -> bool:
        return "numpy" in self.body


def _body(*parts: str) -> str:
    return "\n".join(dedent(part).strip() for part in parts)


def _of_parts(op: str, *body: str) -> Formula:
    how = "from the real and imaginary parts"
    split = "re, im = x.real.contiguous(), x.imag.contiguous()"
    return Formula(op, how, "x", _body(split, *body), COMPLEX)


# A square overflows long before its root does, so both parts are divided by the larger one.
_SCALED = """
    scale = torch.maximum(re.abs(), im.abs()).clamp_(min=torch.finfo(re.dtype).tiny)
    re, im = re / scale, im / scale
    norm = re * re + im * im
"""
_POLAR = "return torch.complex(size * im.cos(), size * im.sin())"
_COMPLEX_BY_PARTS = [
    _of_parts("exp.default", "size = re.exp()", _POLAR),
    _of_parts("exp2.default", "size, im = re.exp2(), im * 0.6931471805599453", _POLAR),
    _of_parts("log.default", "return torch.complex(re.hypot(im).log_(), im.atan2(re))"),
    _of_parts("abs.default", _SCALED, "return norm.sqrt_().mul_(scale)"),
    _of_parts(
        "sgn.default",
        _SCALED,
        "norm.clamp_(min=torch.finfo(re.dtype).tiny).sqrt_()",
        "return torch.complex(re / norm, im / norm)",
    ),
    _of_parts(
        "reciprocal.default", _SCALED, "return torch.complex(re / norm / scale, -im / norm / scale)"
    ),
    _of_parts(
        "sigmoid.default",
        """
        below, above = re.clamp(max=0).exp_(), re.clamp(min=0).neg_().exp_()  # neither exceeds 1
        re, im = below + above * im.cos(), above * im.sin()
        factor = below / (re * re + im * im)
        return torch.complex(re * factor, im * factor)
        """,
    ),
    Formula(
        "div.Tensor",
        "from the real and imaginary parts",
        "x, other",
        _body(
            """
            if not (torch.is_tensor(other) and other.is_complex()):
                return original(x, other)
            re, im = other.real.contiguous(), other.imag.contiguous()
            """,
            _SCALED,
            "return x * torch.complex(re / norm / scale, -im / norm / scale)",
        ),
        COMPLEX,
    ),
]

# These take the exponential of half the argument, since that of all of it overflows too early.
_HALF = "half = (x * 0.5).exp_()"
_IDENTITIES = [
    Formula(
        "cosh.default",
        "from exp",
        "x",
        _body(_HALF, "return (half * 0.5).mul_(half).add_(0.5 / half / half)"),
        NUMPY_FLOATS,
    ),
    Formula(
        "sinh.default",
        "from exp and tanh",
        "x",
        _body(_HALF, "return (half * 0.5).mul_(half).add_(0.5 / half / half).mul_(x.tanh())"),
        NUMPY_FLOATS,
    ),
    Formula(
        "exp2.default", "from exp", "x", "return (x * 0.6931471805599453).exp_()", NUMPY_FLOATS
    ),
    Formula(
        "log2.default", "from log", "x", "return x.log().mul_(1.4426950408889634)", NUMPY_FLOATS
    ),
    Formula(
        "log10.default", "from log", "x", "return x.log().mul_(0.4342944819032518)", NUMPY_FLOATS
    ),
    Formula(
        "linalg_vector_norm.default",
        "from a sum",
        "x, ord=2, dim=None, keepdim=False, dtype=None",
        _body("""
            if ord not in (1, 2) or dtype:
                return original(x, ord, dim, keepdim, dtype=dtype)
            if ord == 1:
                return x.abs().sum(dim, keepdim)
            return x.square().sum(dim, keepdim).sqrt_()
        """),
        NUMPY_FLOATS,
    ),
    Formula(
        "unique_consecutive.default",
        "by comparing neighbours",
        "x, return_inverse=False, return_counts=False, dim=None",
        _body("""
            if return_inverse or return_counts or dim is not None or not x.numel():
                return original(x, return_inverse, return_counts, dim)
            flat, empty = x.reshape(-1), x.new_empty(0, dtype=torch.int64)
            is_new = torch.cat([x.new_ones(1, dtype=torch.bool), flat[1:] != flat[:-1]])
            return flat.index_select(0, is_new.nonzero().view(-1)), empty, empty.clone()
        """),
    ),
]


def _of_uniform(op: str, parameters: str, is_valid: str, result: str) -> Formula:
    names = ", ".join(each.partition("=")[0] for each in parameters.split(", "))
    draw = f"""
        if not ({is_valid}):
            return original(x, {names}, generator=generator)  # which raises
        dtype = torch.promote_types(x.dtype, torch.float32)
        u = torch.rand(x.shape, dtype=dtype, device=x.device, generator=generator)
    """
    # 0 is the one draw whose logarithm is not finite.
    positive = "u.clamp_(min=torch.finfo(dtype).eps / 4)" if "log" in result else ""
    body = _body(*filter(None, [draw, positive, f"return x.copy_({result})"]))
    parameters = f"x, {parameters}, generator=None"
    return Formula(op, "from uniform numbers", parameters, body, FLOATS, is_random=True)


_RANDOM_FROM_UNIFORM = [
    _of_uniform("exponential_.default", "lambd=1", "lambd > 0", "u.log_().div_(-lambd)"),
    _of_uniform("bernoulli_.float", "p=0.5", "0 <= p <= 1", "u.lt_(p)"),
    _of_uniform("bernoulli_.Tensor", "p", "((p >= 0) & (p <= 1)).all()", "u.lt_(p)"),
    _of_uniform(
        "geometric_.default", "p", "0 < p < 1", "u.log_().div_(torch.tensor(-p).log1p()).ceil_()"
    ),
    _of_uniform(
        "cauchy_.default",
        "median=0, sigma=1",
        "sigma > 0",
        "u.sub_(0.5).mul_(3.1415925).tan_().mul_(sigma).add_(median)",
    ),
]

_ROWS = """
    rows = indices[0]
    if len(indices) > 1 or rows is None or rows.dim() != 1 or rows.dtype != torch.int64{}:
        return original({})
    rows = torch.where(rows < 0, rows + len(x), rows)
"""
_WHOLE_ROWS = " or values.shape != (len(rows), *x.shape[1:])"
_PUT = "x, indices, values, accumulate"
_INDEXING_BY_ROWS = [
    Formula(
        "index.Tensor",
        "with index_select",
        "x, indices",
        _body(_ROWS.format("", "x, indices"), "return x.index_select(0, rows)"),
    ),
    *(
        Formula(
            f"index_put{suffix}.default",
            "with index_add or index_copy",
            f"{_PUT}=False",
            _body(
                _ROWS.format(_WHOLE_ROWS, _PUT),
                f"put = x.index_add{suffix} if accumulate else x.index_copy{suffix}",
                "return put(0, rows, values)",
            ),
        )
        for suffix in ("", "_")
    ),
]


def _by_slices(op: str, step: str, parameters: str = "dim, keepdim=False, dtype=None") -> Formula:
    passed = "dim, keepdim" + (", dtype=dtype" if "dtype" in parameters else "")
    other_dtype = " or dtype" if "dtype" in parameters else ""
    body = f"""
        dims = [dim] if isinstance(dim, int) else dim or []
        if len(dims) != 1 or not x.dim() or not 1 < x.shape[dims[0]] <= 8{other_dtype}:
            return original(x, {passed})
        result, *others = x.unbind(dims[0])
        for other in others:
            result = torch.{step}(result, other)
        return (result.unsqueeze(dims[0]) if keepdim else result).contiguous()
    """
    how = "slice by slice, where the dimension is short"
    return Formula(op, how, f"x, {parameters}", _body(body), NUMPY_FLOATS)


_SHORT_REDUCTIONS = [
    _by_slices("sum.dim_IntList", "add"),
    _by_slices("prod.dim_int", "mul"),
    _by_slices("amax.default", "maximum", "dim=(), keepdim=False"),
    _by_slices("amin.default", "minimum", "dim=(), keepdim=False"),
]


def _in_numpy(op: str, parameters: str, body: str, dtypes: tuple[str, ...]) -> Formula:
    return Formula(op, "with NumPy", parameters, _body(body), dtypes)


def _ufunc(op: str, name: str) -> Formula:
    body = f"""
        with numpy.errstate(all="ignore"):
            return torch.from_numpy(numpy.asarray(numpy.{name}(x.detach().numpy())))
    """
    # NumPy's complex log1p loses the digits of small values.
    return _in_numpy(f"{op}.default", "x", body, NUMPY_FLOATS + (() if op == "log1p" else COMPLEX))


_SAME_NAMES = "abs exp exp2 expm1 log log2 log10 log1p sqrt reciprocal sin cos tan sinh cosh tanh"
_INVERSES = "sin cos tan sinh cosh tanh"
_IN_NUMPY = [
    *(_ufunc(name, name) for name in _SAME_NAMES.split()),
    *(_ufunc(f"a{name}", f"arc{name}") for name in _INVERSES.split()),
    _in_numpy(
        "_unique2.default",
        "x, sorted=True, return_inverse=False, return_counts=False",
        """
        if x.is_floating_point() and x.isnan().any():  # NumPy takes all NaN for one value
            return original(x, sorted, return_inverse, return_counts)
        array, empty = x.detach().numpy(), x.new_empty(0, dtype=torch.int64)
        if not (return_inverse or return_counts):
            return torch.from_numpy(numpy.unique(array)), empty, empty.clone()
        found = numpy.unique(array, return_inverse=True, return_counts=True)
        values, inverse, counts = map(torch.from_numpy, found)
        return values, inverse.view(x.shape), counts if return_counts else empty
        """,
        NUMPY_FLOATS + NUMPY_INTEGERS,
    ),
    _in_numpy(
        "isin.Tensor_Tensor",
        "x, test, assume_unique=False, invert=False",
        """
        arrays = x.detach().numpy(), test.detach().numpy()
        return torch.from_numpy(numpy.isin(*arrays, assume_unique=assume_unique, invert=invert))
        """,
        NUMPY_FLOATS + NUMPY_INTEGERS,
    ),
]

FORMULAS = [
    *_COMPLEX_BY_PARTS,
    *_IDENTITIES,
    *_RANDOM_FROM_UNIFORM,
    *_INDEXING_BY_ROWS,
    *_SHORT_REDUCTIONS,
    *_IN_NUMPY,
]
