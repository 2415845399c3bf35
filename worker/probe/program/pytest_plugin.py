"""A pytest plugin that runs the tests which the worker orders, and times each body or benchmark."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from time import perf_counter
from typing import Any, Callable, Iterator

import pytest

from torchtrend.worker.probe.program import cards, channel


class _Turn:
    """One run of a test that the worker has ordered, and the reply to it."""

    def __init__(self, order: dict[str, Any]) -> None:
        self.order = order
        self.reply: dict[str, Any] = {}

    @contextmanager
    def timing(self, calls: int) -> Iterator[None]:
        stop_recording, numbers = None, cards.in_use()
        if self.order.get("profile") or self.order.get("calls_of"):
            from torchtrend.worker.probe import recording  # only now, since it imports torch

            stop_recording = recording.start(channel.read_plan()["device"], self.order)
        cards.wait(numbers)
        start = perf_counter()
        try:
            yield
            cards.wait(numbers)
            self.reply.update(seconds=(perf_counter() - start) / calls, calls=calls)
        finally:
            self.reply["ops"] = stop_recording and stop_recording(calls)

    def benchmark(self, call: Callable[[], Any]) -> Any:
        for _ in range(self.order["lead_in"]):
            call()
        with self.timing(self.order["calls"]):
            for _ in range(self.order["calls"]):
                result = call()
        return result


_turn = _Turn({})
_collection_failures: dict[str, dict[str, str]] = {}  # by file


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
    """Have pytest-benchmark's fixture use our timer in place of its own."""
    if fixtures := sys.modules.get("pytest_benchmark.fixture"):
        fixtures.BenchmarkFixture.__call__ = _benchmark
        fixtures.BenchmarkFixture.pedantic = _pedantic


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        _collection_failures[report.nodeid] = _describe_failure(report)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: Any) -> bool:
    """Replace pytest's loop over the tests with one over the worker's orders."""
    global _turn
    items = {item.nodeid: item for item in session.items}
    order = channel.gate(
        tests=list(items),
        benchmarks=[test for test, item in items.items() if _uses_benchmark(item)],
        uncollected=_collection_failures,
        **channel.torch_facts(),
    )
    while True:
        replies = []
        for index, turn in enumerate(order["turns"]):
            channel.shared()[channel.TURN_INDEX] = float(index)
            _turn, item = _Turn(turn), items.get(turn["test"])
            session._setupstate.teardown_exact(item)
            if item is None:
                return True
            _run(item)
            replies.append(_turn.reply)
            if "failure" in _turn.reply or "seconds" not in _turn.reply:
                break
        order = channel.gate(replies=replies, **channel.torch_facts())


def _run(item: Any) -> None:
    for _ in range(1 if _uses_benchmark(item) else 1 + _turn.order["lead_in"]):
        # With its parent as the next item, wider fixtures stay for the next turn.
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
    item._report_sections.clear()


@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: Any) -> Iterator[None]:
    if _uses_benchmark(item):
        yield
    else:
        with _turn.timing(1):
            yield


def pytest_runtest_logreport(report: Any) -> None:
    if not report.passed:
        _turn.reply.setdefault("failure", _describe_failure(report))


def _uses_benchmark(item: Any) -> bool:
    return "pytest_benchmark.fixture" in sys.modules and "benchmark" in item.fixturenames


def _describe_failure(report: Any) -> dict[str, str]:
    text = report.longreprtext[-8192:]
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "Expected to fail."
        return {"verdict": "unsupported", "reason": reason, "traceback": ""}
    crash = getattr(report.longrepr, "reprcrash", None)
    reason = crash.message.partition("\n")[0] if crash else text.rpartition("\n")[2].lstrip("E ")
    return {"verdict": "error", "reason": reason[:500], "traceback": text}


def _benchmark(fixture: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = _turn.benchmark(lambda: function(*args, **kwargs))
    _mark_used(fixture)
    return result


def _mark_used(fixture: Any) -> None:
    """Give the fixture its `stats`, which a test may read. An unused fixture also warns."""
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
    for _repeat in range(2 if _turn.order["lead_in"] else 1):
        call_args, call_kwargs = (setup and setup()) or (args, kwargs or {})
        with _turn.timing(1):
            result = target(*call_args, **call_kwargs)
        if callable(teardown):
            teardown(*call_args, **call_kwargs)
    _mark_used(fixture)
    return result
