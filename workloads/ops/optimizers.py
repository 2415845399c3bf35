"""Optimizer steps, and the ops over lists of tensors that they are made of."""

from torchtrend.workloads.ops._table import Row, Shapes, table

# How many tensors, and the size of each.
TENSORS = Shapes("k n", large=("4x16384", "32x1048576"), many=("32x16", "512x256"))
PARAMETERS = "xs = [signed(n) for _ in range(k)]\nfor x in xs: x.grad = signed(n)"


def step(optimizer: str, options: str = "lr=0", cases: str = "", tag: str = "") -> Row:
    """Return the row of an optimizer's step. At a rate of 0 it works fully but moves no weight."""
    inputs = f"{PARAMETERS}\noptimizer = torch.optim.{optimizer}(xs, {options})"
    return Row("optimizer.step()", cases, inputs, result="xs", op=f"optim.{optimizer}", tag=tag)


table(
    "optimizer",
    TENSORS,
    inputs=PARAMETERS,
    cases="float32, many",
    rows=[
        step("SGD", "lr=0, momentum=0.9"),
        step("Adam", cases="float32, bfloat16, many"),
        step("Adam", "lr=0, foreach=True", tag="foreach"),
        step("AdamW"),
        step("AdamW", "lr=0, fused=True", "float32, bfloat16, many", tag="fused"),
        step("Adadelta"),
        step("Adafactor"),
        step("Adagrad"),
        step("Adamax"),
        step("NAdam"),
        step("RAdam"),
        step("RMSprop"),
        Row("torch.nn.utils.clip_grad_norm_(xs, 1e9)"),
        Row("torch._foreach_add(xs, xs)", op="foreach_add"),
        Row("torch._foreach_norm(xs)", op="foreach_norm"),
    ],
)
