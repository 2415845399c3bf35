"""Runs, their jobs and results, workers and tokens."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "bisections",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("state", sa.String(16), nullable=False, index=True),
        sa.Column("local", sa.Boolean, nullable=False),
        sa.Column("builds", sa.JSON, nullable=False),
        sa.Column("ready", sa.JSON, nullable=False),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("state", sa.String(16), nullable=False, index=True),
        sa.Column("local", sa.Boolean, nullable=False),
        sa.Column("builds", sa.JSON, nullable=False),
        sa.Column("selectors", sa.JSON, nullable=False),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("cases", sa.Integer, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("pruned", sa.Boolean, nullable=False),
        sa.Column("bisection_id", sa.Integer, sa.ForeignKey("bisections.id"), index=True),
        sa.Column("confirms_id", sa.Integer, sa.ForeignKey("runs.id"), index=True),
        sa.Column("checked", sa.JSON),
        sa.Column("watch_id", sa.Integer),
        sa.Column("unreviewed", sa.Boolean, nullable=False, index=True),
        sa.Column("unserved_since", MOMENT),
        sa.Column("stall_told", sa.Boolean, nullable=False),
        sa.Column("pool", sa.Text),
        sa.Column("testbed", sa.JSON),
        sa.Column("summaries", sa.JSON, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("idempotency_key", sa.Text, unique=True),
        sa.Column("request_hash", sa.Text),
        sa.Column("created_at", MOMENT, nullable=False),
        sa.Column("finished_at", MOMENT),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run_id", sa.Integer, _owner("runs"), nullable=False, index=True),
        sa.Column("state", sa.String(16), nullable=False, index=True),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("losses", sa.Integer, nullable=False),
        sa.Column("budget_seconds", sa.Double),
        sa.Column("worker", sa.Text),
        sa.Column("progress", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("notes", sa.JSON, nullable=False),
        sa.Column("findings", sa.JSON, nullable=False),
        sa.Column("log", sa.Text, nullable=False),
        sa.Column("started_at", MOMENT),
        sa.Column("seconds", sa.Double),
        sa.Column("touched_at", MOMENT, nullable=False),
    )
    _table_of_job(
        "cases",
        sa.Column("name", sa.Text, primary_key=True, index=True),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("revision", sa.Text, nullable=False),
        sa.Column("op", sa.Text, index=True),
        sa.Column("case", sa.JSON, nullable=False),
    )
    _table_of_job(
        "environments",
        sa.Column("build", sa.Text, primary_key=True),
        sa.Column("facts", sa.JSON),
        sa.Column("lock", sa.Text),
        sa.Column("error", sa.Text),
    )
    _table_of_job(
        "measurements",
        sa.Column("case", sa.Text, primary_key=True),
        sa.Column("build", sa.Text, primary_key=True),
        sa.Column("measurement", sa.JSON, nullable=False),
    )
    _table_of_job(
        "samples",
        sa.Column("case", sa.Text, primary_key=True),
        sa.Column("build", sa.Text, primary_key=True),
        sa.Column("round", sa.Integer, primary_key=True),
        sa.Column("sample", sa.JSON, nullable=False),
    )
    _table_of_job(
        "comparisons",
        sa.Column("case", sa.Text, primary_key=True, index=True),
        sa.Column("baseline", sa.Text, primary_key=True),
        sa.Column("candidate", sa.Text, primary_key=True),
        sa.Column("verdict", sa.String(16), nullable=False),
        sa.Column("ratio", sa.Double),
        sa.Column("comparison", sa.JSON, nullable=False),
    )
    _table_of_job(
        "reproducers",
        sa.Column("case", sa.Text, primary_key=True),
        sa.Column("program", sa.Text, nullable=False),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("pool", sa.Text, nullable=False),
        sa.Column("device", sa.Text, nullable=False),
        sa.Column("testbed", sa.JSON, nullable=False),
        sa.Column("seen_at", MOMENT, nullable=False),
    )
    op.create_table(
        "tokens",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("hash", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", MOMENT, nullable=False),
    )


def _owner(table: str) -> sa.ForeignKey:
    return sa.ForeignKey(f"{table}.id", ondelete="CASCADE")


def _table_of_job(name: str, *columns: sa.Column[Any]) -> None:
    job = sa.Column("job_id", sa.Integer, _owner("jobs"), primary_key=True)
    op.create_table(name, job, *columns)
