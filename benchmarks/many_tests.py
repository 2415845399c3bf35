"""A suite of 2,000 quick tests under `--pytest`: its time, what is found, and false alarms.

python -m benchmarks.many_tests equal    one torch against itself
python -m benchmarks.many_tests planted  three tests do 1.5 times the work, and three twice
python -m benchmarks.many_tests spread   every test does 1.2 times the work

Another number of tests may follow, and after it flags for `compare`, such as `500 --threads 1`.
"""

import re
import sys
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from benchmarks.harness import HOME, SCRATCH, TORCH, compare, share
from torchtrend.settings import Settings
from torchtrend.stats.verdicts import SCREENING_ROUNDS
from torchtrend.store import jobs
from torchtrend.store.database import open_database

TESTS, TESTS_IN_A_FILE = 2000, 50
CALLS = 50  # of a test's statement. With fewer, pytest's own 15 µs would thin out what is planted
PLANTED = 1.5, 1.5, 1.5, 2.0, 2.0, 2.0
SPREAD = 1.2
STATEMENTS = [
    "x + x",
    "x @ x",
    "x.softmax(-1)",
    "x.sum(0)",
    "torch.cat([x, x])",
    "torch.nn.functional.layer_norm(x, x.shape[1:])",
    "x.t().contiguous()",
    "x.sort()",
    "torch.autograd.grad((y := x.clone().requires_grad_()).tanh().sum(), y)",
]
SIZES = 4, 8, 16, 32, 48
HEADER = "import os\nimport pytest\nimport torch\n\nIS_PLANTED = 'PLANTED' in os.environ\n"
TEST = """
@pytest.fixture
def input_{number}():
    return torch.rand({size}, {size})

def test_{number}(input_{number}):
    x = input_{number}
    for _ in range({planted_calls} if IS_PLANTED else {calls}):
        {statement}
"""


def work_factors(kind: str, count: int) -> dict[int, float]:
    """Return, by the number of a test, how many times the work it does in the second build."""
    if kind == "spread":
        return dict.fromkeys(range(count), SPREAD)
    step = count // len(PLANTED)
    return {n * step + n: factor for n, factor in enumerate(PLANTED) if kind == "planted"}


def write_suite(count: int, factors: dict[int, float]) -> Path:
    project = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    (project / "tests").mkdir()
    for first in range(0, count, TESTS_IN_A_FILE):
        tests = (
            TEST.format(
                number=number,
                size=SIZES[number % len(SIZES)],
                statement=STATEMENTS[number % len(STATEMENTS)],
                calls=CALLS,
                planted_calls=round(CALLS * factors.get(number, 1)),
            )
            for number in range(first, min(first + TESTS_IN_A_FILE, count))
        )
        (project / "tests" / f"test_{first:04}.py").write_text(HEADER + "".join(tests))
    return project


def round_seconds(run_id: int) -> str:
    """Return the seconds of a round by the job's log, which has a line every five seconds."""
    with open_database(Settings(home=HOME)).read() as session:
        (log,) = (job.log for job in jobs.of_run(session, run_id))
    starts: dict[int, datetime] = {}  # by the number of rounds before
    for moment, round in re.findall(r"^(\S+ \S+) Round (\d+)", log, re.MULTILINE):
        starts.setdefault(int(round) - 1, datetime.fromisoformat(moment))
    third = min((done for done in starts if done >= SCREENING_ROUNDS), default=max(starts))
    spans = {"at first": (min(starts), third), "later": (third, max(starts))}
    return ", ".join(
        f"{(starts[end] - starts[start]).total_seconds() / (end - start):.0f} s {when}"
        for when, (start, end) in spans.items()
        if end > start
    )


def number_of(comparison: dict[str, Any]) -> int:
    return int(comparison["case"].rpartition("_")[2])


def measure(kind: str, count: int, *more_flags: str) -> None:
    factors = work_factors(kind, count)
    flags = "--project", str(write_suite(count, factors)), "--pytest", "tests", *more_flags
    report, seconds = compare(f"a={TORCH}", f"b={TORCH}", "--env", "b:PLANTED=1", *flags)
    comparisons = report["comparisons"]
    print(report["decision"]["sentence"])
    print(dict(Counter("screened" if c["screened"] else c["verdict"] for c in comparisons)))
    rounds = max(comparison["rounds"] for comparison in comparisons)
    print(f"{seconds:.0f} s in all, with {rounds} rounds. A round: {round_seconds(report['id'])}")
    planted = [c for c in comparisons if number_of(c) in factors]
    others = [c for c in comparisons if number_of(c) not in factors]
    print(f"Found: {share(c['verdict'] == 'slower' for c in planted)}")
    for c in planted if kind == "planted" else ():
        print(f"  {factors[number_of(c)]} times the work: {c['verdict']}, {c['ratio']:.2f}")
    print(f"False alarms: {share(c['verdict'] in ('slower', 'faster') for c in others)}")


if __name__ == "__main__":
    wanted, *rest = sys.argv[1:]
    if wanted not in ("equal", "planted", "spread"):
        raise SystemExit(__doc__)
    flags = "--project", str(write_suite(1, {})), "--pytest", "tests", "--budget", "0.01"
    compare(f"a={TORCH}", f"b={TORCH}", *flags)  # builds the environment
    measure(wanted, int(rest[0]) if rest else TESTS, *rest[1:])
