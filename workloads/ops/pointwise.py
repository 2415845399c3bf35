"""Pointwise ops: arithmetic, transcendental and special functions, activations, logic."""

from torchtrend.workloads.ops._table import MATRIX, Row, table

table(
    "pointwise",
    MATRIX,
    inputs="x = unit(m, n)",
    cases="float32, float64, float16, bfloat16, complex64 medium, backward",
    rows=[
        "torch.exp(x)",
        "torch.exp2(x)",
        "torch.log(x)",
        "torch.log2(x)",
        "torch.log10(x)",
        "torch.sqrt(x)",
        "torch.rsqrt(x)",
        "torch.reciprocal(x)",
        "torch.sin(x)",
        "torch.cos(x)",
        "torch.tan(x)",
        "torch.sinh(x)",
        "torch.cosh(x)",
        "torch.tanh(x)",
        "torch.asin(x)",
        "torch.acos(x)",
        "torch.atan(x)",
        "torch.asinh(x)",
        "torch.atanh(x)",
        "torch.sigmoid(x)",
        Row("torch.acosh(x)", inputs="x = between(1.1, 4, m, n)"),
    ],
)
table(
    "pointwise",
    MATRIX,
    inputs="x = unit(m, n)",
    cases="float32, float64, float16, strided, backward",
    rows=[
        "torch.expm1(x)",
        "torch.log1p(x)",
        "torch.erf(x)",
        "torch.erfc(x)",
        "torch.erfinv(x)",
        "torch.logit(x)",
        "torch.lgamma(x)",
        "torch.digamma(x)",
        "torch.sinc(x)",
    ],
)
table(
    "pointwise",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, float16, bfloat16, float64 strided",
    rows=[
        "torch.ceil(x)",
        "torch.floor(x)",
        "torch.round(x)",
        "torch.trunc(x)",
        "torch.frac(x)",
        "torch.sign(x)",
        "torch.nan_to_num(x)",
        "torch.isnan(x)",
        "torch.isinf(x)",
        "torch.isfinite(x)",
        "torch.signbit(x)",
        "torch.deg2rad(x)",
        Row("torch.round(x, decimals=2)", "float32, float64", tag="decimals"),
        Row("torch.frexp(x)", "float32, float64"),
    ],
)
table(
    "pointwise",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, bfloat16, complex64, int32, tiny",
    rows=[
        "torch.abs(x)",
        "torch.neg(x)",
        "torch.square(x)",
        "torch.pow(x, 3)",
    ],
)
table(
    "pointwise",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="complex64, complex128 strided",
    rows=[
        "torch.angle(x)",
        "torch.sgn(x)",
        "torch.conj_physical(x)",
    ],
)
table(
    "pointwise",
    MATRIX,
    inputs="x = unit(m, n)",
    cases="float32, float64, strided medium",
    rows=[
        "torch.special.i0(x)",
        "torch.special.i0e(x)",
        "torch.special.i1(x)",
        "torch.special.erfcx(x)",
        "torch.special.ndtr(x)",
        "torch.special.ndtri(x)",
        "torch.special.log_ndtr(x)",
        "torch.special.entr(x)",
        "torch.special.bessel_j0(x)",
        "torch.special.bessel_y1(x)",
        "torch.special.modified_bessel_k0(x)",
        "torch.special.chebyshev_polynomial_t(x, 5)",
        "torch.polygamma(1, x)",
    ],
)
table(
    "pointwise",
    MATRIX,
    inputs="x, y = signed(m, n), positive(m, n)",
    cases="float32, float16, bfloat16, complex64, int64, tiny, transposed, backward",
    rows=[
        "torch.add(x, y)",
        "torch.mul(x, y)",
        "torch.div(x, y)",
        Row("torch.sub(x, y, alpha=2)", "float32, float64, int16, strided"),
        Row(
            "torch.add(x, y)",
            "float32, skinny, bfloat16 skinny, backward",
            inputs="x, y = signed(m, n), signed(n)",
            tag="broadcast",
        ),
        Row(
            "torch.mul(x, 1.5)",
            "float32, float16, int32, tiny",
            inputs="x = signed(m, n)",
            tag="scalar",
        ),
    ],
)
table(
    "pointwise",
    MATRIX,
    inputs="x, y = signed(m, n), positive(m, n)",
    cases="float32, float64, bfloat16, int64, strided",
    rows=[
        "torch.remainder(x, y)",
        "torch.fmod(x, y)",
        "torch.floor_divide(x, y)",
        "torch.maximum(x, y)",
        "torch.minimum(x, y)",
        "torch.fmax(x, y)",
    ],
)
table(
    "pointwise",
    MATRIX,
    inputs="x, y = positive(m, n), positive(m, n)",
    cases="float32, float64, float16, backward",
    rows=[
        "torch.atan2(x, y)",
        "torch.hypot(x, y)",
        "torch.copysign(x, y)",
        "torch.logaddexp(x, y)",
        "torch.xlogy(x, y)",
        Row("torch.pow(x, y)", tag="tensor"),
        Row("torch.igamma(x, y)", "medium, float64 medium"),
        Row("torch.nextafter(x, y)", "float32, float64"),
        Row("torch.polar(x, y)", "float32, float64"),
        Row("torch.heaviside(x, y)", "float32, int32"),
    ],
)
table(
    "pointwise",
    MATRIX,
    inputs="x, y, z = signed(m, n), signed(m, n), positive(m, n)",
    cases="float32, bfloat16, tiny, backward",
    rows=[
        "torch.addcmul(x, y, z)",
        "torch.addcdiv(x, y, z)",
        "torch.lerp(x, y, z)",
        Row("torch.clamp(x, -1, 1)", inputs="x = signed(m, n)"),
        Row(
            "torch.where(keep, x, y)", inputs="keep, x, y = mask(m, n), signed(m, n), signed(m, n)"
        ),
    ],
)
table(
    "pointwise",
    MATRIX,
    inputs="x, y = signed(m, n), signed(m, n)",
    cases="float32, float16, int64, tiny",
    rows=[
        "torch.eq(x, y)",
        "torch.lt(x, y)",
        "torch.ge(x, y)",
        "torch.isclose(x, y)",
    ],
)
table(
    "pointwise",
    MATRIX,
    inputs="x, y = positive(m, n), positive(m, n)",
    cases="bool, uint8, int64",
    rows=[
        "torch.bitwise_and(x, y)",
        "torch.bitwise_xor(x, y)",
        "torch.logical_and(x, y)",
        "torch.logical_or(x, y)",
        "torch.bitwise_not(x)",
        "torch.logical_not(x)",
        Row("torch.gcd(x, y)", "int32, int64"),
        Row("torch.bitwise_left_shift(x, 2)", "int32, int64"),
    ],
)
table(
    "pointwise",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, float16, bfloat16, float64 strided, backward",
    rows=[
        "F.relu(x)",
        "F.leaky_relu(x)",
        "F.elu(x)",
        "F.selu(x)",
        "F.gelu(x)",
        "F.silu(x)",
        "F.mish(x)",
        "F.softplus(x)",
        "F.hardswish(x)",
        "F.hardsigmoid(x)",
        "F.hardtanh(x)",
        "F.logsigmoid(x)",
        "F.softshrink(x)",
        "F.glu(x)",
        Row("F.gelu(x, approximate='tanh')", tag="tanh"),
        Row("F.prelu(x, y)", inputs="x, y = signed(m, n), unit(n)"),
    ],
)
