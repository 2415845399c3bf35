"""The failure policy, with no process behind it."""

import pytest

from torchtrend.errors import DISK_FULL, TorchtrendError
from torchtrend.model.cases import Case
from torchtrend.model.measurements import Failure, Survey
from torchtrend.model.options import Options
from torchtrend.model.programs import Program
from torchtrend.sandbox.disk import FULL_DISK
from torchtrend.sandbox.plan import Refusal
from torchtrend.worker.measuring.failures import MAX_FLAKY_FAILURES, FailurePolicy, Incident
from torchtrend.worker.measuring.results import Results

CASE, OTHER = Case("step"), Case("other")
BOOM, SKIP = Failure("error", "Boom"), Failure("unsupported", "No card")
KILLED = Failure("error", "Killed", kind="killed")
NO_MEMORY = Failure("error", "No memory", kind="out_of_memory")
CONNECT = Refusal("network", "connect to a server")
FLAKY = "It failed once under new, though not every time. "


class Job:
    """Its cases have passed their first runs, unless `passed` is False."""

    def __init__(self, cases=(CASE, OTHER), passed=True):
        self.results, self.notes, self.retried = Results(cases, ["old", "new"], Options()), [], []
        self.policy = FailurePolicy(self.results, self.notes)
        self.old, self.new = (self.results.measurement(CASE, build) for build in ("old", "new"))
        self.old.survey = self.new.survey = Survey(1.0) if passed else None

    def settle(self, on_retry=None):
        def retry(build, cases):
            self.retried.append((build, cases))
            if on_retry:
                self.policy.report(Incident(CASE, build, on_retry))

        return self.policy.settle(retry)

    def fail(self, failure, on_retry=None, **circumstances):
        self.policy.report(Incident(CASE, "new", failure, **circumstances))
        self.settle(on_retry)

    def run_together(self, failures, on_retry=None):
        self.policy.report_round(CASE, 2, [Incident(CASE, *item) for item in failures.items()])
        self.settle(on_retry)


def test_a_failure_counts_if_it_repeats_alone():
    job, again = Job(), Failure("error", "Boom again")
    job.fail(BOOM, on_retry=again)
    assert (job.new.failure, job.new.doubt, job.old.failure) == (again, None, None)
    assert job.retried == [("new", [CASE])]


def test_a_case_does_not_run_between_its_failure_and_its_retry():
    job = Job()
    job.policy.report(Incident(CASE, "new", BOOM))
    assert (job.results.working_builds(CASE), job.new.failure) == (["old"], None)
    assert job.settle() and job.results.working_builds(CASE) == ["old", "new"]
    assert not job.settle()


def test_a_case_that_passes_its_retry_is_in_doubt_and_never_fails_later():
    job = Job()
    job.fail(BOOM)
    job.fail(BOOM, on_retry=BOOM)
    assert (job.new.failure, job.new.doubt, len(job.retried)) == (None, f"{FLAKY}Boom", 1)


def test_a_flaky_case_that_keeps_failing_is_no_longer_run():
    job = Job()
    for _ in range(MAX_FLAKY_FAILURES):
        assert job.results.working_builds(CASE) == ["old", "new"]
        job.fail(BOOM)
    assert (job.results.working_builds(CASE), job.new.failure) == (["old"], None)


def test_only_a_skip_in_the_first_run_needs_no_retry():
    first, later = Job(passed=False), Job()
    first.fail(SKIP)
    later.fail(SKIP)
    assert (first.new.failure, first.retried) == (SKIP, [])
    assert (later.new.failure, later.new.doubt) == (None, f"{FLAKY}No card")


def test_only_the_first_sigkill_leaves_no_doubt():
    job = Job()
    job.fail(KILLED)
    assert (job.new.failure, job.new.doubt) == (None, None)
    job.fail(KILLED)
    assert (job.new.failure, job.new.doubt) == (None, f"{FLAKY}Killed")


@pytest.mark.parametrize(
    ("failure", "crowded", "is_in_doubt"),
    [(NO_MEMORY, True, False), (NO_MEMORY, False, True), (BOOM, True, True)],
)
def test_another_lane_excuses_only_a_lack_of_memory(failure, crowded, is_in_doubt):
    job = Job()
    job.fail(failure, crowded=crowded)
    assert (job.new.failure, job.new.doubt is not None) == (None, is_in_doubt)


def test_builds_that_never_pass_side_by_side_conflict_and_are_not_in_doubt():
    job = Job()
    job.run_together({"new": BOOM})
    assert job.new.doubt and not job.policy.conflicts
    job.run_together({"old": BOOM})
    assert (job.policy.conflicts, job.old.doubt, job.new.doubt) == ({"step"}, None, None)
    assert job.notes == ["Side by side the builds failed, so they ran one after the other. Boom"]
    job.fail(BOOM, on_retry=BOOM)
    assert job.new.failure == BOOM


def test_builds_that_have_passed_side_by_side_are_flaky_and_do_not_conflict():
    job = Job()
    for failures in ({"new": BOOM}, {}, {"new": BOOM}):
        job.run_together(failures)
    assert (job.policy.conflicts, job.new.doubt) == (set(), f"{FLAKY}Boom")


def test_a_failure_after_a_refusal_is_no_verdict_on_any_build():
    job = Job()
    job.fail(BOOM, on_retry=BOOM, refusals=[CONNECT])
    assert job.old.failure == job.new.failure and job.new.failure.kind == "sandbox"
    assert "Under new it tried to connect to a server" in job.new.failure.reason


def test_a_refusal_that_a_run_has_got_over_excuses_nothing():
    job = Job()
    job.policy.refusals.note_pass(CASE.name, [CONNECT])
    job.fail(BOOM, on_retry=BOOM, refusals=[CONNECT])
    assert (job.old.failure, job.new.failure) == (None, BOOM)


@pytest.mark.parametrize(
    ("cases", "refusal", "error"),
    [([CASE], CONNECT, "pass --network"), ([CASE, OTHER], FULL_DISK, DISK_FULL)],
)
def test_a_full_disk_or_a_refusal_of_the_only_case_ends_the_job(cases, refusal, error):
    job = Job(cases)
    with pytest.raises(TorchtrendError, match=error):
        job.fail(BOOM, on_retry=BOOM, refusals=[refusal])
    assert job.new.failure is None


@pytest.mark.parametrize(
    ("program", "failures", "is_retried"),
    [
        (Program(("train",)), (BOOM, BOOM), False),
        (Program(("train",)), (BOOM, NO_MEMORY), True),
        (Program(("train",)), (KILLED, KILLED), True),
        (None, (BOOM, BOOM), True),
    ],
)
def test_a_program_that_fails_alike_in_every_build_is_not_retried(program, failures, is_retried):
    case = Case("step", program=program)
    job = Job([case], passed=False)
    for build, failure in zip(("old", "new"), failures, strict=True):
        job.policy.report(Incident(case, build, failure))
    job.settle()
    assert bool(job.retried) == is_retried
    assert is_retried or job.old.failure == job.new.failure == BOOM
