"""Indexing, gathering and scattering. Where a write overwrites, no index comes twice."""

from torchtrend.workloads.ops._table import MATRIX, Row, table

table(
    "indexing",
    MATRIX,
    inputs="x, index = signed(m, n), indices(m, m)",
    cases="float32, bfloat16, skinny, tiny, transposed, backward",
    rows=[
        "torch.index_select(x, 0, index)",
        Row("x[index]", op="index"),
        Row("torch.index_fill(x, 0, index, 1)", "float32, int64, skinny"),
        Row("F.one_hot(index, n)", "int64, int64 skinny", inputs="index = indices(n, m)"),
    ],
)
table(
    "indexing",
    MATRIX,
    inputs="x, y, index = signed(m, n), signed(m, n), indices(m, m)",
    cases="float32, bfloat16, skinny, tiny, backward",
    rows=[
        "torch.index_add(x, 0, index, y)",
        Row("torch.index_put(x, (index,), y, accumulate=True)", tag="accumulate"),
        Row("torch.index_reduce(x, 0, index, y, 'amax')", "float32, skinny"),
    ],
)
table(
    "indexing",
    MATRIX,
    inputs="x, y, index = signed(m, n), signed(m, n), permutation(m)",
    cases="float32, float16, int64, skinny, tiny, backward",
    rows=[
        "torch.index_copy(x, 0, index, y)",
        "torch.index_put(x, (index,), y)",
        "torch.scatter(x, 0, index[:, None].expand(m, n), y)",
    ],
)
table(
    "indexing",
    MATRIX,
    inputs="x, index = signed(m, n), indices(n, m, n)",
    cases="float32, float16, int64, skinny, backward",
    rows=[
        "torch.gather(x, 1, index)",
        "torch.scatter_add(x, 1, index, x)",
        Row("torch.scatter_reduce(x, 1, index, x, 'mean')", "float32, bfloat16, backward"),
        Row("torch.take(x, index)", "float32, complex64"),
        Row("torch.take_along_dim(x, index, 1)", "float32, tiny"),
    ],
)
table(
    "indexing",
    MATRIX,
    inputs="x, keep = signed(m, n), mask(m, n)",
    cases="float32, bfloat16, int64, tiny, transposed, backward",
    rows=[
        "torch.masked_fill(x, keep, 0)",
        "torch.masked_select(x, keep)",
        "torch.masked_scatter(x, keep, x)",
        Row("x[keep]", "float32, tiny", op="index", tag="mask"),
        Row("torch.nonzero(x)", "bool, float32, bool skinny"),
    ],
)
