"""A new kind of subject needs only the abstract methods."""

from contextlib import nullcontext

import pytest

from tests.support.product import write_workloads
from torchtrend.catalog import list_catalog
from torchtrend.model.measurements import Failure, Sample, Survey
from torchtrend.model.options import Options
from torchtrend.store.database import open_database
from torchtrend.worker import job
from torchtrend.worker.local import LocalWorker
from torchtrend.worker.measuring.failures import Incident
from torchtrend.worker.measuring.subject import Subject

SECONDS = {"level": [1, 1], "slower": [1, 2], "broken": [1, None]}
WORKLOADS = "".join(f"@workload()\ndef {name}(device): return int\n" for name in SECONDS)


class Table(Subject):
    """It reads each case's time from a table."""

    def open_lanes(self, builds, count=1, *, first=False):
        return nullcontext([None] * count)

    def run_first(self, lanes, budget):
        for case in self.results.cases:
            for build in self.results.builds:
                self.results.edit(case, build).survey = Survey(1.0)

    def take_turns(self, lane, cases, round, seconds):
        for case in cases:
            for build in self.results.working_builds(case):
                if call_seconds := self._run(case, build):
                    self.results.add_sample(case, build, Sample(round, 1, [call_seconds]))

    def retry(self, lane, build, cases):
        for case in cases:
            self._run(case, build)

    def _run(self, case, build):
        seconds = SECONDS[case.name][self.results.builds.index(build)]
        if seconds is None:
            self.failures.report(Incident(case, build, Failure("error", "It broke.")))
        return seconds


def test_four_methods_give_verdicts(tmp_path, scripted_index, scripted_envs, monkeypatch):
    monkeypatch.setattr(job, "subject_class", lambda case: Table)
    settings = scripted_index.settings(tmp_path, envs=scripted_envs)
    catalog = list_catalog([write_workloads(tmp_path / "w.py", WORKLOADS)], built_in=False)
    worker = LocalWorker(settings, open_database(settings), Options(), len)
    report = worker.compare(catalog, ["2.8.0", "2.9.0"], ["all"])
    assert {row.case: (row.harms, row.ratio) for row in report.comparisons} == {
        "level": ([], pytest.approx(1)),
        "slower": (["slower"], pytest.approx(2)),
        "broken": (["broken"], None),
    }
