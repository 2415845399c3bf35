"""Reductions, scans and norms."""

from torchtrend.workloads.ops._table import MATRIX, Row, table

table(
    "reduction",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, float64, float16, bfloat16, skinny, transposed, tiny, backward",
    rows=[
        "torch.sum(x, 1)",
        "torch.mean(x, 1)",
        "torch.amax(x, 1)",
        "torch.var(x, 1)",
        "torch.logsumexp(x, 1)",
    ],
)
table(
    "reduction",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, float64, bfloat16, int64, strided",
    rows=[
        Row("torch.sum(x)", tag="all"),
        Row("torch.max(x)", tag="all"),
        Row("torch.aminmax(x)"),
        "torch.count_nonzero(x)",
    ],
)
table(
    "reduction",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, float16, int32, skinny, transposed",
    rows=[
        "torch.max(x, 1)",
        "torch.min(x, 1)",
        "torch.argmax(x, 1)",
        "torch.argmin(x, 1)",
    ],
)
table(
    "reduction",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, float64, bfloat16, skinny, backward",
    rows=[
        "torch.std(x, 0)",
        "torch.nansum(x, 0)",
        "torch.nanmean(x, 0)",
        "torch.amin(x, 0)",
        Row("torch.var_mean(x, 1)", "float32, bfloat16, skinny"),
        Row(
            "torch.prod(x, 1)",
            "float32, complex64, skinny, backward",
            inputs="x = 1 + between(-0.01, 0.01, m, n)",
        ),
        Row("torch.trapezoid(x)", "float32, float64"),
        Row("torch.cov(x.T)", "float32, skinny"),
    ],
)
table(
    "reduction",
    MATRIX,
    inputs="x = positive(m, n)",
    cases="bool, uint8, float32, bool skinny",
    rows=[
        "torch.all(x, 1)",
        "torch.any(x, 1)",
        Row("torch.equal(x, y)", "float32, int64, tiny", inputs="x = signed(m, n); y = x.clone()"),
    ],
)
table(
    "reduction",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, bfloat16, skinny, transposed, medium backward",
    rows=[
        Row("torch.cumsum(x, 1)", "float32, bfloat16, int64, complex64, skinny, backward"),
        Row("torch.cumprod(x, 1)", inputs="x = between(0.99, 1.01, m, n)"),
        "torch.cummax(x, 1).values",
        "torch.logcumsumexp(x, 1)",
        "torch.diff(x)",
    ],
)
table(
    "reduction",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, bfloat16, complex64, skinny, backward",
    rows=[
        "torch.linalg.vector_norm(x, dim=1)",
        Row("torch.linalg.vector_norm(x, 3, dim=1)", tag="cubic"),
        Row("torch.linalg.matrix_norm(x, 1)", "float32, float64"),
        Row("torch.renorm(x, 2, 0, 1)", "float32, backward"),
        Row("torch.dist(x, y)", "float32, float64", inputs="x, y = signed(m, n), signed(m, n)"),
        Row(
            "F.cosine_similarity(x, y)",
            "float32, bfloat16, backward",
            inputs="x, y = signed(m, n), signed(m, n)",
        ),
    ],
)
