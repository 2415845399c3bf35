"""The builds around a pair, ranked on the cases of that pair."""

from torchtrend.history.pairs import Pair
from torchtrend.history.testbeds import KnownTestbed
from torchtrend.model.links import Edge
from torchtrend.store import links
from torchtrend.store.database import Database
from torchtrend.tracking.chains import Chain
from torchtrend.tracking.ranking import Ranking, rank_builds

RANKED_RELEASES = 8


def around(database: Database, testbed: KnownTestbed, pair: Pair) -> Ranking | None:
    """Set the two builds, and the releases around the newer one, against the pair's baseline."""
    old, new = map(testbed.build, (pair.summary.baseline, pair.summary.candidate))
    newest, releases = max(old.order, new.order), [build.id for build in testbed.releases]
    older = sum(build.order <= newest for build in testbed.releases)
    wanted = {old.id, new.id, *releases[: older + RANKED_RELEASES // 2][-RANKED_RELEASES:]}
    builds, cases = [id for id in testbed.names if id in wanted], {c.case for c in pair.comparisons}
    with database.read() as session:
        edges = links.speeds(session, testbed.id, cases, builds)
        failing = links.failures(session, testbed.id, cases, builds)
        untimed = {c.case for c in pair.comparisons if c.failure}
        tried = links.count_cases(session, testbed.id, untimed, builds)
    # A build that was never given a failing case is not known to run it.
    failing.update({build: len(untimed) - tried[build] for build in builds})
    # The pair's own comparisons come last, since some of them may have no link.
    chains = [
        Chain(builds, [*edges[c.case], Edge.of_change((old.id, new.id), c.leading)])
        for c in pair.comparisons
        if c.leading and not c.failure
    ]
    failed = [c.failure for c in pair.comparisons if c.failure]
    for build, name in (old, pair.summary.baseline), (new, pair.summary.candidate):
        failing[build.id] = sum(failure.works_in != name for failure in failed)
    return rank_builds(builds, chains, old.id, failing)
