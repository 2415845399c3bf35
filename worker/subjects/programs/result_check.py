"""The check of a command's results. A control is run only if the runs before call for it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from pydantic import TypeAdapter

from torchtrend import formatting
from torchtrend.diagnosis import first_op, random_streams, round_off
from torchtrend.diagnosis.program_results import Controls, Excess, Judge
from torchtrend.exports.minimal import results_program
from torchtrend.model.observed import Draw, Followed, Key, Observation, OpTrace
from torchtrend.model.op_calls import OpCall
from torchtrend.model.results import BrokenCheckpoint, Curves, ResultCheck
from torchtrend.worker.subjects.programs.first_runs import FirstRuns
from torchtrend.worker.subjects.programs.launcher import Lane
from torchtrend.worker.subjects.programs.outlines import losses_of
from torchtrend.worker.subjects.programs.plans import Plan
from torchtrend.worker.subjects.programs.program import ProgramSubject
from torchtrend.worker.subjects.programs.result_runs import Order, Outcome, Tape

# A run that is watched, beside another, gets so many times its first run's time, or this long.
TIME_LIMIT_FACTOR, MIN_SECONDS = 20, 120.0
MAX_ERROR_CHARACTERS = 1500
NOTHING_COMPUTED = ResultCheck("unchecked", "it gives no result of torch's", decides=False)

_read_trace = TypeAdapter(OpTrace).validate_python


class Unchecked(Exception):
    """The results cannot be judged. The message is a clause that says why."""


class PairCheck:
    def __init__(
        self, subject: ProgramSubject, first_runs: FirstRuns, lane: Lane, pair: tuple[str, str]
    ) -> None:
        self._subject, self._context, self._lane = subject, subject.context, lane
        self._baseline, self._candidate = pair
        self._outlines = [first_runs.outlines[build] for build in pair]
        longest = max(outline.seconds for outline in self._outlines)
        self._seconds = max(MIN_SECONDS, TIME_LIMIT_FACTOR * longest)
        self._plan = first_runs.plan
        self._curves: Curves | None = None
        self._checkpoints: list[BrokenCheckpoint] = []

    def run(self, seeks_cause: bool) -> ResultCheck:
        if not any(outline.can_compute for outline in self._outlines):
            return NOTHING_COMPUTED
        self._context.progress(f"Comparing the results of {self._baseline} and {self._candidate}")
        with closing(Tape(self._subject, self._lane, self._plan, self._seconds)) as tape:
            try:
                check = self._judge(tape, seeks_cause)
            except Unchecked as reason:
                check = ResultCheck("unchecked", str(reason))
        decides = check.decides and self._context.run_the_same_code(self._baseline, self._candidate)
        return replace(check, decides=decides, curves=self._curves, checkpoints=self._checkpoints)

    def _judge(self, tape: Tape, seeks_cause: bool) -> ResultCheck:
        first, second = self._run_both(tape)
        _require(first, self._baseline)
        self._checkpoints = self._broken_checkpoints(first, second)
        reference, candidate = tape.observations(), second.followed
        if all(seen.kind == "draw" for seen in reference.values()):
            if reference or any(outline.counts for outline in self._outlines):
                raise Unchecked("none of what it computes could be seen")
            return NOTHING_COMPUTED
        judge, controls = Judge(reference, candidate), Controls()
        has_other_draws = any(draw.outcome == "replayed" for draw in candidate.draws)
        if judge.has_differences() or has_other_draws:
            controls = self._first_controls(tape, has_other_draws)
        if judge.excesses(controls) or judge.may_differ_by_itself():
            controls = self._further_controls(tape, controls, reference, candidate)
        excesses = judge.excesses(controls)
        if change := next((excess for excess in excesses if not excess.is_chance), None):
            check = change.as_check(candidate.sources[change.key])
            return self._with_op(tape, check, change) if seeks_cause else check
        _require(second, self._candidate)
        if unmet := judge.unmet():
            line = unmet.source or f"its {unmet.kind}"
            raise Unchecked(f"in {self._candidate} it never comes to {line}")
        if controls.nudged and judge.is_blind(controls.nudged):
            raise Unchecked(f"in {self._baseline} itself, round-off gives it wholly other results")
        draw = random_streams.first_other_draw(candidate, controls, by_seeds=bool(excesses))
        if draw or excesses:
            return self._random_stream(draw, excesses, seeks_cause)
        return ResultCheck("round_off" if judge.has_differences(controls.repeat) else "identical")

    def _run_both(self, tape: Tape) -> list[Outcome]:
        """Run the reference and the candidate, which may start up meanwhile and then waits."""
        orders = Order("reference", self._baseline), Order("candidate", self._candidate)
        if all(len(outline.python_starts) == 1 for outline in self._outlines):
            return tape.run(*orders)
        return [tape.run(order)[0] for order in orders]  # a client would give up on its server

    def _first_controls(self, tape: Tape, has_other_draws: bool) -> Controls:
        self._context.progress(f"Running {self._baseline} again, to see what round-off does")
        before, after = (outline.losses for outline in self._outlines)
        orders = [Order("nudged", self._baseline)]
        if min(len(before), len(after)) > 1:
            orders.append(Order("free", self._baseline, {"other_seeds": has_other_draws}))
        nudged, *free = tape.run(*orders)
        if free:
            length, control = min(len(before), len(after)), losses_of(free[0].events)
            old, new, moved = (
                list(map(_stored, each[:length])) for each in (before, after, control)
            )
            self._curves = Curves(old, new, moved, has_other_draws)
        return Controls(nudged=_require(nudged, self._baseline))

    def _further_controls(
        self, tape: Tape, first: Controls, reference: Mapping[Key, Observation], candidate: Followed
    ) -> Controls:
        self._context.progress("Running further controls, since the results may have changed")
        lines = random_streams.lines_that_draw_otherwise(reference, candidate)
        reseeding = Order("reseeded", self._baseline, {"own_draws_at": lines})
        outcomes = tape.run(Order("repeat", self._baseline), reseeding)
        repeat, reseeded = (_require(outcome, self._baseline) for outcome in outcomes)
        return replace(first, repeat=repeat, reseeded=reseeded)

    def _with_op(self, tape: Tape, check: ResultCheck, change: Excess) -> ResultCheck:
        """Add the op at which the change arises, if a trace of both builds shows one."""
        if change.seen.kind == "setting":
            return check
        self._context.progress("Looking for the first op that differs")
        process, key = change.key
        until = {"process": process, "key": key, "path": change.path, "step": change.seen.step}
        builds = self._baseline, self._candidate
        outcomes = tape.run(*(Order("traced", build, {"until": until}) for build in builds))
        traces = [_read_trace(event) for each in outcomes for event in each.events["op_trace"]]
        if len(traces) != 2 or not (first := first_op.find(traces[0], traces[1], change.allowed)):
            return check
        op, call = first.op, first.op.call if first.has_equal_inputs else None
        check = replace(check, op=op.op, only_in=first.only_in, module=op.module)
        return replace(check, source=op.source or check.source, reproducer=self._verified(call))

    def _random_stream(
        self, draw: Draw | None, excesses: Sequence[Excess], seeks_cause: bool
    ) -> ResultCheck:
        if draw is None:  # the numbers were drawn within a kernel, where we only see their effect
            return replace(excesses[0].as_check(None), verdict="random_stream", judged_by="seeds")
        return ResultCheck(
            "random_stream",
            what="draw",
            step=draw.step,
            in_step=draw.in_step,
            baseline=draw.baseline,
            candidate=draw.candidate,
            op=draw.op,
            source=draw.source,
            module=draw.module,
            reproducer=self._verified(draw.call) if seeks_cause else None,
            judged_by="seeds" if excesses else "draws",
        )

    def _verified(self, call: OpCall | None) -> OpCall | None:
        """Return the call if it gives other results in the two builds by itself too."""
        if call is None:
            return None
        self._context.progress(f"Trying {call.op} by itself")
        command = ["python", "-c", results_program(call)]
        with closing(Tape(self._subject, self._lane, Plan(), self._seconds, command)) as tape:
            _, outcome = self._run_both(tape)
        followed = outcome.followed
        differences = (each for found in followed.differences.values() for each in found.values())
        differs = any(each.size > round_off.floor(each.dtype) for each in differences)
        return call if differs or any(draw.op == call.op for draw in followed.draws) else None

    def _broken_checkpoints(self, first: Outcome, second: Outcome) -> list[BrokenCheckpoint]:
        opened = {event["source"] for event in first.events["checkpoint"] if not event["error"]}
        mask = self._context.secrets.mask_output
        return [
            BrokenCheckpoint(
                mask(event["name"]),
                event["source"],
                formatting.printable(mask(event["error"]))[:MAX_ERROR_CHARACTERS],
                event["loads"],
            )
            for event in second.events["checkpoint"]
            if event["error"] and event["source"] in opened
        ]


def _require(outcome: Outcome, build: str) -> Followed:
    if outcome.events["too_old"]:
        raise Unchecked(f"that takes torch 1.13 or later, which {build} is not")
    if outcome.failure:
        reason = formatting.first_line(outcome.failure.reason).rstrip(".")
        raise Unchecked(f"it failed in {build} while its values were watched ({reason})")
    if errors := outcome.events["check_error"]:
        raise Unchecked(f"one of its values could not be read in {build} ({errors[0]['error']})")
    return outcome.followed


def _stored(loss: float) -> float | None:
    return float(f"{loss:.7g}") if math.isfinite(loss) else None
