"""Records and comparisons made to order."""

from torchtrend.model.changes import Change
from torchtrend.model.comparisons import CaseFailure, Comparison
from torchtrend.model.measurements import Failure, Measurement, Record, Sample, Survey, Timing
from torchtrend.model.results import ResultCheck
from torchtrend.stats.pairing import overall, overall_phases

WOBBLE = [1.0, 1.004, 0.997, 1.002, 0.995, 1.001]


def record(seconds, case="case", build="a", rounds=6, phases=None, **survey):
    """`seconds` is one time, around which the rounds wobble, or a list with one for each round."""
    if not isinstance(seconds, list):
        seconds = [seconds * WOBBLE[(n + ord(build[0])) % 6] for n in range(rounds)]
    timed = {name: Timing(value) for name, value in (phases or {}).items()}
    samples = [Sample(n, 1, [value] * 3, phases=timed) for n, value in enumerate(seconds)]
    found = Survey(**{"first_call_seconds": 0.001} | survey)
    return Record(
        Measurement(case, build, overall(samples), overall_phases(samples), found), samples
    )


def change(metric, verdict, before, after, low=None, high=None, threshold=0.05, **more):
    """`low` and `high` bound the ratio."""
    bounds = (None if ratio is None else before * (ratio - 1) for ratio in (low, high))
    return Change(metric, before, after, verdict, *bounds, threshold * before, 6, **more)


def results(outputs):
    return ResultCheck({"agree": "identical", "differ": "changed"}.get(outputs, outputs))


def comparison(*changes, outputs=None, **more):
    more = {"results": outputs and results(outputs)} | more
    names = {"case": "case", "workload": "case", "baseline": "a", "candidate": "b"}
    by_metric = {change.metric: change for change in changes}
    return Comparison(**{**names, "threshold": 0.05, "changes": by_metric, **more})


def timed(verdict, ratio, low=None, high=None, **more):
    return comparison(change("time", verdict, 1.0, ratio, low, high, **more))


def failed(verdict="error", works_in="a"):
    return comparison(failure=CaseFailure(Failure(verdict, "No."), ["b"], works_in))
