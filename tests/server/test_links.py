"""Which comparison stands for two builds when runs disagree, or are added out of their order."""

import threading
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
from sqlalchemy import delete, select, update

from tests.support.pages import Shown
from tests.support.ragged import BUILT_IN, OWN, TRAIN, VERSIONS, World
from torchtrend.history import case_names
from torchtrend.model.findings import Finding
from torchtrend.runs import finish
from torchtrend.server.tasks import background
from torchtrend.store import jobs
from torchtrend.store.tables import LinkRow, PlacingRow, ReadingRow, RunRow, SeriesRow

(A, B, C, D, _), (SMALL, _, SINH) = VERSIONS, BUILT_IN
OTHER_TRAIN = replace(TRAIN, project="/other", revision="2")


@pytest.fixture
def world(lab):
    return World(lab, noises=[0.002])


def pair(lab):
    return lab.client.get("/comparisons", params={"baseline": A, "candidate": B}).json()


def drop_links(lab):
    """Leave the history as the migration to schema 0010 does."""
    with lab.service.database.write() as session:
        session.execute(delete(LinkRow))
        session.execute(update(RunRow).values(charted=False, decision=None))
        for row in session.scalars(select(SeriesRow)).all():
            if row.case.program:
                session.execute(delete(ReadingRow).filter_by(series_id=row.id))
                session.delete(row)


@pytest.mark.parametrize("case", [SINH, TRAIN])
def test_a_run_with_a_larger_threshold_neither_clears_a_pair_nor_fixes_it(lab, world, case):
    world.set(case, 0.01, 0.013, 0.013)
    world.run([A, B], [case])
    world.run([A, B], [case], threshold=0.5)
    world.run([A, C], [case], threshold=0.5)
    (regression,) = lab.items("/regressions")
    assert (regression["state"], regression["disputed"]) == ("open", None)
    assert pair(lab)["decision"]["answer"] == "not_safe"


@pytest.mark.parametrize("later", [(None, None), (None, 3)])
def test_a_run_that_fails_in_the_older_build_erases_no_figure(lab, world, later):
    for seconds in (1, 3), later:
        world.set(SINH, *seconds)
        world.run([A, B], [SINH])
    assert pair(lab)["decision"]["answer"] == "not_safe"
    assert lab.items("/trends", case="sinh")[0]["points"][1]["ratio"] == pytest.approx(3, rel=0.02)


def test_a_run_that_repeats_a_slowdown_without_its_cause_leaves_the_cause(lab, world):
    world.set(OWN, 1, 3)
    world.run([A, B], [OWN], local=True)
    world.blames.clear()
    world.run([A, B], [OWN], local=True)
    assert pair(lab)["runs"] == [1] and "aten::exp" in pair(lab)["comparisons"][0]["cause"]


def test_regressions_are_filtered_and_sorted_by_the_ratio_that_they_show(lab, world):
    world.set(SINH, 1, 1.3)
    world.set(SMALL, 1, 1.6)
    world.run([A, B], [SINH, SMALL])
    world.set(SINH, 1, 3)
    world.run([A, B], [SINH], local=True)
    assert [one["case"] for one in lab.items("/regressions")] == ["sinh", "small_exp"]
    assert [one["case"] for one in lab.items("/regressions", min_ratio=2)] == ["sinh"]


def test_a_regression_is_read_when_its_link_lacks_a_metric_of_its_check(lab, world, monkeypatch):
    edited, record = replace(TRAIN, revision="2"), world._record

    def without_steps(*arguments):
        (made := record(*arguments)).measurement.trials.pop("step")
        return made

    world.blames["train"] = "aten::mm"
    for case in (TRAIN, edited):
        world.set(case, 0.01, 0.03, leaks=[1])
    world.run([A, B], [TRAIN])
    monkeypatch.setattr(world, "_record", without_steps)
    later = world.run([A, B], [edited], local=True)
    sources = {one["kind"]: one["measured_in"] for one in lab.items("/regressions")}
    assert sources["memory_growth"] == later != sources["step"]


def test_an_unconfirmed_slowdown_is_mailed_as_unsettled_and_never_reads_as_a_gain(lab, world):
    world.set(SINH, 1, 2)
    world.measure(run_id := world.queue([A, B], [SINH]))
    background.review_due(lab.service)
    finish.cancel(lab.service.database, run_id + 1)
    world.settle()
    assert "Not settled by 1 check" in lab.items("/mails")[0]["text"]
    world.set(SINH, 1, 0.5)
    world.run([A, B], [SINH], local=True)
    assert [round(one["ratio"]) for one in lab.items("/regressions/unconfirmed")] == [2]


def test_a_pair_that_is_read_while_links_are_made_anew_is_whole_afterwards(lab, world):
    world.set(TRAIN, 0.01, 0.01)
    world.set(OTHER_TRAIN, 0.01, 0.03)
    for case in (TRAIN, OTHER_TRAIN):
        world.run([A, B], [case], local=True)
    drop_links(lab)
    pair(lab)
    background.chart_due(lab.service)
    assert [one["case"] for one in pair(lab)["comparisons"]] == ["other: train", "train"]


def test_a_case_whose_run_is_yet_to_be_added_has_a_page(lab, world):
    world.run([A, B], [SINH], local=True)
    world.run([C, D], [SMALL], local=True)
    drop_links(lab)
    with lab.service.database.write() as session:
        session.execute(delete(PlacingRow))
    finish.chart(lab.service.database, 1)
    assert "is still being added" in Shown(lab, "/trend", case=SMALL.name).text


def test_an_older_run_that_is_added_later_brings_no_findings_of_old_code(lab, world):
    world.set(OWN, 1, 1)
    for case in (OWN, replace(OWN, revision="2")):
        drop_links(lab)
        run_id = world.queue([A, B], [case], local=True)
        with lab.service.database.write() as session:
            (job,) = jobs.of_run(session, run_id)
            job.findings = [Finding("cliff", case.name, B, f"In revision {case.revision}.")]
        world.measure(run_id)
    background.chart_due(lab.service)
    assert [one["message"] for one in lab.items("/findings")] == ["In revision 2."]


@pytest.mark.parametrize("database_settings", ["postgres"], indirect=True)
def test_programs_of_two_projects_that_end_at_once_get_two_names(database, monkeypatch):
    world = World(SimpleNamespace(service=SimpleNamespace(database=database)))
    world.measure(world.queue([A, B], [SINH], local=True))
    both_named, in_history = threading.Barrier(2), case_names.in_history

    def name_and_wait(*arguments, **options):
        names = in_history(*arguments, **options)
        with suppress(threading.BrokenBarrierError):
            both_named.wait(0.5)
        return names

    monkeypatch.setattr(case_names, "in_history", name_and_wait)
    run_ids = [world.queue([A, B], [case], local=True) for case in (TRAIN, OTHER_TRAIN)]
    threads = [threading.Thread(target=world.measure, args=[id]) for id in run_ids]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    with database.read() as session:
        assert len(set(session.scalars(select(SeriesRow.name)))) == 3
