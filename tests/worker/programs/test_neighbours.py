import pytest

from torchtrend.worker.subjects.programs import neighbours


@pytest.fixture
def host(monkeypatch):
    """A host of two cores with a clock of its own, on which a neighbour runs until `busy_until`."""

    class Host:
        now = busy_until = 0.0

        def sleep(self, seconds):
            self.now += seconds

    host = Host()
    monkeypatch.setattr(neighbours, "monotonic", lambda: host.now)
    monkeypatch.setattr(neighbours, "sleep", host.sleep)
    monkeypatch.setattr(neighbours, "_running_tasks", lambda: 1 + (host.now < host.busy_until))
    monkeypatch.setattr(neighbours.os, "cpu_count", lambda: 2)
    return host


@pytest.mark.parametrize(("threads", "seconds"), [(2, 3), (1, 0)])
def test_a_turn_waits_for_a_burst_only_if_it_needs_that_core(host, threads, seconds):
    waiter = neighbours.Neighbours()
    for _ in range(10):
        started, host.busy_until = host.now, host.now + 3
        waiter.begin_round(threads)
        waiter.wait()
        assert host.now - started == pytest.approx(seconds, abs=0.01)


@pytest.mark.parametrize(("budget", "seconds"), [(None, 10), (20, 1.6)])
def test_a_steady_neighbour_costs_little_however_many_the_rounds(host, budget, seconds):
    waiter, host.busy_until = neighbours.Neighbours(budget), float("inf")
    for _ in range(40):
        waiter.begin_round(2)
        for _ in range(100):
            waiter.wait()
    assert host.now == pytest.approx(seconds, abs=0.1)


def test_this_thread_counts_as_running():
    assert neighbours._running_tasks() >= 1
