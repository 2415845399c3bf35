"""A run as the history has it: its cases' names there, and other runs' figures for them."""

from dataclasses import dataclass, field, replace

from sqlalchemy.orm import Session

from torchtrend.history import case_names
from torchtrend.model.links import Link
from torchtrend.store import charts, links, results, runs


@dataclass(frozen=True)
class RunInHistory:
    """Keys are the run's own names. All is empty until the run has ended."""

    cases: dict[str, tuple[str, int]] = field(default_factory=dict)  # each name and testbed's id
    build_ids: dict[str, int] = field(default_factory=dict)
    # The links that are from other runs, by case, baseline and candidate, and in the run's names.
    other_links: dict[tuple[str, str, str], Link] = field(default_factory=dict)


def read(session: Session, run_id: int) -> RunInHistory:
    run, known = runs.get(session, run_id), RunInHistory()
    cases = [case for _, case in results.cases(session, run_id)]
    renamed = case_names.in_history(session, cases, local=run.local)
    for testbed_id, hardware in charts.testbeds_of_run(session, run_id).items():
        here = (case for case in cases if run.testbed and run.testbed.of_case(case) == hardware)
        names = {renamed[case.name].name: case.name for case in here}
        known.cases.update((own, (name, testbed_id)) for name, own in names.items())
        known.build_ids.update(charts.builds_of_run(session, testbed_id, run_id))
        builds = {id: name for name, id in known.build_ids.items()}
        for link in links.find(session, testbed_id, names, builds, but_run=run_id):
            for turned in (link, link.from_build(link.candidate_id)):
                pair = builds[turned.baseline_id], builds[turned.candidate_id]
                named = turned.comparison.renamed(*pair, names[link.comparison.case])
                known.other_links[named.key] = replace(turned, comparison=named)
    return known
