"""The `torchtrend` command without its timed rounds. It prints a row for each check of results."""

import json
import os
import re
import sys
import time
from dataclasses import asdict

os.environ["TORCHTREND_HOME"] = sys.argv.pop(1)

from torchtrend.cli.main import main
from torchtrend.worker.measuring.rounds import Rounds
from torchtrend.worker.subjects.programs.command import Command

check_results = Command.check_results


def check_each_pair(command, seeks_causes):
    results, case = command.results, command.results.cases[0]
    for pair in results.working_pairs(case, results.pairs):
        results.checked_pairs, start = [pair], time.monotonic()
        check_results(command, seeks_causes)
        seconds, sides = time.monotonic() - start, results.measurements(case, pair)
        finals = [float(x) for side in sides for x in re.findall(r"final (\S+)", side.printed)[:1]]
        check = asdict(sides[0].results[pair[1]]) | {"curves": None}
        print(
            "ROW", json.dumps({"pair": pair, "check": check, "seconds": seconds, "finals": finals})
        )


Command.check_results, Rounds.run_next = check_each_pair, lambda rounds: False
main()
