"""Loss functions."""

from torchtrend.workloads.ops._table import MATRIX, Row, table

table(
    "loss",
    MATRIX,
    inputs="x, target = signed(m, n), indices(n, m)",
    cases="float32, bfloat16, skinny, tiny, backward",
    rows=[
        "F.cross_entropy(x, target)",
        Row("F.cross_entropy(x, target, label_smoothing=0.1)", "float32, backward", tag="smoothed"),
        Row("F.nll_loss(x, target)", "float32, skinny, backward"),
        Row("F.multi_margin_loss(x, target)", "float32, backward"),
        Row(
            "F.ctc_loss(x, target, [m // 4] * 4, [16] * 4)",
            "float32, float64, backward",
            inputs="x, target = between(-7, -5, m // 4, 4, n), 1 + indices(n - 1, 4, 16)",
        ),
    ],
)
table(
    "loss",
    MATRIX,
    inputs="x, target = unit(m, n), unit(m, n)",
    cases="float32, float64, bfloat16, tiny, backward",
    rows=[
        "F.mse_loss(x, target)",
        "F.l1_loss(x, target)",
        "F.smooth_l1_loss(x, target)",
        "F.huber_loss(x, target)",
        "F.binary_cross_entropy(x, target)",
        "F.binary_cross_entropy_with_logits(x, target)",
        "F.poisson_nll_loss(x, target)",
        "F.kl_div(x, target, reduction='batchmean')",
        Row("F.gaussian_nll_loss(x, target, target)", "float32, backward"),
    ],
)
table(
    "loss",
    MATRIX,
    inputs="x, target = signed(m, n), 2.0 * mask(m, n) - 1",
    cases="float32, skinny, backward",
    rows=[
        "F.soft_margin_loss(x, target)",
        "F.hinge_embedding_loss(x, target)",
        Row(
            "F.cosine_embedding_loss(x, y, target)",
            inputs="x, y, target = signed(m, n), signed(m, n), 2.0 * mask(m) - 1",
        ),
        Row(
            "F.triplet_margin_loss(x, y, z)",
            inputs="x, y, z = signed(m, n), signed(m, n), signed(m, n)",
        ),
    ],
)
