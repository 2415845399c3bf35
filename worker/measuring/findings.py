"""The findings that follow from a job's results."""

from collections.abc import Iterator
from functools import partial

from torchtrend import formatting
from torchtrend.diagnosis import findings, variant_results
from torchtrend.diagnosis.cliffs import cliffs
from torchtrend.model.findings import Finding, Insight
from torchtrend.model.results import Outputs
from torchtrend.worker.measuring.results import Results, group_cases


def collect_findings(results: Results) -> list[Finding]:
    derived = (insight for build in results.builds for insight in _in_build(results, build))
    return list(dict.fromkeys([*results.findings, *map(formatting.finding, derived)]))


def _in_build(results: Results, build: str) -> Iterator[Insight]:
    records = {case.name: results.record(case, build) for case in results.cases}
    compare_outputs = partial(_compare_outputs, results, build)
    workloads = [case for case in results.cases if not case.program]  # tests are no alternatives
    for variants in group_cases(workloads):
        yield from findings.variant_findings(variants, records, compare_outputs)
    for sweep in group_cases(results.cases, lambda case: case.workload):
        yield from cliffs(sweep, records)
    baseline = next((baseline for baseline, candidate in results.pairs if candidate == build), None)
    for case in results.cases:
        before = results.measurement(case, baseline) if baseline else None
        yield from findings.hidden_sync(results.measurement(case, build), before)
        yield from findings.recompiles(results.measurement(case, build))


def _compare_outputs(results: Results, build: str, *variants: str) -> Outputs:
    first, second = (results.digests.get((name, build)) for name in variants)
    if not first or not second:
        return "unchecked"
    return variant_results.compare(first, second, results.options.device_type)
