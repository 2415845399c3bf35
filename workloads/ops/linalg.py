"""Matrix products and dense linear algebra."""

from torchtrend.workloads.ops._table import MATRIX, Row, Shapes, table

PRODUCT = Shapes(
    "m k n",
    large=("96x128x96", "2048x2048x2048"),
    skinny=("1x512x512", "1x8192x8192"),
    tiny=("4x8x4", "4x8x4"),
)
SQUARE = Shapes("b n", large=("1x64", "1x512"), batched=("64x4", "512x4"))

table(
    "matmul",
    PRODUCT,
    inputs="x, y = signed(m, k), signed(k, n)",
    cases="float32, float16, bfloat16, complex64, skinny, tiny, transposed, backward",
    rows=[
        Row(
            "torch.mm(x, y)",
            "float32, float64, float16, bfloat16, complex64, int64 cpu, skinny, tiny, backward",
        ),
        Row(
            "F.linear(x, y, z)",
            "float32, float16, bfloat16, skinny, float16 skinny, bfloat16 skinny, tiny, backward",
            inputs="x, y, z = signed(m, k), signed(n, k), signed(n)",
        ),
        Row(
            "torch.addmm(z, x, y)",
            "float32, bfloat16, tiny, strided",
            inputs="x, y, z = signed(m, k), signed(k, n), signed(m, n)",
        ),
    ],
)
table(
    "matmul",
    PRODUCT,
    inputs="x, y = signed(2, m, k), signed(2, k, n)",
    cases="float32, float64, bfloat16, skinny, tiny, transposed, backward",
    rows=[
        "torch.bmm(x, y)",
        "torch.matmul(x, y[0])",
        "torch.einsum('bik,bkj->ij', x, y)",
        Row(
            "torch.baddbmm(z, x, y)",
            "float32, float16, transposed",
            inputs="x, y, z = signed(2, m, k), signed(2, k, n), signed(n)",
        ),
        Row("torch.tensordot(x, y, ([0, 2], [0, 1]))", "float32, complex64"),
        Row("torch.cdist(x, y.mT)", "float32, tiny, backward"),
    ],
)
table(
    "matmul",
    MATRIX,
    inputs="x, y = signed(m, n), signed(n)",
    cases="float32, bfloat16, complex64, skinny",
    rows=[
        "torch.mv(x, y)",
        Row(
            "torch.dot(x, y)",
            "float32, float16, complex64, strided",
            inputs="x, y = signed(m * n) / 8, signed(m * n) / 8",
        ),
        Row("torch.outer(x, y)", inputs="x, y = signed(m), signed(n)"),
        Row("torch.kron(x, y)", "float32, int64", inputs="x, y = signed(m, n), signed(2, 2)"),
        Row(
            "torch.linalg.cross(x, y)",
            "skinny, float64 skinny",
            inputs="x, y = signed(m, n), signed(m, n)",
        ),
    ],
)
table(
    "linalg",
    SQUARE,
    inputs="x = definite(b, n)",
    cases="float32, complex64, float64 batched, backward",
    rows=[
        "torch.linalg.cholesky(x)",
        "torch.linalg.inv(x)",
        "torch.linalg.det(x)",
        "torch.linalg.matrix_exp(x)",
        "torch.linalg.eigvalsh(x)",
        "torch.linalg.svdvals(x)",
        Row("torch.linalg.solve(x, y)", inputs="x, y = definite(b, n), signed(b, n, 8)"),
    ],
)
table(
    "linalg",
    SQUARE,
    inputs="x = definite(b, n)",
    cases="float32, complex64, float64 batched",
    rows=[
        "torch.linalg.slogdet(x)",
        "torch.linalg.lu_factor(x)",
        "torch.linalg.lu(x)",
        "torch.linalg.pinv(x)",
        "torch.linalg.matrix_rank(x)",
        "torch.linalg.cond(x)",
        "torch.linalg.matrix_power(x, 5)",
    ],
)
table(
    "linalg",
    SQUARE,
    inputs="x = definite(b, n)",
    cases="float32, complex128, batched",
    rows=[
        "torch.linalg.eigh(x).eigenvalues",
        "torch.linalg.svd(x).S",
        "torch.linalg.qr(x).R.abs()",
        "torch.linalg.eigvals(x).abs().sort().values",
    ],
)
table(
    "linalg",
    SQUARE,
    inputs="x, y = definite(b, n).tril(), signed(b, n, 8)",
    cases="float32, complex64, float64 batched",
    rows=[
        "torch.linalg.solve_triangular(x, y, upper=False)",
        "torch.linalg.lstsq(x, y).solution",
        "torch.cholesky_solve(y, x)",
        "torch.cholesky_inverse(x)",
    ],
)
