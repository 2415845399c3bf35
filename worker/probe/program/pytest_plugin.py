"""Runs one test at a time, as the worker orders, and times its body or what it benchmarks."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from time import perf_counter
from typing import Any, Callable, Iterator

import pytest

from torchtrend.worker.probe.program import channel

KEPT_CHARACTERS = 8192


class _Turn:
    """What one order has asked for, and what came of it."""

    def __init__(self, order: dict[str, Any]) -> None:
        self.order = order
        self.reply: dict[str, Any] = {}

    @contextmanager
    def timing(self, calls: int) -> Iterator[None]:
        end_profile = None
        if self.order.get("profile") or self.order.get("calls_of"):
            from torchtrend.worker.probe import recording

            end_profile = recording.start(channel.plan()["device"], self.order)
        channel.drain()
        start = perf_counter()
        try:
            yield
            channel.drain()
            self.reply.update(seconds=(perf_counter() - start) / calls, calls=calls)
        finally:
            self.reply["ops"] = end_profile and end_profile(calls)

    def benchmark(self, call: Callable[[], Any]) -> Any:
        for _ in range(self.order["lead_in"]):
            call()
        with self.timing(self.order["calls"]):
            for _ in range(self.order["calls"]):
                result = call()
        return result


_turn = _Turn({})
_uncollected: dict[str, dict[str, str]] = {}  # by file


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: Any) -> Iterator[None]:
    early_config.known_args_namespace.no_cov = True  # a tracer would be most of what is timed
    yield


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: Any) -> Iterator[None]:
    vars(config.option).update(numprocesses=0, dist="no", no_cov=True, benchmark_disable=True)
    config.option.maxfail = 0
    yield


def pytest_collection_finish() -> None:
    if fixtures := sys.modules.get("pytest_benchmark.fixture"):
        fixtures.BenchmarkFixture.__call__ = _benchmark
        fixtures.BenchmarkFixture.pedantic = _pedantic


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        _uncollected[report.nodeid] = _failure(report)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: Any) -> bool:
    global _turn
    items = {item.nodeid: item for item in session.items}
    _turn.reply = {"tests": list(items), "uncollected": _uncollected}
    while True:
        _turn = _Turn(channel.gate(**_turn.reply))
        item = items.get(_turn.order["test"])
        session._setupstate.teardown_exact(item)
        if item is None:
            return True
        for _ in range(1 if _uses_fixture(item) else 1 + _turn.order["lead_in"]):
            # With its parent as the next item, wider fixtures stay for the next turn.
            item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        item._report_sections.clear()


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: Any) -> Iterator[None]:
    if _uses_fixture(item):
        yield
    else:
        with _turn.timing(1):
            yield


def pytest_runtest_logreport(report: Any) -> None:
    if not report.passed:
        _turn.reply.setdefault("failure", _failure(report))


def _uses_fixture(item: Any) -> bool:
    return "pytest_benchmark.fixture" in sys.modules and "benchmark" in item.fixturenames


def _failure(report: Any) -> dict[str, str]:
    text = report.longreprtext[-KEPT_CHARACTERS:]
    if report.skipped:
        why = report.longrepr[2] if isinstance(report.longrepr, tuple) else "Expected to fail."
        return {"verdict": "unsupported", "reason": why, "traceback": ""}
    crash = getattr(report.longrepr, "reprcrash", None)
    reason = crash.message.partition("\n")[0] if crash else text.rpartition("\n")[2].lstrip("E ")
    return {"verdict": "error", "reason": reason[:500], "traceback": text}


def _benchmark(fixture: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = _turn.benchmark(lambda: function(*args, **kwargs))
    _mark_used(fixture)
    return result


def _mark_used(fixture: Any) -> None:
    """Or it warns that it was not, and a test that reads its `stats` finds none."""
    fixture._mode = "benchmark(...)"
    fixture._make_stats(1).update(_turn.reply["seconds"])


def _pedantic(
    fixture: Any,
    target: Callable[..., Any],
    args: Any = (),
    kwargs: Any = None,
    setup: Any = None,
    teardown: Any = None,
    *_: Any,
    **__: Any,
) -> Any:
    if setup is None and not callable(teardown):
        return _benchmark(fixture, target, *args, **kwargs or {})
    for _again in range(1 + bool(_turn.order["lead_in"])):
        its_args, its_kwargs = (setup and setup()) or (args, kwargs or {})
        with _turn.timing(1):
            result = target(*its_args, **its_kwargs)
        if callable(teardown):
            teardown(*its_args, **its_kwargs)
    _mark_used(fixture)
    return result
