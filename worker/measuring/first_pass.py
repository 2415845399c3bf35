"""The first pass: each case once, in one build at a time, and again where something is odd."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, count, permutations
from typing import Any

from pydantic import TypeAdapter

from torchtrend.diagnosis.findings import first_call_grew
from torchtrend.diagnosis.outputs import between_variants
from torchtrend.model.cases import Case
from torchtrend.model.digests import Digest
from torchtrend.model.measurements import Survey
from torchtrend.stats.comparisons import memory_grew
from torchtrend.worker.measuring import lanes, uneven
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.probes import Probes, setup_of
from torchtrend.worker.measuring.process import KILLED, OUT_OF_MEMORY, ProbeFailed

_figures, _digest = TypeAdapter(Survey).validate_python, TypeAdapter(Digest).validate_python


class _Crowded(Exception):
    """A case ran out of memory while another lane held some."""


def run(in_lanes: Sequence[Probes], results: JobResults) -> None:
    seconds = uneven.stretch_seconds(len(results.cases) * len(results.builds))
    numbers, too_large = count(1), []

    def visit(probes: Probes, case: Case, shared: bool = len(in_lanes) > 1) -> None:
        total = len(results.cases)
        probes.bench.progress(f"First calls, {min(next(numbers), total)} of {total}: {case.name}")
        for build in results.builds:
            try:
                reply = _ask(probes, results, case, build, seconds, shared=shared)
            except _Crowded:
                too_large.append(case)
                return
            if reply and "variants" in reply:
                for variant in results.expand(case, reply["variants"]):
                    visit(probes, variant, shared)
                return
            if reply:
                results.change(case, build).survey = _figures(reply["survey"])
                results.digests[case.name, build] = _digest(reply["digest"])

    lanes.share(in_lanes, results.cases, visit)
    for case in too_large:
        visit(in_lanes[0], case, shared=False)


def suspects(results: JobResults) -> list[Case]:
    """Cases of which one observation says something bad. One is not enough to report it."""
    found = []
    for variants in results.grouped(lambda case: case.setup).values():
        disagree = any(
            results.variant_outputs(build, one.name, other.name) == "differ"
            for build in results.builds
            for one, other in combinations(variants, 2)
        )
        found += [
            c for c in variants if results.check_outputs(c) or disagree or _costlier(results, c)
        ]
    return found


def look_again(bench: Bench, results: JobResults, cases: Sequence[Case]) -> None:
    """In fresh probes, with nothing compiled. Of a first call or a peak, the smaller is kept."""
    with lanes.open_lanes(bench, results.builds, cache="second-look") as (probes,):
        for case in cases:
            bench.progress(f"A second look at {case.name}")
            for build in results.working(case):
                reply = _ask(probes, results, case, build, None)
                if reply and "survey" in reply:
                    _merge(
                        results, case, build, _figures(reply["survey"]), _digest(reply["digest"])
                    )
            results.looked_twice.add(case.name)
            results.check_outputs(case)


def _ask(
    probes: Probes,
    results: JobResults,
    case: Case,
    build: str,
    stretch_seconds: float | None,
    *,
    shared: bool = False,
) -> Any:
    """With no `stretch_seconds`, it is the second look."""
    while True:
        probes.revive(build)
        try:
            again = stretch_seconds is None
            reply = probes.ask(build, case, "first_pass", case=setup_of(case), second_look=again)
            if stretch_seconds and "survey" in reply and not case.screen:
                cycle = uneven.cycle_calls(probes, case, build, stretch_seconds)
                results.cycles[case.name][build] = cycle
            return reply
        except ProbeFailed as failed:
            if shared and failed.failure.reason.startswith((KILLED, OUT_OF_MEMORY)):
                raise _Crowded from None
            if results.fail(case, build, failed.failure):
                return None
        finally:
            results.add_printed(case, build, probes.printed(build))
            probes.clear([build])


def _costlier(results: JobResults, case: Case) -> bool:
    surveys = [results.record(case, build).measurement.survey for build in results.builds]
    return any(memory_grew(a, b) or first_call_grew(a, b) for a, b in permutations(surveys, 2))


def _merge(results: JobResults, case: Case, build: str, again: Survey, digest: Digest) -> None:
    measurement, first = results.change(case, build), results.digests[case.name, build]
    assert measurement.survey is not None
    peaks = [one.peak_bytes for one in (measurement.survey, again) if one.peak_bytes is not None]
    measurement.survey = replace(
        measurement.survey,
        first_call_seconds=min(measurement.survey.first_call_seconds, again.first_call_seconds),
        peak_bytes=min(peaks, default=None),
    )
    repeats = between_variants(first, digest, results.options.device_type) == "agree"
    unstable = first.unstable or digest.unstable or not repeats
    results.digests[case.name, build] = replace(first, unstable=unstable)
