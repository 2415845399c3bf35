"""A report with every kind of result, whose names would be markup if they were not escaped."""

from dataclasses import replace
from datetime import UTC, datetime

from torchtrend.model import causes
from torchtrend.model.changes import Change, Unsettled
from torchtrend.model.comparisons import CaseFailure, Comparison, PhaseChange
from torchtrend.model.findings import Finding
from torchtrend.model.measurements import Failure
from torchtrend.model.programs import ProgramRun
from torchtrend.model.report import BuildReport, Report, Summary
from torchtrend.stats.decision import decide

MARKUP = "<img src=x>"
SAME_TIME = Change("time", 1, 1, "same", -0.02, 0.02, floor=0.05, trials=6)
WORSE_TIME = Change("time", 1, 4, "worse", 2.8, 3.2, floor=0.05, trials=6)
UNSURE_TIME = Change(
    "time", 1, 1, "unsure", None, None, 0.05, trials=1, unsettled=Unsettled("few_rounds", True)
)
OP = causes.OpChange("aten::sinh", 1, 4, source="model.py:41", module=MARKUP, share=1.0)
CALL = causes.OpCall("aten::sinh", "", ["x = torch.ones(8)"], "x.sinh()")

SAME = Comparison(
    case="steady",
    workload="w",
    baseline=MARKUP,
    candidate="2.9.0",
    threshold=0.05,
    changes={"time": SAME_TIME},
)
SLOWER = replace(
    SAME,
    case=f"sinh[{MARKUP}]",
    changes={"time": WORSE_TIME},
    causes={"time": causes.OpCause([OP])},
    phases=[PhaseChange("forward", 1, 4)],
    diagnosis=causes.Diagnosis(
        ops=[OP],
        native=[causes.NativeChange("expm1f", "libm.so.6", 0, 2)],
        minimal=causes.Minimal(CALL, 4.0, 1, 4),
        remedies=[causes.Remedy("Write it with exp", 1.02, "differ", 1.0, 1.04, "y = x<y\n")],
        tried=[causes.Attempt("Use float64", "no_gain")],
    ),
)
HIDDEN_LOSS = replace(
    SAME,
    case="mixed",
    causes={"time": causes.HiddenLoss(OP, causes.Gain(["aten::mm"], 3))},
    diagnosis=causes.Diagnosis(ops=[OP]),
)
BROKEN = replace(
    SAME,
    case="broken",
    changes={},
    failure=CaseFailure(Failure("error", "Oh", MARKUP), ["2.9.0"], works_in=MARKUP),
)
UNSURE = replace(SAME, case="noisy", changes={"time": UNSURE_TIME})
SLOW_PROGRAM = replace(
    SAME,
    case="program",
    changes={"time": WORSE_TIME, "step": Change("step", 0.1, 0.4, "worse", 0.28, 0.32, 0.005, 6)},
    program=ProgramRun("python train.py", "optimizer", steps=10),
)


def report_of(*comparisons):
    return Report(
        id=1,
        state="finished",
        device="cpu",
        testbed=None,
        builds=[BuildReport(MARKUP), BuildReport("2.9.0")],
        workloads=[],
        pool=None,
        threshold=0.05,
        confirms=None,
        watch=None,
        progress=None,
        error=None,
        created_at=datetime(2026, 1, 1, tzinfo=UTC),
        finished_at=None,
        decision=decide(MARKUP, "2.9.0", comparisons, len(comparisons)),
        cases=len(comparisons),
        notes=[MARKUP],
        summaries=[Summary(MARKUP, "2.9.0", 2.0, 1.9, 2.1, len(comparisons), 0)],
        comparisons=list(comparisons),
        differences=[],
        findings=[Finding("cliff", "steady", "2.9.0", MARKUP)],
        measurements=[],
    )


REPORT = report_of(SLOWER, BROKEN, HIDDEN_LOSS, UNSURE, SAME)
