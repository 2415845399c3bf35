"""Records made to order."""

from torchtrend.model.measurements import Measurement, Record, Sample, Survey, Timing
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
