"""Comparisons in one shape, in which time is a metric and causes and failures are typed.

It works on plain JSON and imports nothing of the product, so that it means the same for ever.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

Json = dict[str, Any]

VERDICTS = {"slower": "worse", "faster": "better", "same": "same", "unsure": "unsure"}
BEFORE_TIME = ("memory_growth", "device_growth", "drift")
UNCHANGED = ["case", "workload", "op", "family", "baseline", "candidate"]
UNCHANGED += ["phases", "took_turns", "used_by"]
DIAGNOSIS = ["ops", "unexplained_seconds", "native", "native_op", "native_missing", "commits"]
DIAGNOSIS += ["minimal", "minimal_missing", "remedies", "tried"]
DISK_FULL = "disk is full|No space left on device|Disk quota exceeded"


def upgrade() -> None:
    runs = sa.table("runs", sa.column("id"), sa.column("options", sa.JSON))
    jobs = sa.table("jobs", sa.column("id"), sa.column("run_id"))
    options_of_run: dict[int, Json] = dict(op.get_bind().execute(runs.select()).all())
    run_of_job: dict[int, int] = dict(op.get_bind().execute(jobs.select()).all())
    notes: dict[int, list[str]] = defaultdict(list)  # by job

    def of_a_comparison(row: Json) -> Json:
        notes[row["job_id"]] += _grown_peak(row["comparison"]) if not row["for_decision"] else []
        options = options_of_run[run_of_job[row["job_id"]]]
        return {"comparison": _comparison(row["comparison"], options)}

    def of_a_regression(row: Json) -> Json:
        return {"comparison": _comparison(row["comparison"], options_of_run[row["run_id"]])}

    def of_a_job(row: Json) -> Json:
        """A finding or a flag that no longer exists stays readable as a note of its job."""
        dropped = [item for item in row["findings"] if item["kind"] == "slow_first_call"]
        texts = [f"{item['case']} in {item['build']}: {item['message']}" for item in dropped]
        return {
            "findings": [item for item in row["findings"] if item not in dropped],
            "notes": [*row["notes"], *notes[row["id"]], *texts],
            "disk_full": bool(re.search(DISK_FULL, row["error"] or "")),
        }

    disk_full = sa.Column("disk_full", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("jobs", disk_full)
    _rewrite("comparisons", of_a_comparison)
    _rewrite("regressions", of_a_regression)
    _rewrite("jobs", of_a_job)
    _rewrite("measurements", lambda row: {"measurement": _measurement(row["measurement"])})
    _rewrite("readings", lambda row: {"reading": _reading(row["reading"])})
    op.execute("DELETE FROM findings WHERE kind = 'slow_first_call'")  # copies of the jobs'
    op.execute(
        "UPDATE watches SET created_at = coalesce(failing_since, CURRENT_TIMESTAMP) "
        "WHERE created_at IS NULL"
    )
    # The programs of an older watch keep its threads and its device.
    for name in ("plain_threads", "plain_cards"):
        flag = sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        op.add_column("watches", flag)
    # These repeat what a comparison holds, and no query reads them.
    for table, column in [
        ("comparisons", "verdict"),
        ("comparisons", "ratio"),
        ("links", "verdict"),
    ]:
        op.drop_column(table, column)


def _rewrite(name: str, new_values: Callable[[Json], Json]) -> None:
    """Update every row of a table, a page at a time, since a history can outgrow memory."""
    connection = op.get_bind()
    table = sa.Table(name, sa.MetaData(), autoload_with=connection)
    key = list(table.primary_key)
    update = table.update().where(*(column == sa.bindparam(f"_{column.name}") for column in key))
    page = first_page = table.select().order_by(*key).limit(1000)
    while rows := [dict(row) for row in connection.execute(page).mappings()]:
        changed = [
            values | {f"_{column.name}": row[column.name] for column in key}
            for row in rows
            if not (values := new_values(row)).items() <= row.items()
        ]
        if changed:
            connection.execute(update, changed)
        page = first_page.where(sa.tuple_(*key) > tuple(rows[-1][column.name] for column in key))


def _comparison(old: Json, options: Json) -> Json:
    threshold = old.get("threshold") or options.get("thresholds", {}).get(old["case"])
    threshold = threshold or options["threshold"]
    program = dict(old.get("program") or {})
    doubt = program.pop("doubt", None)
    return {
        **{name: old[name] for name in UNCHANGED if name in old},
        "threshold": threshold,
        "results": _results(old.get("outputs"), old.get("difference")),
        "changes": {change["metric"]: change for change in _changes(old, threshold)},
        "causes": dict(_causes(old)),
        "diagnosis": {name: old[name] for name in DIAGNOSIS if name in old},
        "failure": _failure(old) if old.get("error") else None,
        "doubt": doubt,
        "program": program or None,
        "baseline_timing": _timing(old, "baseline"),
        "candidate_timing": _timing(old, "candidate"),
        "throttled": "throttled" in (old.get("reason") or ""),
    }


def _changes(old: Json, threshold: float) -> list[Json]:
    others = [
        {name: value for name, value in change.items() if name not in ("unit", "cause")}
        for change in old.get("metrics", [])
    ]
    if not old["ratio"] or not old["baseline_seconds"]:
        return others
    # Some releases stored each build's own time, which need not give the paired ratio.
    baseline = old["baseline_seconds"]
    low, high = (None if old[end] is None else baseline * (old[end] - 1) for end in ("low", "high"))
    time = {
        "metric": "time",
        "baseline": baseline,
        "candidate": baseline * old["ratio"],
        "verdict": VERDICTS[old["verdict"]],
        "low": low,
        "high": high,
        "floor": threshold * baseline,
        "trials": old["rounds"],
        "screened": old.get("screened", False),
        "unsettled": _unsettled(old) if old["verdict"] == "unsure" else None,
    }
    first = [change for change in others if change["metric"] in BEFORE_TIME]
    return [*first, time, *others[len(first) :]]


def _unsettled(old: Json) -> Json | None:
    reason = old.get("reason") or ""
    if old.get("screened") or (old.get("program") or {}).get("doubt"):
        return None
    if old["rounds"] < 6:
        return {"why": "few_rounds", "more_rounds_help": True}
    wider = re.search(r"a threshold of (\d+) %", reason)
    return {
        "why": "near_threshold" if "close to" in reason else "noise",
        "more_rounds_help": "quieter machine" not in reason,
        "wider_threshold": int(wider[1]) / 100 if wider else None,
    }


def _causes(old: Json) -> Iterator[tuple[str, Json]]:
    """Yield each cause with its metric. Only the sentences were stored, so they are kept."""
    for change in old.get("metrics", []):
        if change.get("cause"):
            yield change["metric"], {"kind": "recorded", "text": change["cause"]}
    if not (text := old.get("cause") or old.get("hidden_loss")):
        return
    steps = [change for change in old.get("metrics", []) if change["metric"] == "step"]
    of_a_step = "times of one step" in text or any(step.get("cause") == text for step in steps)
    blaming = re.sub(r"^It [^.]+, which may be why it is slower\. ", "", text)
    # A pruned run has lost its ops, but its sentence begins with the one to blame.
    names = [op["op"] for op in old.get("ops", [])[:1]] or re.findall(r"^\w+::\w+", blaming)
    cause = {
        "kind": "recorded",
        "text": text,
        "op": next((name for name in names if blaming.startswith(name)), None),
        "hidden": not old.get("cause"),
    }
    yield "step" if of_a_step else "time", cause


def _failure(old: Json) -> Json:
    baseline, candidate = old["baseline"], old["candidate"]
    builds, text = [candidate], old["error"]
    for named in ([baseline, candidate], [baseline], [candidate]):
        if old["error"].startswith(prefix := f"In {' and '.join(named)}: "):
            builds, text = named, old["error"].removeprefix(prefix)
            break
    reason, _, traceback = text.partition("\n")
    mended = builds == [baseline] and old.get("candidate_first_call_seconds") is not None
    return {
        "failure": {"verdict": old["verdict"], "reason": reason, "traceback": traceback},
        "builds": builds,
        "works_in": baseline if old["newly_fails"] else candidate if mended else None,
    }


def _timing(old: Json, side: str) -> Json | None:
    timing = {
        name: old.get(f"{side}_{name}") for name in ("seconds", "host_seconds", "device_seconds")
    }
    return timing if timing["seconds"] is not None else None


def _grown_peak(old: Json) -> list[str]:
    has_the_metric = any(change["metric"] == "peak_memory" for change in old.get("metrics", []))
    if not old.get("memory_grew") or has_the_metric:
        return []
    before, after = (old[f"{side}_peak_bytes"] / 2**20 for side in ("baseline", "candidate"))
    return [
        f"The peak memory of {old['case']} grew from {before:.1f} MiB in {old['baseline']} "
        f"to {after:.1f} MiB in {old['candidate']}."
    ]


def _results(outputs: str | None, difference: str | None) -> Json | None:
    verdict = {"agree": "round_off", "differ": "changed"}.get(outputs or "")
    return {"verdict": verdict, "reason": difference or None} if verdict else None


def _measurement(old: Json) -> Json:
    old = dict(old)
    outputs, differences = old.pop("outputs", {}), old.pop("differences", {})
    checks = {build: _results(outputs[build], differences.get(build)) for build in outputs}
    old["results"] = {build: check for build, check in checks.items() if check}
    if not old.get("program"):
        return old
    program = dict(old["program"])
    doubt = program.pop("doubt", None)
    return old | {"program": program, "doubt": doubt}


def _reading(old: Json) -> Json:
    return old | {"failure": old["gap"].partition(":")[0]} if old.get("gap") else old
