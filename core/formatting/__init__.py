"""The one layer that turns results into words, for every view."""

from torchtrend.formatting.causes import (
    attempt,
    cause,
    cause_details,
    hidden_loss,
    minimal,
    op_change,
    op_place,
    op_share,
    related_changes,
    remedy_code_title,
    remedy_results,
    sampled_time,
    summed_steps,
    used_by,
)
from torchtrend.formatting.changes import (
    amount,
    metric_change,
    metric_evidence,
    metric_step,
)
from torchtrend.formatting.commits import blame, build_on, commit, rewritten
from torchtrend.formatting.comparisons import (
    brief_harm,
    change_verdict,
    counted_verdict,
    error,
    error_places,
    failure,
    marked_verdicts,
    other_changes,
    reason,
    remarks,
    time_verdict,
    tone,
    verdict,
    verdict_counts,
    verdicts,
    with_advice,
)
from torchtrend.formatting.decisions import ANSWERS, beside_decision, decision, grounds, regressed
from torchtrend.formatting.documents import (
    change_document,
    comparison_document,
    decision_document,
    report_document,
)
from torchtrend.formatting.findings import finding, grouped_findings
from torchtrend.formatting.history import (
    development,
    difference,
    disputed,
    harm,
    has_moved,
    imported,
    outdated,
    regression,
    run_ids,
    step_result,
    summary,
)
from torchtrend.formatting.programs import (
    case_name,
    figure_columns,
    figure_title,
    figures,
    has_figures,
    how_it_ran,
    short_command,
)
from torchtrend.formatting.results import on_results, result_summary, what_breaks_next
from torchtrend.formatting.trends import (
    delta_figures,
    harms_in_trends,
    point_figure,
    point_source,
    trend_notes,
    trend_summary,
    trend_title,
)
from torchtrend.formatting.units import (
    about,
    change,
    count,
    duration,
    first_line,
    interval,
    moment,
    printable,
    short_build,
    short_change,
    size,
    size_unit,
    time_unit,
)
