"""The untimed pass: each case once, in one build at a time, and again where something is odd."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations, permutations
from typing import Any

from pydantic import TypeAdapter

from torchtrend.analysis.comparisons import memory_grew
from torchtrend.analysis.findings import first_call_grew
from torchtrend.analysis.outputs import between_variants
from torchtrend.cases import Case
from torchtrend.digests import Digest
from torchtrend.measurements import Survey
from torchtrend.worker.measuring.ledger import Ledger
from torchtrend.worker.measuring.probes import Bench, Probes, setup_of
from torchtrend.worker.measuring.process import ProbeFailed

_survey, _digest = TypeAdapter(Survey).validate_python, TypeAdapter(Digest).validate_python


def survey(probes: Probes, ledger: Ledger, out_of_time: Callable[[], bool]) -> None:
    waiting = list(ledger.cases)
    while waiting and not out_of_time():
        case = waiting.pop(0)
        done = len(ledger.cases) - len(waiting)
        probes.bench.progress(f"First calls, {done} of {len(ledger.cases)}: {case.name}")
        for build in ledger.builds:
            reply = _ask(probes, ledger, case, build, second_look=False)
            if reply and "variants" in reply:
                waiting[:0] = ledger.expand(case, reply["variants"])
                break
            if reply:
                ledger.change(case, build).survey = _survey(reply["survey"])
                ledger.digests[case.name, build] = _digest(reply["digest"])


def suspects(ledger: Ledger) -> list[Case]:
    """Cases of which one observation says something bad. One is not enough to report it."""
    found = []
    for variants in ledger.grouped(lambda case: case.setup).values():
        disagree = any(
            ledger.variant_outputs(build, one.name, other.name) == "differ"
            for build in ledger.builds
            for one, other in combinations(variants, 2)
        )
        found += [
            c for c in variants if ledger.check_outputs(c) or disagree or _costlier(ledger, c)
        ]
    return found


def look_again(bench: Bench, ledger: Ledger, cases: Sequence[Case]) -> None:
    """In fresh probes, with nothing compiled. Of a first call or a peak, the smaller is kept."""
    with bench.probes(ledger.builds, cache="second-look") as probes:
        for case in cases:
            bench.progress(f"A second look at {case.name}")
            for build in ledger.working(case):
                reply = _ask(probes, ledger, case, build, second_look=True)
                if reply and "survey" in reply:
                    _merge(ledger, case, build, _survey(reply["survey"]), _digest(reply["digest"]))
            ledger.looked_twice.add(case.name)
            ledger.check_outputs(case)


def _ask(probes: Probes, ledger: Ledger, case: Case, build: str, second_look: bool) -> Any:
    while True:
        probes.revive(build)
        try:
            return probes.ask(build, case, "survey", case=setup_of(case), second_look=second_look)
        except ProbeFailed as failed:
            if ledger.fail(case, build, failed.failure):
                return None
        finally:
            ledger.add_printed(case, build, probes.printed(build))
            probes.clear([build])


def _costlier(ledger: Ledger, case: Case) -> bool:
    surveys = [ledger.record(case, build).measurement.survey for build in ledger.builds]
    return any(memory_grew(a, b) or first_call_grew(a, b) for a, b in permutations(surveys, 2))


def _merge(ledger: Ledger, case: Case, build: str, again: Survey, digest: Digest) -> None:
    measurement, first = ledger.change(case, build), ledger.digests[case.name, build]
    assert measurement.survey is not None
    peaks = [one.peak_bytes for one in (measurement.survey, again) if one.peak_bytes is not None]
    measurement.survey = replace(
        measurement.survey,
        first_call_seconds=min(measurement.survey.first_call_seconds, again.first_call_seconds),
        peak_bytes=min(peaks, default=None),
    )
    repeats = between_variants(first, digest, ledger.options.device_type) == "agree"
    unstable = first.unstable or digest.unstable or not repeats
    ledger.digests[case.name, build] = replace(first, unstable=unstable)
