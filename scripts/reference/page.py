"""Rewrites the tables of docs/results.md from the shipped bundle."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest
from pathlib import Path

from torchtrend import formatting
from torchtrend.bundles import reference
from torchtrend.formatting.results import first_difference
from torchtrend.history import heatmap, testbeds
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.builds import version_key
from torchtrend.model.deltas import Tally
from torchtrend.model.links import Edge
from torchtrend.model.regressions import Regression
from torchtrend.server.services import triage
from torchtrend.store import links
from torchtrend.store.database import Database
from torchtrend.store.regressions import Filter
from torchtrend.tracking.chains import Chain

PAGE = Path(__file__).parents[2] / "docs/results.md"
ROWS = 30
STILL_SLOWER = 1.2  # the newest release must be shown to take so many times the last good one's


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        database = reference.open_reference(Path(folder), reference.BUNDLE.read_bytes())
        testbed = testbeds.get(database, None)
        regressions = triage.find(database, Filter())
        unfixed = [regression for regression in regressions if regression.state == "open"]
        parts = {
            "scope": _scope(database, testbed, regressions),
            "slower": _slower(database, testbed, _of_the_same_work(unfixed, regressions)),
            "results": _results(database, regressions),
            "others": _others(unfixed),
            "releases": _releases(database, testbed, regressions),
        }
        text = PAGE.read_text()
        for name, lines in parts.items():
            start, end = f"<!-- {name} -->\n", "<!-- end -->"
            before, _, rest = text.partition(start)
            text = before + start + "\n".join(lines) + "\n" + rest[rest.index(end) :]
    PAGE.write_text(text)


def _scope(
    database: Database, testbed: KnownTestbed, regressions: Sequence[Regression]
) -> Iterator[str]:
    _, cases = testbeds.count_cases(database)[testbed.id]
    first, *_, last = testbed.names.values()
    fixed = sum(regression.state == "fixed" for regression in regressions)
    yield (
        f"It has {cases:,} cases in {len(testbed.builds)} releases, from {first} to {last}, and "
        f"was measured on {testbed.hardware.shipped}, on {testbed.hardware.machine}. A second run "
        f"confirmed {len(regressions):,} regressions, and a later release fixed {fixed:,} of them."
    )


def _of_the_same_work(some: Sequence[Regression], every: Sequence[Regression]) -> list[Regression]:
    """Leave out what came with other results, since the faster release may have been wrong."""
    differing = {(one.case, one.candidate) for one in every if one.kind == "differs"}
    return [one for one in some if (one.case, one.candidate) not in differing]


def _slower(
    database: Database, testbed: KnownTestbed, unfixed: Sequence[Regression]
) -> Iterator[str]:
    """Yield a row for each op and release, by how much slower the newest release still is."""
    yield f"| case | still, in {testbed.builds[-1].name} | came with | then | more cases | cause |"
    yield "|---|---|---|---|---|---|"
    groups: dict[tuple[str, str], list[tuple[float, Regression]]] = defaultdict(list)
    for regression in (regression for regression in unfixed if regression.kind == "slower"):
        still = _since_last_good(database, testbed, regression)
        if still and still.centre - still.below >= math.log(STILL_SLOWER):
            groups[regression.op, regression.candidate].append((math.exp(still.centre), regression))

    def lasting(member: tuple[float, Regression]) -> float:
        return min(member[0], member[1].ratio or 1)

    for group in nlargest(ROWS, groups.values(), key=lambda group: max(map(lasting, group))):
        ratio, regression = max(group, key=lasting)
        came = f"[{_span(regression)}]({regression.commits})"
        sizes = f"{ratio:.1f}x | {came} | {regression.ratio:.1f}x | {len(group) - 1 or ''}"
        yield f"| `{regression.case}` | {sizes} | {_cause(database, regression)} |"


def _span(regression: Regression) -> str:
    return f"{regression.baseline} → {regression.candidate}"


def _since_last_good(database: Database, testbed: KnownTestbed, of: Regression) -> Edge | None:
    builds = list(testbed.names)
    with database.read() as session:
        chain = Chain(builds, links.speeds(session, testbed.id, [of.case], builds)[of.case])
    return chain.between(testbed.build(of.baseline).id, builds[-1])


def _cause(database: Database, regression: Regression) -> str:
    comparison = triage.detail(database, regression.id).comparison
    grown = [f.function for f in comparison.diagnosis.native if f.added_seconds > 0]
    named = [name for name in grown if name != "unnamed code"]
    op = f"`{comparison.blamed_op}`" if comparison.blamed_op else "No one op"
    return f"{op}, with more time in `{named[0][:60]}`" if named else op


def _results(database: Database, regressions: Sequence[Regression]) -> Iterator[str]:
    yield "| case | came with | what | as before in | more cases |"
    yield "|---|---|---|---|---|"
    for first, more in _grouped(r for r in regressions if r.kind in ("differs", "broken")):
        comparison = triage.detail(database, first.id).comparison
        what = comparison.failure.reason if comparison.failure else None
        what = what or first_difference(comparison.results)
        cells = f"`{first.case}`", _span(first), what, first.fixed_in or "", more or ""
        yield f"| {' | '.join(map(str, cells))} |"


def _others(unfixed: Sequence[Regression]) -> Iterator[str]:
    yield "| case | came with | what | more cases |"
    yield "|---|---|---|---|"
    for worst, more in _grouped(regression for regression in unfixed if regression.change):
        harm = formatting.harm(worst.kind, None, worst.change)
        yield f"| `{worst.case}` | {_span(worst)} | {harm} | {more or ''} |"


def _grouped(regressions: Iterable[Regression]) -> list[tuple[Regression, int]]:
    """Return each group's worst case and its count of others, in the order of their releases."""
    by_release = sorted(regressions, key=lambda one: version_key(one.candidate))
    return [(group.worst, len(group.states) - 1) for group in triage.summarize(by_release)]


def _releases(
    database: Database, testbed: KnownTestbed, regressions: Sequence[Regression]
) -> Iterator[str]:
    yield "| release | slower | faster | unsure | regressions | since fixed |"
    yield "|---|---|---|---|---|---|"
    families = heatmap.tallies(database, testbed, testbed.builds, "family").rows.values()
    for build in testbed.builds[1:]:
        total = Tally()
        for tally in (one for cells in families for one in cells.get(build.id, {}).values()):
            total.add(tally)
        own = [regression for regression in regressions if regression.candidate == build.name]
        counts = [total.marks[mark] for mark in ("slower", "faster", "unsure")]
        counts += [len(own), sum(regression.state == "fixed" for regression in own)]
        yield f"| {build.name} | {' | '.join(map(str, counts))} |"


if __name__ == "__main__":
    main()
