import pytest

from torchtrend.catalog import Catalog, covers, patterns, select
from torchtrend.errors import UsageError
from torchtrend.history.search import search
from torchtrend.model.cases import Case

OPS = ["sinh", "asinh", "linear", "batch_norm", "cross_entropy", "linalg.solve", "optim.AdamW"]
CASES = [Case(f"op{at}", None, {"n": 1, "k": 2}, op=op, family="f") for at, op in enumerate(OPS)]
CATALOG = Catalog({"cpu": CASES, "cuda": []}, {"cpu": [], "cuda": []})


@pytest.mark.parametrize(
    ("text", "ops"),
    [
        ("sinh", ["sinh"]),
        ("aten::sinh", ["sinh"]),
        ("torch.sinh", ["sinh"]),
        ("torch.Tensor.sinh()", ["sinh"]),
        ("aten::*sinh", ["sinh", "asinh"]),
        ("nn.Linear", ["linear"]),
        ("F.linear", ["linear"]),
        ("torch.nn.BatchNorm2d", ["batch_norm"]),
        ("nn.CrossEntropyLoss", ["cross_entropy"]),
        ("aten::linalg_solve", ["linalg.solve"]),
        ("torch.linalg.solve", ["linalg.solve"]),
        ("torch.optim.AdamW", ["optim.AdamW"]),
        ("torch.sinh, op2[n=1,k=2],op3", ["sinh", "linear", "batch_norm"]),
        ("op1[n=1,*", ["asinh"]),
        ("family:f", OPS),
    ],
)
def test_selectors_rules_filters_and_search_read_a_text_alike(text, ops):
    wanted = [case for case in CASES if case.op in ops]
    assert select(CATALOG, [text], "cpu") == wanted
    assert [case for case in CASES if covers(text, case)] == wanted
    assert patterns.choose(text, CASES) == wanted
    assert set(search(text, CASES, {}).cases[: len(ops)]) == {case.name for case in wanted}


@pytest.mark.parametrize(("text", "count", "offer"), [("inh", 2, "*inh*"), ("f", 7, "family:f")])
def test_only_a_filter_guesses_and_a_selector_offers_the_guess(text, count, offer):
    assert len(patterns.choose(text, CASES)) == count
    assert not any(covers(text, case) for case in CASES)
    with pytest.raises(UsageError) as refused:
        select(CATALOG, [text], "cpu")
    assert f"write {offer}." in str(refused.value)
    assert len(select(CATALOG, [offer], "cpu")) == count


def test_a_workload_of_an_ops_name_is_selected_alone():
    catalog = Catalog({"cpu": [*CASES, Case("sinh")]}, {"cpu": []})
    assert select(catalog, ["sinh"], "cpu") == [Case("sinh")]
