"""Making a run's comparisons the links of their cases, where they supersede those there are."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations, pairwise
from typing import Any

from sqlalchemy import update
from sqlalchemy.orm import Session

from torchtrend.errors import NotFoundError
from torchtrend.history.in_run import comparisons_in_run
from torchtrend.history.placing import Placed, PlacedCase
from torchtrend.model.comparisons import Comparison
from torchtrend.model.deltas import mark_of_change, marks_of, other_harms
from torchtrend.model.links import Link
from torchtrend.store import links, regressions, results, rows, runs, series
from torchtrend.store.tables import LinkRow, RunRow
from torchtrend.tracking.linking import Inbound, bears_out, delta_baseline, supersedes

OWN_FAMILY = "your own cases"  # for those that name none
MAX_COMPARISONS = 5000  # take a few seconds to work out, as a run ends

Ends = tuple[int, int]  # the ids of an older build and a newer one


def save_links(session: Session, run: RunRow, testbed_id: int, placed: Placed) -> None:
    """Store the links of the part of a run that stands on one testbed, which must be locked."""
    names = [case.in_history.name for case in placed.cases.values()]
    standing = {
        (link.comparison.case, link.baseline_id, link.candidate_id): link
        for link in links.find(session, testbed_id, names, placed.build_names)
    }
    # A check only backs its run up, unless it has been mailed already, as when links are made anew.
    backs_up = None if regressions.cite(session, run.id) else run.confirms_id
    new, newer_runs = [], runs.newer_ids(session, run)
    for ends, stored, is_mirrored in _comparisons(session, run, placed, {k[1:] for k in standing}):
        case, comparison = placed.cases[stored.case], stored.mirrored() if is_mirrored else stored
        link = standing.get((case.in_history.name, *ends))
        if link and link.run == backs_up and bears_out(comparison, link.comparison):
            continue
        if link is None or _replaces(link, link.run in newer_runs, case.case.revision, comparison):
            place = {
                "testbed_id": testbed_id,
                "run_id": run.id,
                "baseline": stored.baseline,
                "candidate": stored.candidate,
                "mirrored": is_mirrored,
            }
            new.append(place | link_columns(case, ends, comparison))
    _save_with_deltas(session, testbed_id, new)


def _comparisons(
    session: Session, run: RunRow, placed: Placed, linked: set[Ends]
) -> Iterator[tuple[Ends, Comparison, bool]]:
    """Yield stored comparisons with their builds, and whether the newer one is their baseline.

    Builds that the run did not compare itself are compared from their samples first.
    """
    names, stored = placed.build_names, results.stored_pairs(session, run.id)
    job_ids = cache(lambda: {case.name: id for id, case in results.cases(session, run.id)})
    for ends in sorted(linked | _worth_linking(placed, stored)):
        pair = names[ends[0]], names[ends[1]]
        is_mirrored = pair not in stored and pair[::-1] in stored
        comparisons = []
        with suppress(NotFoundError):  # its samples are gone
            comparisons = comparisons_in_run(session, run, *(pair[::-1] if is_mirrored else pair))
        if pair not in stored and not is_mirrored:
            _store(session, job_ids(), comparisons)
        for comparison in comparisons:
            if comparison.case in placed.cases and (comparison.time or comparison.failure):
                yield ends, comparison, is_mirrored


def _worth_linking(placed: Placed, stored: set[tuple[str, str]]) -> set[Ends]:
    """Return every pair of builds, or in a large run those that trends and the heat map need."""
    ids = [build.id for build in sorted(placed.builds.values(), key=lambda build: build.order)]
    ids = list(dict.fromkeys(ids))
    every_pair = set(combinations(ids, 2))
    if len(every_pair) * len(placed.cases) <= MAX_COMPARISONS:
        return every_pair
    compared = {frozenset(placed.builds[name].id for name in pair) for pair in stored}
    needed = {*pairwise(ids), *((ids[0], id) for id in ids[1:])}
    return needed | {ends for ends in every_pair if frozenset(ends) in compared}


def _store(session: Session, job_ids: Mapping[str, int], comparisons: Sequence[Comparison]) -> None:
    by_job = defaultdict(list)
    for comparison in comparisons:
        by_job[job_ids[comparison.case]].append(comparison)
    for job_id, of_job in by_job.items():
        results.save_comparisons(session, job_id, of_job, for_decision=True)


def _replaces(link: Link, is_newer: bool, revision: str, comparison: Comparison) -> bool:
    """True if a run's comparison stands in place of a link, whose own run may be newer."""
    if link.revision != revision:
        return not is_newer
    if is_newer:
        return not supersedes(link.comparison, comparison)
    return supersedes(comparison, link.comparison)


def link_columns(placed: PlacedCase, ends: Ends, comparison: Comparison) -> dict[str, Any]:
    """Return what a link copies from its case and its comparison."""
    case, leading, failure = placed.in_history, comparison.leading, comparison.failure
    speed = None if failure else leading
    is_blamed = comparison.regressed and comparison.blamed_op
    return {
        "case": case.name,
        "baseline_id": ends[0],
        "candidate_id": ends[1],
        "series_id": placed.series_id,
        "job_id": placed.job_id,
        "family": case.family or ("" if case.built_in else OWN_FAMILY),
        "op": case.subject,
        "own": not case.built_in,
        "marks": " ".join(marks_of(comparison)),
        "speed_mark": speed and mark_of_change(speed),
        "ratio": speed and speed.ratio,
        "low": speed and speed.ratio_low,
        "high": speed and speed.ratio_high,
        "worse_in": " ".join(change.metric for change in other_harms(comparison)),
        "mended": bool(failure and failure.works_in == comparison.candidate),
        "blamed_op": is_blamed.removeprefix("aten::") if is_blamed else None,
    }


def _save_with_deltas(session: Session, testbed_id: int, new: Sequence[Mapping[str, Any]]) -> None:
    """Store links, and mark the one into each case's build that is now its delta."""
    keys, builds = {(row["case"], row["candidate_id"]) for row in new}, series.builds(session)
    stored = links.inbound(session, testbed_id, {k[0] for k in keys}, {k[1] for k in keys})
    inbound = {key: {id: link for id, (link, _) in stored[key].items()} for key in keys}
    for row in new:
        link = Inbound(*(row[name] for name in Inbound._fields))
        inbound[row["case"], row["candidate_id"]][link.baseline_id] = link
    nearest = {key: delta_baseline(builds[key[1]], inbound[key].values(), builds) for key in keys}
    flipped = [
        {"testbed_id": testbed_id, "case": name, "candidate_id": build_id, "baseline_id": id}
        | {"is_delta": not was_delta}
        for name, build_id in keys
        for id, (_, was_delta) in stored[name, build_id].items()
        if was_delta != (id == nearest[name, build_id])
    ]
    if flipped:
        session.execute(update(LinkRow), flipped)
    marked = [
        {**row, "is_delta": row["baseline_id"] == nearest[row["case"], row["candidate_id"]]}
        for row in new
    ]
    rows.upsert(session, LinkRow, marked)
