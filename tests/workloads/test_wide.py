import random
import subprocess
import sys
from collections import defaultdict
from itertools import combinations, product

import pytest

from torchtrend.catalog import list_catalog, reproducers, select
from torchtrend.model.options import Options
from torchtrend.runs.plan import split_into_jobs
from torchtrend.workloads.ops._grid import DTYPES, LAYOUTS, function
from torchtrend.workloads.ops._rows import ROWS
from torchtrend.workloads.ops._unsupported import UNSUPPORTED

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def cases():
    return select(list_catalog(), ["ops-wide"], "cpu")


@pytest.mark.slow
def test_every_pair_of_dtype_shape_and_layout_meets_for_each_row(cases):
    rows = defaultdict(list)
    for case in cases:
        rows[case.workload.removeprefix("wide_")].append({"layout": "contiguous"} | case.params)
    assert rows.keys() == ROWS.keys(), "run scripts/find_unsupported.py"
    for name, grid in rows.items():
        for axes in combinations(("layout", "dtype", "shape"), 2):
            every = product(*({params[axis] for params in grid} for axis in axes))
            met = {tuple(params[axis] for axis in axes) for params in grid}
            assert {"/".join(pair) for pair in set(every) - met} <= set(UNSUPPORTED[name].split())
    assert {params["dtype"] for params in rows["amax"]} == set(DTYPES) - {"complex64"}
    assert {case.params.get("layout") for case in cases} == {None, *LAYOUTS}


@pytest.mark.slow
def test_a_seeded_sample_of_the_cases_runs(cases):
    for case in random.Random(0).sample(cases, 300):
        function(ROWS[case.workload.removeprefix("wide_")].program)("cpu", **case.params)()


@pytest.mark.slow
def test_only_the_suite_is_screened_and_no_other_selector_takes_it_in(cases):
    catalog = list_catalog()
    assert {case.screen for case in cases} == {1.5} and len(split_into_jobs(cases)) <= 2
    assert {case.screen for case in select(catalog, ["wide_sum"], "cpu")} == {None}
    assert not any("ops-wide" in case.suites for case in select(catalog, ["all", "*sum*"], "cpu"))
    assert cases[0].setup in catalog.setups("cpu", cases[:1])


@pytest.mark.slow
def test_a_reproducer_runs_alone(tmp_path):
    name = "wide_add[dtype=int16,shape=3x8192]"
    (program,) = reproducers(select(list_catalog(), [name], "cpu"), Options()).values()
    done = subprocess.run([sys.executable, "-I", "-c", program], capture_output=True, text=True)
    assert "ms a call" in done.stdout and "FILES" not in program, done.stderr


@pytest.mark.slow
def test_no_case_has_a_singular_matrix_or_integer_weights(cases):
    odd = [case.params for case in cases if case.family in ("linalg", "optimizer")]
    assert odd and not any("int" in one["dtype"] or one["dtype"] == "bool" for one in odd)
    assert "broadcast" not in {c.params.get("layout") for c in cases if c.family == "linalg"}
