"""Many short jobs on Postgres and Redis, over four workers that are killed at random.

python -m benchmarks.chaos [JOBS]

It runs on the tests' scripted torch, since only the counting matters.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import select

from tests.support.index import serve_index
from tests.support.product import Product, add_scripted_torch, write_workloads
from tests.support.services import postgres_server, redis_server
from torchtrend.settings import Settings
from torchtrend.store import runs
from torchtrend.store.database import Database, open_database
from torchtrend.store.tables import ComparisonRow, JobRow, RunRow, SampleRow

WORKERS, KILL_EVERY_SECONDS = 4, (10, 30)
WORKLOADS = "@workload\ndef short(device): return lambda: torch.spend(0.1)"


def main(count: int = 1000) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        index = stack.enter_context(serve_index())
        add_scripted_torch(index, "2.8.0", "2.9.0")
        url = f"{stack.enter_context(postgres_server()).address}/postgres"
        variables = index.variables(folder) | {
            "TORCHTREND_DATABASE_URL": url,
            "TORCHTREND_BROKER_URL": stack.enter_context(redis_server()).address,
            "TORCHTREND_WORKLOADS": str(write_workloads(folder / "team" / "w.py", WORKLOADS)),
        }
        server = stack.enter_context(Product(folder, variables).serving("--no-worker"))
        for _ in range(count):
            server.post("/runs", builds=["2.8.0", "2.9.0"], workloads="short")
        # Each worker has its own lock folder, as if it had its own host.
        hosts = [
            Product(folder, variables | {"TORCHTREND_TURNS": str(folder / f"host-{number}")})
            for number in range(WORKERS)
        ]
        workers = [stack.enter_context(host.running("worker")) for host in hosts]
        database, killed_at = open_database(Settings(database_url=url)), {}
        start = time.monotonic()
        while count_active(database):
            time.sleep(random.uniform(*KILL_EVERY_SECONDS))
            if count_active(database) > WORKERS:
                workers[victim := random.randrange(WORKERS)].kill()
                killed_at[workers[victim].pid] = time.time()
                workers[victim] = stack.enter_context(hosts[victim].running("worker"))
        print(f"{len(killed_at)} kills in {time.monotonic() - start:.0f} s")
        tally(database, killed_at)


def count_active(database: Database) -> int:
    with database.read() as session:
        return runs.count_active(session)


def tally(database: Database, killed_at: dict[int, float]) -> None:
    with database.read() as session:
        print("Runs:", dict(Counter(session.scalars(select(RunRow.state)))))
        for table in (ComparisonRow, SampleRow):
            jobs_by_rows = Counter(Counter(session.scalars(select(table.job_id))).values())
            print(f"Jobs by their number of {table.__tablename__}:", dict(jobs_by_rows))
        retried = session.scalars(select(JobRow).where(JobRow.attempt > 1)).all()
        waits = [
            job.started_at.timestamp()
            - max(at for pid, at in killed_at.items() if f":{pid} " in job.log)
            for job in retried
            if job.started_at
        ]
        print(
            f"{len(retried)} jobs ran again, at most {max(waits, default=0):.0f} s after the kill"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
