"""Embeddings and sparse tensors."""

from torchtrend.workloads.ops._table import Row, Shapes, table

# The rows of the table, their width, and the number of look-ups.
LOOKUPS = Shapes(
    "v d n",
    large=("2048x64x2048", "262144x128x262144"),
    skinny=("65536x1x8192", "4194304x1x1048576"),
)
# The size of a square matrix, and its entries in each row.
SPARSE = Shapes("n k", large=("512x8", "4096x64"), tiny=("8x2", "8x2"))

table(
    "embedding",
    LOOKUPS,
    inputs="x, index = signed(v, d), indices(v, n // 16, 16)",
    cases="float32, bfloat16, skinny, backward",
    rows=[
        "F.embedding(index, x)",
        Row("F.embedding(index, x, sparse=True)", "backward", tag="sparse"),
        Row(
            "F.embedding_bag(index, x, mode='sum')", "float32, float16, bfloat16, skinny, backward"
        ),
        Row("F.embedding_bag(index, x, mode='max')", "float32, backward", tag="max"),
        Row(
            "F.embedding_bag(index, x, mode='mean', sparse=True)",
            "backward, skinny backward",
            tag="sparse",
        ),
    ],
)
table(
    "sparse",
    SPARSE,
    inputs="x, dense = sparse(n, n, k).coalesce(), signed(n, 32)",
    cases="float32, float64, tiny",
    rows=[
        "torch.sparse.mm(x, dense)",
        "torch.sparse.sum(x, 1)",
        "torch.sparse.softmax(x, 1)",
        "x.to_dense()",
        "x.to_sparse_csr().values()",
        Row("x.coalesce()", "float32, int64, tiny", inputs="x = sparse(n, n, k)"),
        Row("torch.sparse.mm(x, x)", "float32", tag="sparse"),
        Row("torch.mul(x, x)", tag="sparse"),
        Row(
            "torch.mm(x, dense)",
            inputs="x, dense = sparse(n, n, k).coalesce().to_sparse_csr(), signed(n, 32)",
            tag="csr",
        ),
    ],
)
table(
    "sparse",
    SPARSE,
    inputs="x, pattern = signed(n, n), sparse(n, n, k).coalesce()",
    cases="float32, float64",
    rows=[
        "x.sparse_mask(pattern)",
        Row("torch.add(x, pattern)", tag="sparse"),
        Row("x.to_sparse()", inputs="x = sparse(n, n, k).to_dense()"),
    ],
)
