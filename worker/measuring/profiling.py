"""Paired profiles of the cases that got slower, and of those in which a gain may hide a loss."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from torchtrend.diagnosis.causes import has_lost_time
from torchtrend.diagnosis.op_changes import Pair
from torchtrend.diagnosis.profiles import (
    FEWEST_PAIRS,
    Profiles,
    agree_on_an_op,
    find_hidden_loss,
    is_on_device,
    needs_more_pairs,
)
from torchtrend.model.cases import Case
from torchtrend.stats.verdicts import ROUNDS_FOR_A_CHANGE
from torchtrend.worker.measuring.lanes import share_among_lanes
from torchtrend.worker.measuring.subject import Lane, NoProfile, ProfilePlan, Subject

PATIENT_CASES = 20  # more, at one time, share the patience of so many with unclear profiles


def profile_slowdowns(subject: Subject[Lane], lanes: Sequence[Lane], cases: Sequence[Case]) -> None:
    """Profile those of the cases that have had the rounds for a verdict and are slower."""
    plans = [plan for plan in _plans(subject, cases) if plan.seeks_cause]
    _profile(subject, lanes, [p for p in plans if p.comparison.rounds >= ROUNDS_FOR_A_CHANGE])


def profile_remaining(subject: Subject[Lane]) -> None:
    """Profile the slower cases that have no profiles yet, and then the longest of the others."""
    plans = sorted(_plans(subject, subject.results.cases), key=lambda plan: -plan.change.candidate)
    if not plans:
        return
    builds = list(dict.fromkeys(build for plan in plans for build in plan.comparison.pair))
    names = {plan.comparison.case for plan in plans}
    count = subject.count_lanes_for_causes(c for c in subject.results.cases if c.name in names)
    with subject.open_lanes(builds, count) as lanes:
        _profile(subject, lanes, [plan for plan in plans if plan.seeks_cause])
        others = [plan for plan in plans if not plan.seeks_cause]
        _profile(subject, lanes, others, subject.hidden_loss_seconds)


def _plans(subject: Subject[Lane], cases: Sequence[Case]) -> Iterator[ProfilePlan[Lane]]:
    results = subject.results
    for case in cases:
        for comparison in results.compare(case, results.working_pairs(case, results.pairs)):
            is_done = comparison.is_slower and comparison.key in results.profiles
            is_due = comparison.ratio is not None and not is_done
            if is_due and (plan := subject.plan_profiles(case, comparison)):
                yield plan


def _profile(
    subject: Subject[Lane],
    lanes: Sequence[Lane],
    plans: Sequence[ProfilePlan[Lane]],
    seconds: float = math.inf,
) -> None:
    """Carry out plans until `seconds` are up, and repeat some of them in fresh processes."""
    context, repeats = subject.context, list[ProfilePlan[Lane]]()
    deadline = context.budget_clock() + seconds
    share = min(1.0, PATIENT_CASES / max(1, len(plans)))
    plans = [replace(plan, patience_seconds=share * plan.patience_seconds) for plan in plans]

    def profile(lane: Lane, plan: ProfilePlan[Lane]) -> None:
        if context.budget_clock() < deadline:
            aim = "the cause" if plan.seeks_cause else "a hidden loss"
            context.progress(f"Looking for {aim} in {plan.comparison.case}")
            profiles = take_profiles(lane, plan)
            subject.results.add_profiles(plan.comparison, profiles)
            if profiles.pairs and _needs_repeat(plan, profiles.pairs):
                repeats.append(plan)

    def repeat(lane: Lane, plan: ProfilePlan[Lane]) -> None:
        first = subject.results.profiles[plan.comparison.key]
        subject.results.add_profiles(plan.comparison, first.with_repeat(take_profiles(lane, plan)))

    share_among_lanes(context, lanes, plans, profile)
    for lane in lanes if repeats else ():
        subject.restart(lane)
    share_among_lanes(context, lanes, repeats, repeat)


def take_profiles(lane: Lane, plan: ProfilePlan[Lane]) -> Profiles:
    """Take pairs of profiles until they show a clear cause, or the plan's limits are reached."""
    pairs: list[Pair] = []
    max_pairs, deadline = plan.max_pairs if plan.seeks_cause else FEWEST_PAIRS, math.inf
    try:
        with closing(plan.pairs(lane)) as source:
            for pair in source:
                pairs.append(pair)
                deadline = min(deadline, time.monotonic() + plan.patience_seconds)
                is_late = len(pairs) >= FEWEST_PAIRS and time.monotonic() > deadline
                if len(pairs) >= max_pairs or is_late or _is_clear(plan, pairs):
                    break
    except NoProfile as reason:  # a case that fails under the profiler keeps its verdict
        return Profiles(pairs, missing=None if pairs else reason.cause)
    return Profiles(pairs)


def without_warm_up(pairs: Iterator[Pair]) -> Iterator[Pair]:
    """Skip the first pair, in which the profiler loads and allocates, unless it is the only one."""
    if pair := next(pairs, next(pairs, None)):
        yield pair
        yield from pairs


def _is_clear(plan: ProfilePlan[Lane], pairs: Sequence[Pair]) -> bool:
    has_leader = agree_on_an_op(pairs, is_on_device(plan.comparison, pairs))
    return has_leader and not needs_more_pairs(plan.comparison, plan.change, pairs)


def _needs_repeat(plan: ProfilePlan[Lane], pairs: Sequence[Pair]) -> bool:
    """True if one pair of processes may have missed the cause, or shows a hidden loss."""
    if plan.seeks_cause:
        return plan.repeats_if_unclear and needs_more_pairs(plan.comparison, plan.change, pairs)
    hidden_loss = find_hidden_loss(plan.comparison, plan.change, pairs).cause
    return hidden_loss is not None and not has_lost_time(plan.comparison)
