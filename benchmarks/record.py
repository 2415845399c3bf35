"""A run of `benchmarks.accuracy` as the recording that the tests replay.

TORCHTREND_HOME=the_benchmarks python -m benchmarks.record RUN > NAME.json

For each statement that ran against itself: log ratios in hundredths of a percent, as the pairs of
rounds that shared an import. Only the first two pairs of a case, which no stopping rule chose.
"""

import json
import sys
from collections import defaultdict

from torchtrend.settings import load_settings
from torchtrend.stats.pairing import round_values
from torchtrend.store import results, runs
from torchtrend.store.database import open_database

PAIRS_KEPT = 150


def main(run_id: int) -> None:
    with open_database(load_settings()).read() as session:
        baseline, candidate = (build.name for build in runs.get(session, run_id).builds)
        records, cases = results.records(session, run_id), results.cases(session, run_id)
    pairs = defaultdict(list)
    for _, case in cases:
        before, after = records[case.name, baseline], records[case.name, candidate]
        values = round_values(before.samples, after.samples)
        for first in (0, 2):
            if case.params["percent"] == "0" and first + 1 in values:
                pair = [round(values[n] * 1e4) for n in (first, first + 1)]
                pairs[case.params["statement"]].append(pair)
    lines = (f"{json.dumps(name)}: {json.dumps(rows[:PAIRS_KEPT])}" for name, rows in pairs.items())
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
