import pytest

from torchtrend.catalog import Catalog, list_catalog, select
from torchtrend.catalog.listing import Problem
from torchtrend.catalog.snippet import snippet_source
from torchtrend.errors import UsageError
from torchtrend.model.cases import Case
from torchtrend.runs.plan import CASES_PER_JOB, split_into_jobs

CASES = [
    Case("sort", None, {"n": 1, "k": 2}, suites=("quick",)),
    Case("sort", None, {"n": 10, "k": 2}),
    Case("squares", "pow", suites=("mine",)),
    Case("squares", "mul"),
]
LARGE = Case("sort", None, {"n": 99, "k": 2})
CATALOG = Catalog({"cpu": CASES, "cuda": [Case("kernel")]}, {"cpu": [LARGE], "cuda": []})


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        ([], [0]),
        (["sort"], [0, 1]),
        (["sort[n=10,k=2]"], [1]),
        ([" sort[n=10, k=2] "], [1]),
        (["sort[n=?,*"], [0]),
        (["*.mul", "squares"], [3, 2]),
        (["suite:mine"], [2]),
        (["sort[n=1,k=2],squares.pow"], [0, 2]),
        (["all"], [0, 1, 2, 3]),
    ],
)
def test_selectors_choose_cases(selectors, expected):
    assert select(CATALOG, selectors, "cpu") == [CASES[index] for index in expected]


def test_the_other_devices_size_is_chosen_by_its_full_name_only():
    assert select(CATALOG, [LARGE.name], "cpu") == [LARGE]
    assert LARGE not in select(CATALOG, ["sort", "*"], "cpu")


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("sqares", "Closest: squares"),
        ("squares.pw", "Closest: squares.pow"),
        ("kernel", "runs on cuda only"),
        ("sor[t]", "No workload"),
        ("", "No workload"),
        (",", "No workload"),
    ],
)
def test_a_selector_that_matches_nothing_says_why(selector, message):
    with pytest.raises(UsageError, match=message):
        select(CATALOG, ["sort", selector], "cpu")


def test_the_built_in_suites_are_listed_on_both_devices_without_a_problem():
    catalog = list_catalog()
    assert catalog.problems == []
    for device in ("cpu", "cuda"):
        assert len({case.workload for case in select(catalog, ["forum"], device)}) == 5
        assert any("embedding_bag" in case.name for case in select(catalog, [], device))


def test_a_job_holds_whole_workloads_that_need_the_same_packages():
    many = [Case(f"w{n // 10}", params={"n": n}) for n in range(CASES_PER_JOB + 100)]
    other = Case("hub", packages=("transformers",))
    jobs = split_into_jobs([*many[:5], other, *many[5:]])
    assert jobs == [many[: len(many) // 2], many[len(many) // 2 :], [other]]


@pytest.mark.parametrize(
    ("setup", "stmt", "second_result"),
    [
        ("x = 1", "x + 1", 2),
        ("x = 1", "x = x * 3", 9),
        ("x = 1", "x += 1; y = x; y", 3),
        ("from math import *", "floor(2.5)", 2),
        ("  a = 1\r\n  b = '''x\n  y'''", "b * a", "x\ny"),
        ("", "device", "cpu"),
    ],
)
def test_a_snippet_shares_its_scope_and_gives_its_last_value(setup, stmt, second_result):
    scope = {}
    exec(snippet_source(setup, stmt).replace("@workload()", ""), scope)
    timed = scope["snippet"]("cpu")
    timed()
    assert timed() == second_result


@pytest.mark.parametrize("stmt", ["x +", "", "return 1"])
def test_a_snippet_that_is_not_python_is_refused(stmt):
    with pytest.raises(UsageError, match="--stmt"):
        snippet_source("", stmt)


def test_a_catalog_that_could_not_be_listed_is_not_blamed_on_the_selector():
    catalog = Catalog(problems=[Problem("w.py", 2, "TypeError")])
    with pytest.raises(UsageError, match=r"^No case could be listed for cpu.\nw.py:2: TypeError$"):
        select(catalog, ["all"], "cpu")
