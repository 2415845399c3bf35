"""Normalisation, attention and recurrent cells."""

from torchtrend.workloads.ops._table import MATRIX, Row, Shapes, table

IMAGE = Shapes("b c s", large=("4x32x16", "32x128x56"), tiny=("2x4x2", "2x4x2"))
# Batch, heads, queries, keys and the size of a head. With one query, it is a step of decoding.
HEADS = Shapes(
    "b h q k d",
    large=("1x4x64x64x32", "4x16x1024x1024x64"),
    skinny=("1x4x1x512x32", "4x16x1x4096x64"),
)
CELL = Shapes("b n", large=("16x64", "512x1024"), tiny=("1x8", "1x8"))

table(
    "normalisation",
    MATRIX,
    inputs="x = signed(m, n)",
    cases="float32, float16, bfloat16, skinny, tiny, backward",
    rows=[
        "F.softmax(x, 1)",
        "F.log_softmax(x, 1)",
        Row("F.softmax(x, 0)", "float32, bfloat16, backward", tag="columns"),
        Row("F.layer_norm(x, (n,), y, z)", inputs="x, y, z = signed(m, n), positive(n), signed(n)"),
        Row(
            "F.rms_norm(x, (n,), y, 1e-6)",
            "float32, bfloat16, tiny, backward",
            inputs="x, y = signed(m, n), positive(n)",
        ),
        Row("F.normalize(x)", "float32, skinny, backward"),
    ],
)
table(
    "normalisation",
    IMAGE,
    inputs="x, y, z = signed(b, c, s, s), positive(c), signed(c)",
    cases="float32, float16, bfloat16, tiny, channels_last, backward",
    rows=[
        "F.batch_norm(x, None, None, y, z, training=True)",
        Row("F.batch_norm(x, z, y)", "float32, channels_last, tiny", tag="inference"),
        "F.group_norm(x, 4, y, z)",
        "F.instance_norm(x, weight=y, bias=z)",
        Row("F.local_response_norm(x, 3)", "float32"),
    ],
)
table(
    "attention",
    HEADS,
    inputs="x, y, z = signed(b, h, q, d), signed(b, h, k, d), signed(b, h, k, d)",
    cases="float32, float16, bfloat16, skinny, bfloat16 skinny, backward",
    rows=[
        "F.scaled_dot_product_attention(x, y, z)",
        Row(
            "F.scaled_dot_product_attention(x, y, z, is_causal=True)",
            "float32, bfloat16, backward",
            tag="causal",
        ),
        Row(
            "F.scaled_dot_product_attention(x, y, y, keep)",
            "float32, float16, backward",
            inputs="x, y, keep = signed(b, h, q, d), signed(b, h, k, d), mask(q, k)",
            tag="masked",
        ),
        Row(
            "F.scaled_dot_product_attention(x, y, y, enable_gqa=True)",
            "float32, bfloat16 skinny",
            inputs="x, y = signed(b, h, q, d), signed(b, 2, k, d)",
            tag="grouped",
        ),
        Row(
            "F.multi_head_attention_forward(x, x, x, e, h, y, *no_biases, False, 0, z, None)[0]",
            "float32, bfloat16, backward",
            inputs="e, no_biases = h * d, [None] * 3\n"
            "x, y, z = signed(q, b, e), signed(3 * e, e) / e, signed(e, e)",
        ),
    ],
)
table(
    "recurrent",
    CELL,
    inputs="x, h, y, z = signed(b, n), signed(b, n), signed(4 * n, n) / n, signed(4 * n, n) / n",
    cases="float32, tiny, backward",
    rows=[
        "torch.lstm_cell(x, (h, h), y, z)[0]",
        "torch.gru_cell(x, h, y[n:], z[n:])",
    ],
)
