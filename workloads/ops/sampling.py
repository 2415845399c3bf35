"""Random ops and initialisers. They return nothing: a release may draw other numbers."""

from torchtrend.workloads.ops._table import MATRIX, Row, table

table(
    "random",
    MATRIX,
    inputs="x = unit(m, n)",
    cases="float32, float64, bfloat16, tiny",
    result="None",
    rows=[
        "x.uniform_()",
        "x.normal_()",
        "x.bernoulli_(0.3)",
        "x.exponential_()",
        "F.dropout(x, 0.1)",
    ],
)
table(
    "random",
    MATRIX,
    inputs="x = unit(m, n)",
    cases="float32, float64, float16",
    result="None",
    rows=[
        "x.cauchy_()",
        "x.log_normal_()",
        "x.geometric_(0.3)",
        "torch.randn_like(x)",
        "torch.bernoulli(x)",
        "torch.normal(x, x)",
        Row("torch.poisson(x)", "float32, float64"),
        Row("torch.multinomial(x, 2)", "float32, skinny"),
        Row("torch.multinomial(x, n, replacement=True)", "float32", tag="replacement"),
        Row("x.random_(100)", "int64, uint8"),
        Row("torch.randperm(m * n, dtype=dtype, device=device)", "int64, int32 tiny"),
        Row("F.gumbel_softmax(x)", "float32"),
        Row("F.alpha_dropout(x, 0.1, training=True)", "float32"),
    ],
)
table(
    "random",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, bfloat16",
    result="None",
    rows=[
        "torch.nn.init.trunc_normal_(x)",
        "torch.nn.init.kaiming_uniform_(x)",
        "torch.nn.init.xavier_normal_(x)",
        Row("torch.nn.init.orthogonal_(x)", "skinny, tiny"),
        Row("torch.nn.init.sparse_(x, 0.5)", "skinny"),
    ],
)
