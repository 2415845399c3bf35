"""The page of findings, such as faster variants, cliffs and hidden syncs."""

from collections import Counter
from functools import partial

from torchtrend import formatting
from torchtrend.dashboard.parts import badges, controls, tables
from torchtrend.dashboard.parts.layout import Page, heading, lead, link, note, panel
from torchtrend.dashboard.parts.paging import paginate
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import search
from torchtrend.history.findings import find, recent_builds


def page(visit: Visit) -> Page:
    testbed = visit.testbed
    build, kind = visit.get("build"), visit.get("kind")
    builds = [testbed.build(build)] if build else recent_builds(testbed)
    cases = search.matching_cases(visit.database, testbed, visit.get("q"))
    findings = find(visit.database, testbed, builds)
    findings = [finding for finding in findings if cases is None or finding.case in cases]
    counts = Counter(finding.kind for finding in findings)
    kinds = {str(k): f"{label} ({counts[k]:,})" for k, label in tables.FINDING_LABELS.items()}
    build_options = {"": "The latest"} | controls.build_options(testbed)
    toolbar = controls.toolbar(
        controls.select("Kind", "kind", {"": "All"} | kinds, kind),
        controls.select("Build", "build", build_options, build),
        controls.text_filter(visit, "Case", "textcnn"),
        controls.select_testbed(testbed, visit.testbeds),
    )
    shown, pager = paginate(visit, [finding for finding in findings if kind in ("", finding.kind)])
    if_empty = note(
        "None fits. They come from workloads with variants or sizes, and from CUDA. ",
        link("Run the suite forum", address("/runs", workloads="forum")),
    )
    header = heading(
        formatting.count(len(findings), "finding") if findings else "No findings",
        lead("What would make a workload faster without changing its version of torch."),
    )
    table = (
        tables.findings(shown, partial(badges.trend_link, visit, testbed.id)) if shown else if_empty
    )
    return Page("Findings", [header, toolbar, panel("By kind and case", table, pager)])
