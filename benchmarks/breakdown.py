"""Where a run's time goes, by what its probes were last asked to do, summed over its lanes.

python -m benchmarks.breakdown compare 2.6.0 2.7.1 -w ops
"""

import atexit
import threading
import time
from collections import Counter

from torchtrend.cli.main import main
from torchtrend.worker.subjects.workloads.probe_process import ProbeProcess

seconds: Counter[str] = Counter()
last: dict[int, tuple[str, float]] = {}  # by thread: the command, and when it was sent
send = ProbeProcess.send


def counting_send(self: ProbeProcess, command: str, **arguments: object) -> None:
    now = time.monotonic()
    before, since = last.get(threading.get_ident(), (command, now))
    seconds[before] += now - since
    last[threading.get_ident()] = command, now
    send(self, command, **arguments)


@atexit.register
def report() -> None:
    """`fork` holds the imports of torch, and `clear` the worker's own work and idle lanes."""
    for command, spent in seconds.most_common():
        print(f"| {command} | {spent:.0f} s | {spent / seconds.total():.0%} |")


if __name__ == "__main__":
    ProbeProcess.send = counting_send
    main()
