"""Sorting, searching, sets and histograms."""

from torchtrend.workloads.ops._table import Row, Shapes, table

ROWS = Shapes(
    "m n",
    large=("32x512", "1024x4096"),
    skinny=("4096x4", "1048576x4"),
    long=("1x40000", "1x4194304"),
    tiny=("2x8", "2x8"),
)

table(
    "sorting",
    ROWS,
    inputs="x = signed(m, n)",
    cases="float32, bfloat16, int64, long, skinny, tiny, backward",
    rows=[
        "torch.sort(x).values",
        "torch.topk(x, n // 4).values",
        Row("torch.argsort(x, stable=True)", "float32, uint8, int32 long, transposed"),
    ],
)
table(
    "sorting",
    ROWS,
    inputs="x = signed(m, n)",
    cases="float32, bfloat16, int32, long, skinny",
    rows=[
        "torch.median(x, 1).values",
        "torch.kthvalue(x, n // 2).values",
        Row("torch.nanmedian(x)", "float32, float64"),
        Row("torch.quantile(x, 0.3, dim=1)", "float32, float64"),
        Row("torch.mode(x).values", "int64, int8 skinny"),
    ],
)
table(
    "sorting",
    ROWS,
    inputs="x = signed(m * n)",
    cases="float32, float16, int64, tiny",
    rows=[
        "torch.unique(x)",
        Row(
            "torch.unique(x, return_inverse=True, return_counts=True)",
            "float32, int64",
            tag="counts",
        ),
        Row("torch.unique(x, dim=0)", "int64", inputs="x = indices(4, n, 2)", tag="rows"),
        Row(
            "torch.unique_consecutive(x)",
            "float32, int64",
            inputs="x = indices(2, m * n).to(dtype)",
        ),
        Row("torch.isin(x, x[: n // 2])", "float32, int64, tiny"),
    ],
)
table(
    "sorting",
    ROWS,
    inputs="x, edges = signed(m, n), torch.arange(-64, 64, device=device).to(dtype) / 32",
    cases="float32, float64, tiny",
    rows=[
        "torch.searchsorted(edges, x)",
        "torch.bucketize(x, edges)",
        Row("torch.histc(x, 64, -2, 2)", "float32, float64"),
        Row("torch.histogram(x, edges).hist", "float32 cpu, float64 cpu"),
        Row("torch.bincount(x)", "int64, uint8", inputs="x = positive(m * n)"),
    ],
)
table(
    "sorting",
    ROWS,
    inputs="x = indices(5, m, n).to(dtype)",
    cases="long, int64",
    rows=[
        Row("torch.sort(x).values", tag="ties"),
        Row("torch.topk(x, n // 4).values", tag="ties"),
        Row("torch.median(x)", tag="ties"),
        Row("torch.unique(x)", tag="ties"),
    ],
)
table(
    "sorting",
    ROWS,
    inputs="x = torch.arange(n, device=device).to(dtype).repeat(m, 1)",
    cases="long, int64",
    rows=[
        Row("torch.sort(x).values", tag="ordered"),
        Row("torch.topk(x, n // 4).values", tag="ordered"),
        Row("torch.median(x)", tag="ordered"),
    ],
)
