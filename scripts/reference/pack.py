"""Writes the runs of TORCHTREND_HOME as the shipped bundle: small, and with nothing of the host."""

import lzma
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import cache
from pathlib import Path

from torchtrend import formatting
from torchtrend.bundles import exporting, packing
from torchtrend.bundles.contents import Bundle, Job, Run
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import Measurement
from torchtrend.model.metrics import METRICS
from torchtrend.settings import load_settings
from torchtrend.store.database import open_database

FILE = Path(__file__).parents[2] / "core/bundles/reference.bundle"
DIGITS = 4  # no figure is more exact, and further digits would not compress
# What stands before a package, the standard library, or our own staged code in a path.
HOST_FOLDERS = re.compile(r"/[^\s\"':]*/(?=(site-packages|python3\.\d+|torchtrend)/)")

Kept = dict[str, set[str]]  # the metrics of each case


def slim(bundle: Bundle) -> Bundle:
    day, kept = max(run.finished_at for run in bundle.runs).date(), _metrics_to_keep(bundle)
    slimmed = replace(bundle, runs=[_slim_run(run, day, kept) for run in bundle.runs])
    exact = _differing_values(bundle)
    return packing.with_values(slimmed, lambda one: one if one in exact else _slim_value(one))


def _comparisons(bundle: Bundle) -> Iterator[Comparison]:
    for job in (job for run in bundle.runs for job in run.jobs):
        yield from job.comparisons + job.unlisted_comparisons


def _differing_values(bundle: Bundle) -> set[object]:
    """Return the values by which results differ, which rounding could make equal."""
    checks = [row.results for row in _comparisons(bundle) if row.outputs == "differ"]
    return {value for check in checks for value in (check.baseline, check.candidate)}


def _metrics_to_keep(bundle: Bundle) -> Kept:
    """Of a single op, keep the time, and each metric that may have changed in some release."""
    jobs = [job for run in bundle.runs for job in run.jobs]
    kept = {c.name: {"time"} if c.is_one_op else set(METRICS) for job in jobs for c in job.cases}
    for comparison in _comparisons(bundle):
        seen = (change for change in comparison.changes.values() if not change.screened)
        kept[comparison.case] |= {change.metric for change in seen if change.verdict != "same"}
    return kept


def _slim_run(run: Run, day: date, kept: Kept) -> Run:
    ends = run.builds[0].name, run.builds[-1].name
    jobs = [_slim_job(job, ends, kept) for job in run.jobs]
    testbed = run.testbed and replace(run.testbed, shipped=day)
    return replace(run, jobs=jobs, testbed=testbed, pruned=True, pool=None)


def _slim_job(job: Job, ends: tuple[str, str], kept: Kept) -> Job:
    """Of the pairs that a report leaves out, keep the run's ends, which shorten a trend's chain."""

    def measurement(side: Measurement) -> Measurement:
        trials = {m: values for m, values in side.trials.items() if m in kept[side.case]}
        return replace(side, trials=trials, results={}, printed="", calls=None, lent_spread=None)

    def comparison(row: Comparison) -> Comparison:
        return replace(row, changes={m: c for m, c in row.changes.items() if m in kept[row.case]})

    return replace(
        job,
        worker=None,
        log="",
        samples=[],
        environments=[replace(part, lock=_pins(part.lock)) for part in job.environments],
        measurements=list(map(measurement, job.measurements)),
        comparisons=list(map(comparison, job.comparisons)),
        unlisted_comparisons=[comparison(c) for c in job.unlisted_comparisons if c.pair == ends],
    )


def _pins(lock: str | None) -> str | None:
    return lock and "".join(f"{pin}\n" for pin in re.findall(r"(?m)^[\w.-]+==\S+", lock))


def _slim_value(value: object) -> object:
    if isinstance(value, float):
        return float(f"{value:.{DIGITS}g}")
    return _without_host_folders(value) if isinstance(value, str) else value


@cache
def _without_host_folders(text: str) -> str:
    return HOST_FOLDERS.sub("", text)


def main() -> None:
    settings = load_settings()
    bundle = slim(exporting.gather(open_database(settings), settings, []))
    if len({run.testbed for run in bundle.runs if run.testbed}) != 1:
        raise SystemExit("The runs were measured on several testbeds. Start in an empty folder.")
    packed = packing.pack(bundle, 9 | lzma.PRESET_EXTREME)
    lines = lzma.decompress(packed)
    for folder in (Path.home(), settings.home, settings.envs, Path(tempfile.gettempdir())):
        if found := re.search(rb"[^\w/.-]%s/.{,200}" % re.escape(bytes(folder)), lines):
            raise SystemExit(f"The bundle would name a folder here: {found[0]!r}")
    FILE.write_bytes(packed)
    print(
        f"{FILE.name}: {formatting.size(len(packed))}, and {formatting.size(len(lines))} unpacked"
    )


if __name__ == "__main__":
    main()
