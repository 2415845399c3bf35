"""A history as real ones are, made in a moment: a worker that makes up its samples.

Runs have differing builds and cases. Some are repeated, cancelled or local, code is edited between
them, cases fail or leak, and the machine is busier in some runs than in others.
"""

import math
import random
from dataclasses import replace
from itertools import product

from sqlalchemy import select

from torchtrend.model.builds import Build, BuildFacts
from torchtrend.model.cases import Case
from torchtrend.model.causes import Diagnosis, OpCause, OpChange
from torchtrend.model.measurements import Failure, Measurement, Record, Sample, Survey
from torchtrend.model.metrics import Trial
from torchtrend.model.options import Options
from torchtrend.model.programs import Program, ProgramRun
from torchtrend.model.testbeds import Testbed
from torchtrend.runs import finish
from torchtrend.server.tasks import background
from torchtrend.stats.comparisons import compare
from torchtrend.stats.pairing import overall
from torchtrend.store import jobs, results, runs
from torchtrend.store.tables import EnvironmentRow, RunRow

VERSIONS = ["2.5.1", "2.6.0", "2.7.1", "2.8.0", "2.10.0"]
TESTBED = Testbed("Made up", 1)
STEPS = 2000
BUILT_IN = [
    Case(name, revision="1", op=op, family="pointwise", source="torchtrend.workloads.ops")
    for name, op in [("small_exp", "exp"), ("large_exp", "exp"), ("sinh", "sinh")]
]
OWN = Case("augment", revision="1", source="/acme/bench.py")
TRAIN = Case(
    "train",
    revision="1",
    description="python train.py",
    suites=("programs",),
    project="/acme",
    program=Program(("python", "train.py")),
)


class World:
    """What each revision of a case truly takes in each version, and the worker that measures it."""

    def __init__(self, lab, seed=0, noises=(0.004, 0.004, 0.02, 0.15)):
        self.lab, self.random, self.truths = lab, random.Random(seed), {}
        self.cases, self.noises = [*BUILT_IN, OWN, TRAIN], noises
        self.blames = {OWN.name: "aten::exp"}  # the op that a case's slowdowns are blamed on
        self.weather = iter(())  # how slow the machine is in the next measurements; later by chance

    def truth(self, case):
        """Return, by version, the seconds (None where it fails) and the bytes that it leaks."""
        if (key := (case.name, case.revision, case.project)) not in self.truths:
            seconds, leak, self.truths[key] = 0.01, 0, {}
            for version in VERSIONS:
                seconds *= self.random.choice([1, 1, 1, 1.06, 1.3, 3, 0.5])
                leak = self.random.choice([leak, leak, leak, 0, 2**20])
                fails = self.random.random() < 0.08
                self.truths[key][version] = None if fails else seconds, leak
        return self.truths[key]

    def truth_in(self, case, build):
        return self.truth(case)[build.version]

    def set(self, case, *seconds, leaks=()):
        """Fix the truth of a case in the first versions."""
        values = [(time, 2**20 * (n in leaks)) for n, time in enumerate(seconds)]
        self.truths[case.name, case.revision, case.project] = dict(
            zip(VERSIONS, values, strict=False)
        )

    def step(self):
        """Perhaps edit a case, and then make one run at random."""
        rng = self.random
        if rng.random() < 0.25:
            at = rng.randrange(len(self.cases))
            self.cases[at] = replace(self.cases[at], revision=f"{rng.random():.6f}")
        versions = sorted(rng.sample(VERSIONS, rng.choice([2, 2, 3, 4])), key=VERSIONS.index)
        return self.run(
            versions[::-1] if rng.random() < 0.15 else versions,
            rng.sample(self.cases, rng.randint(1, len(self.cases))),
            local=rng.random() < 0.2,
            rounds=rng.choice([1, 3]) if rng.random() < 0.2 else None,
            baseline=rng.choice(versions) if rng.random() < 0.2 else None,
        )

    def queue(self, versions, cases, local=False, **options):
        builds = [Build(version, version) for version in versions]
        run = RunRow(local=local, builds=builds, options=Options(**options))
        run.selectors, run.unreviewed = [case.name for case in cases], not local
        with self.lab.service.database.write() as session:
            runs.add(session, run, [cases])
        return run.id

    def run(self, versions, cases, rounds=None, **more):
        """Make a run with all its checks. With `rounds`, it is cancelled after so many."""
        self.measure(id := self.queue(versions, cases, **more), rounds)
        self.settle()
        return id

    def settle(self):
        while True:
            background.review_due(self.lab.service)
            with self.lab.service.database.read() as session:
                queued = session.scalars(select(RunRow.id).where(RunRow.state == "queued")).all()
            if not queued:
                return
            for id in queued:
                self.measure(id)

    def measure(self, run_id, rounds=None):
        with self.lab.service.database.write() as session:
            run = runs.get(session, run_id, lock=True)
            run.testbed, its_jobs = TESTBED, jobs.of_run(session, run_id)
            for job, build in product(its_jobs, run.builds):
                job.state = "finished"
                is_usable = build.version in VERSIONS
                facts = BuildFacts(build.version, None, "3.11", "") if is_usable else None
                error = None if is_usable else "It cannot be installed."
                row = EnvironmentRow(job_id=job.id, build=build.name, facts=facts, error=error)
                results.save_environment(session, row)
            for job_id, case in results.cases(session, run_id):
                self._measure_case(session, run, job_id, case, rounds or 8)
            session.flush()
            finish.end(session, run, "cancelled") if rounds else finish.finish_if_done(session, run)

    def _measure_case(self, session, run, job_id, case, rounds):
        weather = next(self.weather, self.random.uniform(1, 2))
        noise = self.random.choice(self.noises)
        usable = [build for build in run.builds if build.version in VERSIONS]
        if not usable:
            return
        records = {b.name: self._record(case, b, rounds, weather, noise) for b in usable}
        results.save_measurements(session, job_id, [one.measurement for one in records.values()])
        samples = [(one.measurement, s) for one in records.values() for s in one.samples]
        results.save_samples(session, job_id, samples)
        reported = run.options.pairs(list(records))
        for pair in dict.fromkeys([*reported, *run.options.decision_pairs(list(records))]):
            threshold = run.options.threshold_of(case.name)
            comparison = compare(case, *map(records.get, pair), threshold, run.options.strict_same)
            if (
                (op := self.blames.get(case.name))
                and (lead := comparison.leading)
                and lead.is_worse
            ):
                ops = [OpChange(op, lead.baseline, lead.candidate, share=1.0)]
                summed = [ops[0].repeated(STEPS if lead.metric == "step" else 1)]
                comparison = replace(
                    comparison, causes={lead.metric: OpCause(ops)}, diagnosis=Diagnosis(summed)
                )
            results.save_comparisons(
                session, job_id, [comparison], for_decision=pair not in reported
            )

    def _record(self, case, build, rounds, weather, noise):
        (seconds, leak), side = self.truth_in(case, build), Measurement(case.name, build.name)
        if seconds is None:
            side.failure = Failure("error", "No kernel.")
            return Record(side)
        times = [seconds * weather * math.exp(self.random.gauss(0, noise)) for _ in range(rounds)]
        side.survey = Survey(0.001)
        side.trials["memory_growth"] = [Trial(leak * weather, 10)] * min(rounds, 4)
        if case.program:  # whose start-up takes most of its time
            side.program = ProgramRun(case.description, "optimizer", STEPS)
            side.trials["step"] = [Trial(time, 0) for time in times]
            times = [100 * weather + STEPS * time for time in times]
        samples = [Sample(n, 1, [time] * 3) for n, time in enumerate(times)]
        side.timing = overall(samples)
        return Record(side, samples)
