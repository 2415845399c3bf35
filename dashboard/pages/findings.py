"""Faster variants, cliffs and hidden syncs."""

from collections import Counter

from dash import html

from torchtrend import formatting
from torchtrend.dashboard.pages import first
from torchtrend.dashboard.parts import controls, lists
from torchtrend.dashboard.parts.layout import (
    PAGE_ROWS,
    Page,
    heading,
    link,
    offset,
    pager,
    panel,
    quiet,
    row,
)
from torchtrend.dashboard.visit import Visit, address
from torchtrend.history import findings, search


def page(visit: Visit) -> Page:
    if (testbed := visit.testbed) is None:
        return first.no_history(visit)
    build, start = visit.get("build"), offset(visit)
    builds = [testbed.build(build)] if build else findings.recent_builds(testbed)
    cases = search.chosen(visit.database, testbed, visit.get("q"))
    every = findings.find(visit.database, testbed, builds)
    found = [one for one in every if cases is None or one.case in cases]
    shown = [one for one in found if visit.get("kind") in ("", one.kind)]
    counts = Counter(one.kind for one in found)
    kinds = {"": "All"} | {
        kind: f"{words} ({counts[kind]:,})" for kind, words in lists.FINDINGS.items()
    }
    tools = row(
        controls.choice("Kind", "kind", kinds, visit.get("kind")),
        controls.build_choice("Build", "build", testbed, build, "The latest"),
        controls.text_filter(visit, "Case", "q", "textcnn"),
        controls.testbed_choice(testbed, visit.testbeds),
        kind="row tools",
    )
    if shown:
        listed = lists.findings(
            visit, shown[start : start + PAGE_ROWS], lambda case: visit.to("/trend", case=case)
        )
    else:
        how = "None fits. They come from workloads with variants or sizes, and from CUDA. "
        listed = quiet(how, link("Run the suite forum", address("/runs", workloads="forum")))
    lead = html.P(
        "What would make a workload faster without changing its version of torch.", className="lead"
    )
    return Page(
        "Findings",
        [
            heading(formatting.count(len(found), "finding") if found else "No findings", lead),
            tools,
            panel(
                "By kind and case",
                listed,
                pager(visit, len(shown) > start + PAGE_ROWS, len(shown)),
            ),
        ],
    )
