"""A trial, with what it prints and how it fails put on record."""

from torchtrend.model.cases import Case
from torchtrend.worker.measuring import trial
from torchtrend.worker.measuring.job_results import JobResults
from torchtrend.worker.measuring.probes import Probes
from torchtrend.worker.measuring.process import KILLED, OUT_OF_MEMORY, ProbeFailed
from torchtrend.worker.measuring.trial import Patience, Seen


class Crowded(Exception):
    """A case ran out of memory while another lane held some."""


def attempt(
    probes: Probes,
    results: JobResults,
    case: Case,
    build: str,
    patience: Patience | None,
    *,
    shared: bool = False,
) -> Seen | list[str] | None:
    """None where the case fails."""
    while True:
        try:
            return trial.run(probes, case, build, patience)
        except ProbeFailed as failed:
            if shared and failed.failure.reason.startswith((KILLED, OUT_OF_MEMORY)):
                raise Crowded from None
            if results.fail(case, build, failed.failure):
                return None
        finally:
            results.add_printed(case, build, probes.printed(build))
            probes.note_late_imports(build)
            probes.clear([build])
