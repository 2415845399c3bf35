"""Whether something that the sandbox refused may be why a case failed."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from torchtrend.errors import DISK_FULL
from torchtrend.model.measurements import Failure
from torchtrend.sandbox.disk import FULL_DISK
from torchtrend.sandbox.offline import OFFLINE_HUB_ERRORS
from torchtrend.sandbox.plan import Refusal

OFFLINE_HUB = Refusal("network", "download from a model hub")
ADVICE = {
    "network": (
        "torchtrend keeps a program off the network. If it needs downloads, run it once yourself "
        "so that it has them, or pass --network."
    ),
    "file": "torchtrend's sandbox cannot allow that. --unconfined runs it on your real files.",
}


class Refusals:
    """A refusal may explain a failure, unless a run of the same case has passed in spite of it."""

    def __init__(self) -> None:
        self.offline = False  # model hubs were told not to download
        self.harmless: dict[str, set[Refusal]] = defaultdict(set)  # by case
        self._passed: set[str] = set()
        self._by_reason: dict[str, list[Refusal]] = {}  # tests repeat the error of a fixture

    def note_pass(self, case: str, refusals: Collection[Refusal]) -> None:
        self._passed.add(case)
        self.harmless[case].update(refusal for refusal in refusals if refusal != FULL_DISK)

    def to_blame(self, case: str, failure: Failure, refusals: Collection[Refusal]) -> list[Refusal]:
        """Return the refusals that may have caused the failure."""
        blamed = [refusal for refusal in refusals if refusal not in self.harmless[case]]
        if self.offline and any(sign in failure.traceback for sign in OFFLINE_HUB_ERRORS):
            blamed.append(OFFLINE_HUB)
        if blamed:
            self._by_reason[failure.reason] = blamed
        return blamed or ([] if case in self._passed else self._by_reason.get(failure.reason, []))

    def notes(self) -> Iterator[str]:
        """Yield a sentence if runs went on without something that they would otherwise have had."""
        if harmless := sorted(set().union(*self.harmless.values())):
            hint = " --network allows servers." if harmless[-1].kind == "network" else ""
            yield f"The program tried to {_attempts(harmless)}, was refused, and went on.{hint}"


def describe_refusals(build: str, failure: Failure, refusals: Collection[Refusal]) -> str:
    if FULL_DISK in refusals:
        return DISK_FULL
    advice = " ".join(ADVICE[kind] for kind in dict.fromkeys(kind for kind, _ in refusals))
    return (
        f"It was not measured. Under {build} it tried to {_attempts(refusals)}, was refused, and "
        f"then gave up or failed, so this is no verdict. {advice}\n{failure.reason}"
    )


def _attempts(refusals: Collection[Refusal]) -> str:
    return ", and to ".join([refusal.attempt for refusal in refusals][:3])
