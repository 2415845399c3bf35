"""What a failure of measured code means, for every kind of subject.

- A failure counts against a build only if it repeats when the case is retried alone.
- A program that fails alike in every build, before anything has passed, has repeated it already.
- A case that passes the retry is flaky. It gets a doubt, and no later failure of it counts.
- The first SIGKILL leaves no doubt, because it may have come from outside. Nor does running out of
  memory while another lane held some.
- If builds fail twice side by side and never pass so, they conflict, and run one after the other.
  So they do at once if one runs out of memory beside another, and not alone.
- A failure that the sandbox may have caused is no verdict on any build. A full disk ends the job.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from torchtrend import formatting
from torchtrend.diagnosis.last_words import EXCEPTION_LINE
from torchtrend.errors import DiskFullError, TorchtrendError, is_disk_full
from torchtrend.model.cases import Case
from torchtrend.model.measurements import Failure
from torchtrend.sandbox.disk import FULL_DISK, is_full
from torchtrend.sandbox.plan import Refusal
from torchtrend.secrets import Secrets
from torchtrend.worker.measuring.refusals import Refusals, describe_refusals
from torchtrend.worker.measuring.results import Key, Results

MAX_FLAKY_FAILURES = 4  # then it is no longer run, since each may take a whole timeout
OUTPUT_TAIL_CHARACTERS = 2000
OF_CROWDING = ("out_of_memory", "wrong_device")  # a program may leave a card that it finds full
# A traceback down to its exception. Each line may start with a rank's name, or be indented.
_TRACEBACK = re.compile(
    r"^(.*)Traceback \(most recent call last\):\n(?:\1  .*\n)+\1\S.*\n?", re.MULTILINE
)
# A full card, in the words of torch's allocator, the CUDA runtime, cuBLAS, cuDNN and NCCL.
_CARD_IS_FULL = re.compile(
    r"CUDA out of memory|CUDA (driver )?error: out of memory|_STATUS_\w*ALLOC(ATION)?_FAILED"
    r"|Cuda failure \d* ?'out of memory'"
)


def checked_failure(failure: Failure, secrets: Secrets) -> Failure:
    """Return the failure with its secrets masked. Raise if a full disk may have caused it."""
    texts = failure.reason, failure.traceback
    # A compiler, or a write through mmap, dies of a full disk without saying so.
    disk_full = is_disk_full("\n".join(texts)) or is_full(tempfile.gettempdir())
    if failure.verdict == "error" and disk_full:
        raise DiskFullError
    # A secret that colour codes had split is whole only once they are gone.
    plain = (formatting.printable(secrets.mask_output(text)) for text in texts)
    reason, traceback = map(secrets.mask_output, plain)
    headline, _, details = reason.partition("\n")
    if details.strip() and details.strip() in traceback:
        reason = headline
    # Once one rank has run out of memory, the last error may be another's that has lost it.
    errors = [reason, *EXCEPTION_LINE.findall(traceback), *traceback.splitlines()[-1:]]
    is_card_full = failure.kind == "code" and any(map(_CARD_IS_FULL.search, errors))
    kind = "out_of_memory" if is_card_full else failure.kind
    return replace(failure, reason=reason, traceback=_without_repeats(traceback), kind=kind)


def _without_repeats(output: str) -> str:
    """Return the output with only the last of equal tracebacks, such as those of several ranks."""

    def lines_of(match: re.Match[str]) -> tuple[str, ...]:
        return tuple(line.removeprefix(match[1]) for line in match[0].splitlines())

    last = {lines_of(match): match.start() for match in _TRACEBACK.finditer(output)}
    return _TRACEBACK.sub(lambda m: m[0] if last[lines_of(m)] == m.start() else "", output)


@dataclass(frozen=True)
class Incident:
    case: Case
    build: str
    failure: Failure
    refusals: Collection[Refusal] = ()  # by the sandbox, before the failure
    crowded: bool = False  # another lane held memory
    side_by_side: bool = False  # other builds ran the case at the same time

    @property
    def key(self) -> Key:
        return self.case.name, self.build


class FailurePolicy:
    def __init__(self, results: Results, notes: list[str]) -> None:
        self._results, self._notes = results, notes
        self.refusals = Refusals()
        self.conflicts: set[str] = set()  # cases whose builds must run one after the other
        self._pending: dict[Key, Incident] = {}
        self._repeats: dict[Key, Incident | None] = {}  # has a key for each retry under way
        self._flaky_failures = Counter[Key]()
        self._killed: set[Key] = set()
        self._passed_together: dict[str, list[bool]] = {}  # by case, for each round side by side
        self._doubts_before: dict[Key, str | None] = {}  # restored if a conflict is the cause

    def report(self, incident: Incident) -> None:
        """Suspend the case in that build until `settle` has judged the failure."""
        if incident.key in self._repeats:
            self._repeats[incident.key] = incident
        else:
            self._pending.setdefault(incident.key, incident)
            self._results.suspended.add(incident.key)

    def report_round(self, case: Case, build_count: int, incidents: Collection[Incident]) -> None:
        """Report how it went when so many builds took turns at the case, even if none failed."""
        if build_count > 1:
            self._passed_together.setdefault(case.name, []).append(not incidents)
        for incident in incidents:
            self.report(replace(incident, side_by_side=build_count > 1))

    def settle(self, retry: Callable[[str, list[Case]], None]) -> bool:
        """Retry and judge the reported failures. Return True if there were any.

        Call it while no lane is running. `retry` runs cases in one build, and reports what fails.
        """
        had_failures = bool(self._pending)
        while self._pending:
            self._results.suspended -= self._pending.keys()
            incidents = [i for i in self._pending.values() if i.case in self._results.cases]
            if self._fail_alike(incidents):
                self._pending = {}
                for incident in incidents:
                    self._judge(incident, repeat=incident)
                break
            retried = [i for i in incidents if not self._is_skip(i) and not self._is_flaky(i)]
            self._pending, self._repeats = {}, dict.fromkeys(i.key for i in retried)
            for build in dict.fromkeys(incident.build for incident in retried):
                retry(build, [incident.case for incident in retried if incident.build == build])
            repeats, self._repeats = self._repeats, {}
            for incident in incidents:
                self._judge(incident, repeats.get(incident.key))
        return had_failures

    def _judge(self, incident: Incident, repeat: Incident | None) -> None:
        if self._blame_sandbox(incident) or (repeat and self._blame_sandbox(repeat)):
            return
        measurement = self._results.edit(incident.case, incident.build)
        rounds = self._passed_together.get(incident.case.name, [])
        is_of_crowding = incident.failure.kind in OF_CROWDING
        if repeat or self._is_skip(incident):
            measurement.failure = measurement.failure or (repeat or incident).failure
        elif incident.side_by_side and (is_of_crowding or (len(rounds) > 1 and not any(rounds))):
            self._note_conflict(incident)
        elif incident.failure.kind == "killed" and incident.key not in self._killed:
            self._killed.add(incident.key)
        elif not (incident.crowded and incident.failure.kind in ("killed", "out_of_memory")):
            self._note_flaky(incident)

    def _fail_alike(self, incidents: Collection[Incident]) -> bool:
        """True if a program, or each of its tests, failed its first run in all builds as one."""
        cases, builds = self._results.cases, self._results.builds
        return (
            len(builds) > 1
            and len(incidents) == len(cases) * len(builds)
            and len({incident.failure.reason for incident in incidents}) == 1
            and all(i.case.program and i.failure.kind != "killed" for i in incidents)
            and not any(self._results.measurement(i.case, i.build).survey for i in incidents)
        )

    def _is_skip(self, incident: Incident) -> bool:
        """True if the build declined the case from its first run on, which needs no retry."""
        has_passed = self._results.measurement(incident.case, incident.build).survey is not None
        return incident.failure.verdict == "unsupported" and not has_passed

    def _is_flaky(self, incident: Incident) -> bool:
        return self._flaky_failures[incident.key] > 0

    def _note_flaky(self, incident: Incident) -> None:
        case, build, failure = incident.case, incident.build, incident.failure
        measurement = self._results.edit(case, build)
        if incident.side_by_side and not self._is_flaky(incident):
            self._doubts_before[incident.key] = measurement.doubt
        doubt = f"It failed once under {build}, though not every time. {failure.reason}"
        measurement.doubt = measurement.doubt or doubt
        self._results.add_printed(case, build, failure.traceback[-OUTPUT_TAIL_CHARACTERS:])
        self._flaky_failures[incident.key] += 1
        if self._flaky_failures[incident.key] >= MAX_FLAKY_FAILURES:
            self._results.suspended.add(incident.key)

    def _note_conflict(self, incident: Incident) -> None:
        if not self.conflicts:
            note = "Side by side the builds failed, so they ran one after the other."
            self._notes.append(f"{note} {incident.failure.reason}")
        self.conflicts.add(incident.case.name)
        for build in self._results.builds:
            if (key := (incident.case.name, build)) in self._doubts_before:
                self._results.edit(incident.case, build).doubt = self._doubts_before.pop(key)
                del self._flaky_failures[key]

    def _blame_sandbox(self, incident: Incident) -> bool:
        """Leave the case without a verdict, and return True, if a refusal may be the cause."""
        case, failure = incident.case, incident.failure
        if incident.side_by_side:  # one build may be refused the other's server
            return False
        if not (refusals := self.refusals.to_blame(case.name, failure, incident.refusals)):
            return False
        reason = describe_refusals(incident.build, failure, refusals)
        if FULL_DISK in refusals or len(self._results.cases) == 1:
            doubt = "It has no verdict, for a reason that the run's error gives."
            self._results.edit(case, incident.build).doubt = doubt
            error_class = DiskFullError if FULL_DISK in refusals else TorchtrendError
            raise error_class(f"{reason}\n{failure.traceback[-OUTPUT_TAIL_CHARACTERS:]}")
        no_verdict = Failure("error", reason, failure.traceback, kind="sandbox")
        for build in self._results.builds:
            self._results.edit(case, build).failure = no_verdict
        return True
