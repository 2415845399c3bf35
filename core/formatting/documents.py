"""Results as the documented JSON. CSV is a view of the same documents."""

from dataclasses import replace
from typing import Any

from torchtrend.formatting import comparisons, results
from torchtrend.formatting.causes import cause, hidden_loss
from torchtrend.formatting.changes import per
from torchtrend.formatting.decisions import decision
from torchtrend.model.changes import Change
from torchtrend.model.comparisons import Comparison
from torchtrend.model.decisions import Decision
from torchtrend.model.documents import ChangeDocument, ComparisonDocument, DecisionDocument
from torchtrend.model.measurements import Timing
from torchtrend.model.metrics import METRICS
from torchtrend.model.report import Report, ReportDocument
from torchtrend.model.results import ResultCheck


def report_document(report: Report) -> ReportDocument:
    in_words: dict[str, Any] = {
        "decision": decision_document(report.decision),
        "comparisons": [comparison_document(comparison) for comparison in report.comparisons],
    }
    return ReportDocument(**vars(report) | in_words)


def decision_document(of: Decision) -> DecisionDocument:
    return DecisionDocument(of.answer, decision(of), of.last_good)


def change_document(of: Comparison, change: Change) -> ChangeDocument:
    return ChangeDocument(
        **vars(replace(change, verdict=change.stated_verdict)),
        unit=f"{METRICS[change.metric].quantity} {per(change)}".strip(),
        tolerated=change.is_tolerated,
        cause=cause(of, change.metric),
    )


def comparison_document(of: Comparison) -> ComparisonDocument:
    before, after = of.baseline_timing or Timing(0), of.candidate_timing or Timing(0)
    check = of.results or ResultCheck("unchecked", "only cost was compared", decides=False)
    return ComparisonDocument(
        case=of.case,
        workload=of.workload,
        op=of.op,
        family=of.family,
        baseline=of.baseline,
        candidate=of.candidate,
        verdict=comparisons.time_verdict(of),
        summary=comparisons.verdicts(of),
        tolerated=bool(of.time and of.time.is_tolerated),
        ratio=of.ratio,
        low=of.low,
        high=of.high,
        reason=comparisons.reason(of),
        doubt=of.doubt,
        rounds=of.rounds,
        screened=of.time.screened if of.time else False,
        threshold=of.threshold,
        took_turns=of.took_turns,
        baseline_seconds=of.seconds[0],
        candidate_seconds=of.seconds[1],
        baseline_host_seconds=before.host_seconds,
        candidate_host_seconds=after.host_seconds,
        baseline_device_seconds=before.device_seconds,
        candidate_device_seconds=after.device_seconds,
        metrics=[change_document(of, change) for change in comparisons.other_changes(of)],
        outputs=of.outputs,
        difference=results.first_difference(check) if check.verdict == "changed" else None,
        results=check,
        warnings=of.warnings,
        error=comparisons.error(of),
        newly_fails=of.newly_fails,
        program=of.program,
        phases=of.phases,
        cause=cause(of),
        hidden_loss=hidden_loss(of),
        used_by=of.used_by,
        **vars(of.diagnosis),
    )
