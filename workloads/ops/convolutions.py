"""Convolutions, pooling and resampling."""

from torchtrend.workloads.ops._table import Row, Shapes, table

SIGNAL = Shapes("b c s", large=("2x16x512", "32x128x4096"), tiny=("1x4x16", "1x4x16"))
IMAGE = Shapes(
    "b c s",
    large=("2x16x24", "32x128x56"),
    skinny=("1x2x96", "1x2x1024"),
    tiny=("1x4x8", "1x4x8"),
)
VOLUME = Shapes("b c s", large=("1x8x12", "4x32x48"))

table(
    "convolution",
    IMAGE,
    inputs="x, y = signed(b, c, s, s), signed(c, c, 3, 3)",
    cases="float32, bfloat16, channels_last, backward",
    rows=[
        Row(
            "F.conv2d(x, y, padding=1)",
            "float32, float64, float16, bfloat16, complex64, skinny, tiny, channels_last, backward",
        ),
        Row(
            "F.conv2d(x, y, groups=c)",
            inputs="x, y = signed(b, c, s, s), signed(c, 1, 5, 5)",
            tag="depthwise",
        ),
        Row("F.conv2d(x, y)", inputs="x, y = signed(b, c, s, s), signed(c, c, 1, 1)", tag="1x1"),
        Row("F.conv2d(x, y, stride=2, dilation=2)", "float32, backward", tag="dilated"),
        "F.conv_transpose2d(x, y, stride=2)",
        Row("F.unfold(x, 3)", "float32, float16, backward", inputs="x = signed(b, c, s, s)"),
        Row("F.fold(x, s + 1, 2)", "float32, bfloat16", inputs="x = signed(b, 4 * c, s * s)"),
    ],
)
table(
    "convolution",
    SIGNAL,
    inputs="x, y = signed(b, c, s), signed(c, c, 5)",
    cases="float32, float64, bfloat16, tiny, transposed, backward",
    rows=[
        "F.conv1d(x, y)",
        "F.conv_transpose1d(x, y, stride=2)",
    ],
)
table(
    "convolution",
    VOLUME,
    inputs="x, y = signed(b, c, s, s, s), signed(c, c, 3, 3, 3)",
    cases="float32, bfloat16, channels_last, backward",
    rows=[
        "F.conv3d(x, y)",
        Row("F.conv_transpose3d(x, y)", "float32, backward"),
    ],
)
table(
    "pooling",
    IMAGE,
    inputs="x = signed(b, c, s, s)",
    cases="float32, float16, bfloat16, skinny, channels_last, backward",
    rows=[
        "F.max_pool2d(x, 3, 2)",
        "F.avg_pool2d(x, 3, 2)",
        "F.adaptive_avg_pool2d(x, 5)",
        "F.adaptive_max_pool2d(x, 5)",
        Row("F.lp_pool2d(x, 2, 2)", "float32, skinny"),
        Row(
            "F.max_unpool2d(x, index, 2)",
            "float32, backward",
            inputs="x, index = F.max_pool2d(signed(b, c, s, s), 2, return_indices=True)",
        ),
    ],
)
table(
    "pooling",
    SIGNAL,
    inputs="x = signed(b, c, s)",
    cases="float32, float16, tiny",
    rows=[
        "F.max_pool1d(x, 3)",
        "F.avg_pool1d(x, 3)",
    ],
)
table(
    "pooling",
    VOLUME,
    inputs="x = signed(b, c, s, s, s)",
    cases="float32, float64, channels_last, backward",
    rows=[
        "F.max_pool3d(x, 2)",
        "F.avg_pool3d(x, 2)",
        "F.adaptive_avg_pool3d(x, 5)",
    ],
)
table(
    "resampling",
    IMAGE,
    inputs="x = signed(b, c, s, s)",
    cases="float32, bfloat16, channels_last, backward",
    rows=[
        Row("F.interpolate(x, 2 * s, mode='nearest')", tag="nearest"),
        Row("F.interpolate(x, 2 * s, mode='bilinear')", tag="bilinear"),
        Row(
            "F.interpolate(x, s // 2, mode='bicubic', antialias=True)",
            "float32, skinny, backward",
            tag="bicubic",
        ),
        Row(
            "F.grid_sample(x, y, align_corners=False)",
            "float32, float64, backward",
            inputs="x, y = signed(b, c, s, s), between(-1, 1, b, s, s, 2)",
        ),
        Row("F.pixel_shuffle(x, 2)", "float32, channels_last"),
    ],
)
