"""Profiles of the cases that got slower, and of those in which a gain may hide a loss."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pydantic import TypeAdapter

from torchtrend.catalog.snippet import NAME as SNIPPET
from torchtrend.diagnosis import causes
from torchtrend.diagnosis.causes import Profiles
from torchtrend.diagnosis.op_changes import Pair
from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Profile
from torchtrend.worker.measuring import lanes
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.loaded_case import LoadedCase, builds_that_fit
from torchtrend.worker.measuring.probes import Probes

# Reading an event costs far more than a small op does, so a profile is short and has few calls.
PROFILE_SECONDS, MAX_CALLS = 0.002, 20
MAX_CYCLE_CALLS = 500
MAX_PAIRS = 15
PATIENCE_SECONDS = 2.0  # after this, a case makes do with the fewest pairs
# A loss is looked for in the longest cases, for so long in all. A shorter call has few ops.
HIDDEN_SECONDS, SHORTEST_CALL_SECONDS = 10.0, 1e-4

_profile = TypeAdapter(Profile).validate_python


def explain(in_lanes: Sequence[Probes], results: JobResults) -> None:
    """A case that fails under the profiler keeps its verdict."""

    def explain_one(probes: Probes, slower: tuple[Case, Comparison]) -> None:
        probes.bench.progress(f"Looking for the cause in {slower[0].name}")
        case, found = slower
        profiles = _profiles(probes, results, case, found)
        # These two processes may not show it. A built-in case names its op already.
        if (
            profiles.pairs
            and not _is_of_one_op(case)
            and causes.needs_more_pairs(found, profiles.pairs)
        ):
            probes.retire(found.pair)
            profiles = profiles.with_repeat(_profiles(probes, results, case, found))
        results.add_profiles(found, profiles)

    lanes.share(in_lanes, results.unexplained(), explain_one)


def look_for_hidden_losses(bench: Bench, results: JobResults) -> None:
    """A built-in case that names its op has no other in which to gain."""
    found = [
        (case, one)
        for case in results.cases
        if not _is_of_one_op(case)
        for one in results.compared(case, results.pairs)
        if one.ratio and not one.is_slower and (one.candidate_seconds or 0) >= SHORTEST_CALL_SECONDS
        if not (survey := results.record(case, one.candidate).measurement.survey)
        or not survey.graphs
    ]
    if not found:
        return
    builds = list(dict.fromkeys(build for _, one in found for build in one.pair))
    with lanes.open_lanes(bench, builds) as (probes,):
        deadline = bench.now() + HIDDEN_SECONDS
        for case, one in sorted(found, key=lambda both: -(both[1].candidate_seconds or 0)):
            if bench.now() < deadline:
                bench.progress(f"Looking for a hidden loss in {case.name}")
                take = partial(_profiles, probes, results, case, one)
                first = take()
                if causes.may_hide_a_loss(one, first.pairs):
                    probes.retire(builds)
                    first = first.with_repeat(take())
                results.add_profiles(one, first)


def _profiles(probes: Probes, results: JobResults, case: Case, comparison: Comparison) -> Profiles:
    if builds_that_fit(probes, results, [case]) < 2:
        return Profiles(missing="No cause is known: there was no memory to profile two builds.")
    builds, on_device = [comparison.baseline, comparison.candidate], causes.is_on_device(comparison)
    calls = min(MAX_CALLS, math.ceil(PROFILE_SECONDS / (comparison.candidate_seconds or 1)))
    if (cycle := max(results.cycles[case.name].values(), default=1)) > MAX_CYCLE_CALLS:
        return Profiles(missing="No cause is known: its slow calls are too rare to profile.")
    calls = math.ceil(calls / cycle) * cycle
    most_pairs = MAX_PAIRS if comparison.verdict == "slower" else causes.FEWEST_PAIRS
    if (limit := results.call_limit(case)) < (2 * calls + 1) * MAX_PAIRS:  # it leaks or drifts
        calls, most_pairs = 1, min(most_pairs, max(causes.FEWEST_PAIRS, int(limit / 2)))
    loaded = LoadedCase(probes, results, [case])
    pairs: list[Pair] = []
    with loaded.held_by(builds):

        def profile_both() -> dict[str, object]:
            in_turn = random.sample(builds, 2)
            return {build: loaded.ask(case, build, "profile", calls=calls) for build in in_turn}

        replies = profile_both()  # not kept: the profiler's first use loads and allocates
        patience = time.monotonic() + PATIENCE_SECONDS
        while all(replies.values()) and len(pairs) < most_pairs:
            impatient = len(pairs) >= causes.FEWEST_PAIRS and time.monotonic() > patience
            clear = causes.settled(pairs, on_device) and not causes.needs_more_pairs(
                comparison, pairs
            )
            if impatient or clear:
                break
            if all((replies := profile_both()).values()):
                pairs.append((_read(case, replies[builds[0]]), _read(case, replies[builds[1]])))
    if pairs:
        return Profiles(pairs)
    for (_, build), failure in loaded.failures.items():
        return Profiles(missing=f"No cause is known: profiling {build} failed. {failure.reason}")
    return Profiles.too_old([build for build in builds if not replies[build]])


def _is_of_one_op(case: Case) -> bool:
    return bool(case.op) and case.built_in


def _read(case: Case, reply: object) -> Profile:
    profile = _profile(reply)
    if case.workload != SNIPPET:
        return profile
    # Its lines are those of a file that we wrote.
    return replace(profile, ops=[replace(op, source=None) for op in profile.ops])
