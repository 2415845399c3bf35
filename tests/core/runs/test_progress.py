from datetime import timedelta

import pytest

from torchtrend.runs.progress import seconds_left
from torchtrend.store.columns import now
from torchtrend.store.tables import JobRow


def running(spent, left):
    start, end = now() - timedelta(seconds=spent), now() + timedelta(seconds=left)
    return JobRow(state="running", started_at=start, expected_at=end)


def test_waiting_jobs_are_shared_by_the_workers_that_the_run_has():
    jobs = [running(40, 60), running(80, 20), *[JobRow(state="queued")] * 4]
    assert seconds_left(jobs) == pytest.approx(60 + 2 * 100, abs=2)


def test_there_is_no_estimate_before_a_worker_has_one_and_never_a_negative_one():
    assert seconds_left([JobRow(state="running", started_at=now())]) is None
    assert seconds_left([running(100, -50)]) == 0
