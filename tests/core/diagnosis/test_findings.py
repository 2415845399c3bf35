import pytest

from tests.support.samples import record
from torchtrend.diagnosis.cliffs import cliffs
from torchtrend.diagnosis.findings import hidden_sync, variant_findings
from torchtrend.formatting import finding
from torchtrend.model.cases import Case
from torchtrend.model.measurements import Sync

MIB = 2**20


def of_variants(seconds, outputs):
    cases = [Case("w", variant) for variant in seconds]
    records = {case.name: record(seconds[case.variant], case.name) for case in cases}
    return [
        (f.kind, f.case, f.message) for f in map(finding, variant_findings(cases, records, outputs))
    ]


def test_the_slow_variant_is_set_against_the_fastest():
    found = of_variants({"permuted": 2.9, "gather": 1.1, "flat": 1.0}, lambda a, b: "agree")
    message = "permuted takes 2.9 times as long as flat, with equal results."
    assert found == [("faster_variant", "w.permuted", message)]


def test_a_variant_that_computes_something_else_is_named_and_never_advised():
    def outputs(a, b):
        return "differ" if a != b and "w.wrong" in (a, b) else "agree"

    found = of_variants({"wrong": 0.1, "one": 1.0, "two": 1.0}, outputs)
    assert [finding[:2] for finding in found] == [("variants_disagree", "w.wrong")]


def test_unchecked_variants_get_no_advice():
    assert of_variants({"slow": 3.0, "fast": 1.0}, lambda a, b: "unchecked") == []


def of_sweep(seconds, work=lambda n: n, bytes_each=1):
    cases = [Case("w", params={"n": n}, work=work and work(n)) for n in seconds]
    records = {}
    for case, (n, time) in zip(cases, seconds.items(), strict=True):
        phases = {"forward": 0.01, "backward": time - 0.01}
        records[case.name] = record(time, case.name, phases=phases, input_bytes=n * bytes_each)
    return list(map(finding, cliffs(cases, records)))


def test_a_cliff_names_its_sizes_and_phase():
    (found,) = of_sweep({128: 110.0, 32: 0.5, 64: 1.0, 256: 220.0}, bytes_each=MIB)
    assert found.case == "w[n=128]"
    assert found.message == (
        "w[n=128] takes 110 times as long as w[n=64], for 2.0 times the work; "
        "the time goes to the backward phase."
    )


@pytest.mark.parametrize(
    ("seconds", "options"),
    [
        ({64: 1.0, 128: 2.2}, {}),
        ({64: 1.0, 256: 64.0}, {"work": lambda n: n**3}),
        ({64: 1.0, 256: 64.0}, {"work": None}),
        ({16: 1.0, 32: 14.0}, {"bytes_each": MIB}),
    ],
    ids=["linear", "declared cubic", "undeclared cubic", "past a cache"],
)
def test_growth_with_the_work_or_past_a_cache_is_no_cliff(seconds, options):
    assert of_sweep(seconds, **options) == []


def test_a_jump_that_no_cache_or_cube_explains_is_a_cliff():
    assert of_sweep({16: 1.0, 32: 14.0})
    assert of_sweep({16: 1.0, 32: 30.0}, work=None)


def test_a_new_sync_is_called_out_with_its_line():
    before = record(1.0, syncs=[]).measurement
    after = record(1.0, build="b", syncs=[Sync("m.py:3: x.item()", 20)]).measurement
    assert list(hidden_sync(before, None)) == []
    assert finding(next(hidden_sync(after, before))).message == (
        "The host waits for the device 20 times a call, 20 of them new since a: "
        "20 at m.py:3: x.item()"
    )
