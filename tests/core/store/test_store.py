"""Every test here runs on SQLite and on Postgres."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC

import pytest

from tests.support.samples import record
from torchtrend.errors import NotFoundError, Stopped, TorchtrendError, UsageError
from torchtrend.model.builds import Build
from torchtrend.model.cases import Case
from torchtrend.model.options import Options
from torchtrend.model.testbeds import Testbed
from torchtrend.runs import finish, reports
from torchtrend.settings import Settings
from torchtrend.stats.comparisons import compare
from torchtrend.store import jobs, results, runs
from torchtrend.store.database import open_database
from torchtrend.store.tables import RunRow

CASE = Case("naïve", params={"text": "'; DROP TABLE runs; --"})


def add_run(database, split=([CASE],), **options):
    builds = [Build(name, "2.8.0") for name in "abc"]
    run = RunRow(local=False, builds=builds, selectors=["x"], options=Options(**options))
    with database.write() as session:
        runs.add(session, run, split)
    return run.id


def claim(database, job_id=1):
    with database.write() as session:
        job, run = jobs.with_run(session, job_id)
        if job.state == "queued":
            return jobs.claim(session, job, run, "worker", Testbed("cpu", 1))
    return None


def save(database, held, seconds):
    records = [record(time, CASE.name, build) for build, time in seconds.items()]
    with database.write() as session:
        jobs.hold(session, held)
        samples = [(one.measurement, sample) for one in records for sample in one.samples]
        results.save_samples(session, held.job_id, samples)
        results.save_measurements(session, held.job_id, [one.measurement for one in records])
        results.save_comparisons(session, held.job_id, [compare(CASE, *records[:2], 0.05)])
    return records


def test_raw_samples_come_back_exactly_and_saving_twice_stores_them_once(database):
    run_id = add_run(database)
    held = claim(database)
    save(database, held, {"a": 1.0, "b": 1.0})
    saved = save(database, held, {"a": 1 / 3, "b": 2e-7})
    with database.read() as session:
        assert list(results.records(session, run_id).values()) == saved
        assert [one.time.verdict for one in results.comparisons(session, run_id)] == ["better"]
    assert held.cases == [CASE]


def test_of_many_workers_one_gets_the_job(database):
    add_run(database)
    with ThreadPoolExecutor(8) as pool:
        assert sum(map(bool, pool.map(lambda _: claim(database), range(8)))) == 1


def test_a_worker_that_lost_its_job_writes_nothing_and_what_it_had_saved_stays(database):
    run_id = add_run(database)
    first = claim(database)
    save(database, first, {"a": 1.0, "b": 2.0})
    with database.write() as session:
        jobs.release(session, first, "queued")
    assert claim(database).attempt == 2
    with pytest.raises(Stopped):
        save(database, first, {"a": 1.0, "b": 1.0})
    assert [one.time.verdict for one in reports.report(database, run_id).comparisons] == ["worse"]


def test_a_cancelled_run_keeps_its_results_and_stops_its_worker(database):
    run_id = add_run(database)
    held = claim(database)
    save(database, held, {"a": 1.0, "b": 2.0})
    finish.cancel(database, run_id)
    with pytest.raises(Stopped), database.write() as session:
        jobs.hold(session, held)
    report = reports.report(database, run_id)
    assert (report.state, report.summaries[0].ratio) == ("cancelled", pytest.approx(2))
    assert report.finished_at.tzinfo == UTC


def test_two_jobs_that_end_at_once_end_the_run(database):
    run_id = add_run(database, [[CASE], [Case("other")]])
    held = [claim(database, 1), claim(database, 2)]
    save(database, held[0], {"a": 1.0, "b": 2.0})

    def end(one):
        with database.write() as session:
            error = None if one.job_id == 1 else "with a \0 in it"
            finish.finish_if_done(session, jobs.release(session, one, "finished", error))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(end, held))
    report = reports.report(database, run_id)
    assert (report.state, report.notes) == ("finished", ["with a \ufffd in it"])
    assert (report.summaries[0].cases, report.summaries[0].left_out) == (1, 1)


def test_any_two_builds_of_a_run_can_be_compared(database):
    run_id = add_run(database)
    save(database, claim(database), {"a": 1.0, "b": 2.0, "c": 6.0})
    (found,) = reports.report_of(database, run_id, "c", "a").comparisons
    assert (found.time.verdict, found.ratio) == ("better", pytest.approx(1 / 6))


def test_jobs_share_the_budget_by_their_cases(database):
    add_run(database, [[CASE], [Case("x"), Case("y")]], budget_seconds=30)
    assert [claim(database, job_id).budget_seconds for job_id in (1, 2)] == [10, 20]


@pytest.mark.parametrize("run_id", [0, 7, 10**30])
def test_a_run_that_does_not_exist_is_not_found(database, run_id):
    with pytest.raises(NotFoundError):
        reports.report(database, run_id)


def test_the_short_scheme_works_as_typed(postgres_url):
    url = postgres_url.replace("postgresql://", "postgres://")
    assert add_run(open_database(Settings(database_url=url))) == 1


def test_a_database_that_cannot_be_opened_is_reported_without_its_password(postgres):
    url = postgres.replace("test@", "test:hunter2@") + "/absent?password=hunter2"
    with pytest.raises(TorchtrendError, match="does not exist") as refused:
        open_database(Settings(database_url=url))
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("url", ["mysql://x/y", "nonsense", "sqlite://"])
def test_another_kind_of_database_is_refused(url):
    with pytest.raises(UsageError, match="must look like"):
        open_database(Settings(database_url=url))
