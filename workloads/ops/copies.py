"""Changes of shape, copies, conversions and factories."""

from torchtrend.workloads.ops._table import MATRIX, Row, table

table(
    "shape",
    MATRIX,
    inputs="x, y = signed(m, n), signed(m, n)",
    cases="float32, bfloat16, skinny, tiny, transposed, backward",
    rows=[
        "torch.cat([x, y], 1)",
        "torch.stack([x, y], 1)",
        Row(
            "torch.cat(pieces)",
            "float32, int64",
            inputs="pieces = signed(m, n).chunk(128)",
            tag="many",
        ),
    ],
)
table(
    "shape",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, float16, uint8, skinny, transposed, backward",
    rows=[
        "torch.flip(x, [1])",
        "torch.roll(x, 1, 1)",
        "x.repeat(2, 2)",
        "torch.repeat_interleave(x, 2, 1)",
        "torch.tril(x)",
        "F.pad(x, (2, 2))",
        Row("F.pad(x, (2, 2), 'reflect')", "float32, float64, backward", tag="reflect"),
        Row("F.pad(x, (2, 2), 'replicate')", "float32, float64, backward", tag="replicate"),
    ],
)
table(
    "shape",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, complex64",
    rows=[
        "torch.rot90(x)",
        "torch.block_diag(x, x)",
        "torch.diag_embed(x[0])",
        Row("torch.slice_scatter(x, x[:2], end=2)", "float32, int64"),
    ],
)
table(
    "shape",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="tiny",
    rows=[
        "x.view(-1)",
        "x.permute(1, 0)",
        "x.expand(2, m, n)",
        "x.narrow(0, 1, 2)",
        "x.unsqueeze(0)",
        "x.split(1)",
        "x.unbind()",
        "x.detach()",
    ],
)
table(
    "copy",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, uint8, strided, tiny",
    rows=[
        "x.clone()",
        "x.fill_(1)",
        Row(
            "x.contiguous()",
            "transposed, float16 transposed, complex64 transposed, skinny transposed",
        ),
        Row(
            "y.copy_(x)",
            "float32, bfloat16 transposed, tiny",
            inputs="x, y = signed(m, n), signed(m, n)",
            op="copy_",
        ),
        Row("x.to(torch.float32)", "float16, bfloat16, float64, int64, bool", tag="float32"),
        Row("x.to(torch.bfloat16)", "float32, float16", tag="bfloat16"),
        Row("x.to(torch.float16)", "float32, strided", tag="float16"),
        Row("x.tolist()", "float32, int64", inputs="x = signed(n)"),
        Row("x.item()", "tiny", inputs="x = signed(1)"),
    ],
)
table(
    "copy",
    MATRIX,
    inputs="like = dict(device=device, dtype=dtype)",
    cases="float32, int64, tiny",
    rows=[
        "torch.zeros(m, n, **like)",
        "torch.arange(m * n, **like)",
        Row("torch.linspace(0, 1, m * n, **like)", "float32, bfloat16"),
        Row("torch.eye(n, **like)", "float32, tiny"),
        Row("torch.tensor([1] * n, **like)", "float32, int64"),
    ],
)
