"""Profiles of a command: of some of its steps, or of all of it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from pydantic import TypeAdapter

from torchtrend.diagnosis.causes import FEWEST_PAIRS, Profiles
from torchtrend.model.builds import version_key
from torchtrend.model.causes import OpCall, OpChange
from torchtrend.model.comparisons import Comparison
from torchtrend.model.measurements import OpSample, Profile
from torchtrend.model.programs import ProgramRun
from torchtrend.worker.explaining import minimal
from torchtrend.worker.measuring.bench import Bench
from torchtrend.worker.programs.launcher import Lane, Launcher
from torchtrend.worker.programs.running import Running
from torchtrend.worker.programs.turns import Pace, in_groups, to_gates

MOST_PAIRS, MOST_STEPS = 7, 10  # reading an event costs far more than a small op does
PATIENCE_SECONDS = 30.0  # after this, it makes do with the pairs that it has
WHOLE_TIMES, WHOLE_SECONDS = 5, 60.0  # what a whole run may take under the profiler
FIRST_RELEASE = (1, 13)

read_ops = TypeAdapter(list[OpSample]).validate_python


def too_old(bench: Bench, found: Comparison) -> Profiles | None:
    versions = {build: bench.environments[build].facts.version for build in found.pair}
    old = [build for build, one in versions.items() if version_key(one)[1].release < FIRST_RELEASE]
    return Profiles.too_old(old) if old else None


@dataclass(frozen=True)
class Profiler:
    """No build gets slices here, since an op's time would hold the other's slice."""

    launcher: Launcher
    lane: Lane
    found: Comparison
    together: bool

    def of_steps(self, run: ProgramRun, pace: Pace, brief: bool) -> Profiles:
        """A program of few steps ends too soon, so it is started again to find a cause."""
        found = self._of_one_start(run, pace, brief)
        while not brief and 0 < len(found.pairs) < FEWEST_PAIRS:
            if not (more := self._of_one_start(run, pace, brief).pairs):
                break
            found = Profiles(found.pairs + more)
        return found

    def _of_one_start(self, run: ProgramRun, pace: Pace, brief: bool) -> Profiles:
        if missing := too_old(self.launcher.bench, self.found):
            return missing
        builds, steps = self.found.pair, min(pace.steps, MOST_STEPS)
        taken: dict[str, list[Profile]] = {build: [] for build in builds}
        for some in in_groups(builds, self.together):
            with self._started(some, steps=run.steps_of) as runs:
                to_gates(runs.values())
                deadline = self.launcher.bench.now() + PATIENCE_SECONDS * (not brief)
                while all(one.gate for one in runs.values()) and (
                    len(taken[some[0]]) <= FEWEST_PAIRS
                    or (len(taken[some[0]]) <= MOST_PAIRS and self.launcher.bench.now() < deadline)
                ):
                    for build, one in runs.items():
                        taken[build] += _profile_steps(one, steps)
                if missing := _failed(runs, all(taken[build] for build in some)):
                    return missing
        pairs = list(zip(taken[builds[0]], taken[builds[1]], strict=False))
        return Profiles(pairs[1:] or pairs)  # the profiler's first use loads and allocates

    def whole(self) -> Profiles:
        if missing := too_old(self.launcher.bench, self.found):
            return missing
        found, pairs = self.found, list[tuple[Profile, Profile]]()
        plain = {found.baseline: found.baseline_seconds, found.candidate: found.candidate_seconds}
        while len(pairs) < FEWEST_PAIRS:
            pair = []
            for build, seconds in plain.items():
                with self._started([build], profile=True) as runs:
                    runs[build].allow(max(WHOLE_SECONDS, WHOLE_TIMES * (seconds or 0)))
                    runs[build].run()
                every = [read_ops(one["ops"]) for one in runs[build].events["profile"]]
                if missing := _failed(runs, bool(every)):
                    return missing
                busiest = max(every, key=lambda ops: sum(op.host_seconds for op in ops))
                pair.append(Profile(busiest, seconds or 0))
            pairs.append((pair[0], pair[1]))
        return Profiles(pairs)

    def op_calls(self, op: OpChange, steps_of: str | None) -> list[OpCall]:
        """In one step of the candidate, or without `steps_of` in all of it."""
        build, order = self.found.candidate, {"calls_of": minimal.wanted(op)}
        with self._started([build], steps=steps_of, **({} if steps_of else order)) as runs:
            run = runs[build]
            run.run()
            if run.gate and not run.ended:
                run.order(steps=1, **order)
                run.run()
        told = [*run.events["gate"][1:], *run.events["profile"]]
        return minimal.read_calls(next((one["ops"] for one in told if one["ops"]), []))

    def _started(
        self, builds: Sequence[str], **plan: object
    ) -> AbstractContextManager[dict[str, Running]]:
        launcher, limit = self.launcher, self.launcher.bench.options.timeout_seconds
        return launcher.start_each(self.lane, builds, launcher.program.command, limit, **plan)


def _profile_steps(run: Running, steps: int) -> list[Profile]:
    """Some steps as they are, and as many under the profiler. Empty if it ends meanwhile."""
    before, plain_seconds = run.seconds, 0.0
    for profile in (False, True):
        run.order(steps=steps, profile=profile)
        run.run()
        plain_seconds = plain_seconds or (run.seconds - before) / steps
        if run.ended:
            return []
    assert run.gate is not None
    return [Profile(read_ops(run.gate["ops"]), plain_seconds)]


def _failed(runs: dict[str, Running], enough: bool) -> Profiles | None:
    if enough:
        return None
    whys = [f"profiling {b} failed. {run.failure.reason}" for b, run in runs.items() if run.failure]
    return Profiles(missing=f"No cause is known: {next(iter(whys), 'it left no profile.')}")
