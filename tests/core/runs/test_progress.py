from datetime import timedelta

import pytest

from torchtrend.runs import progress
from torchtrend.runs.progress import seconds_left
from torchtrend.store.columns import now
from torchtrend.store.tables import JobRow

NOW = now()


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    monkeypatch.setattr(progress, "now", lambda: NOW)


def running(spent, left):
    start, end = NOW - timedelta(seconds=spent), NOW + timedelta(seconds=left)
    return JobRow(state="running", started_at=start, expected_at=end)


def test_waiting_jobs_are_shared_by_the_workers_that_the_run_has():
    jobs = [running(40, 60), running(80, 20), *[JobRow(state="queued")] * 4]
    assert seconds_left(jobs) == 60 + 2 * 100


def test_there_is_no_estimate_before_a_worker_has_one_and_never_a_negative_one():
    assert seconds_left([JobRow(state="running", started_at=NOW)]) is None
    assert seconds_left([running(100, -50)]) == 0
