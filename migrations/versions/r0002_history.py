"""Series and regressions; rules, watches, subscriptions and the outbox."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    _series()
    _regressions()
    _watches()
    _mail()


def _series() -> None:
    op.create_table(
        "builds",
        _id(),
        _column("key", sa.Text, unique=True),
        _column("version", sa.Text),
        sa.Column("git", sa.Text),
        _column("request", sa.JSON),
    )
    op.create_table(
        "testbeds",
        _id(),
        _column("key", sa.Text, unique=True),
        _column("device", sa.Text),
        _column("hold_heap", sa.Boolean),
        _column("testbed", sa.JSON),
    )
    op.create_table(
        "series",
        _id(),
        _column("name", sa.Text),
        _column("revision", sa.Text),
        _refers("testbed_id", "testbeds"),
        _column("workload", sa.Text, index=True),
        sa.Column("op", sa.Text, index=True),
        sa.Column("family", sa.Text),
        _column("case", sa.JSON),
        sa.UniqueConstraint("name", "revision", "testbed_id"),
    )
    op.create_table(
        "readings",
        _refers("series_id", "series", primary_key=True),
        _refers("build_id", "builds", primary_key=True),
        _refers("run_id", "runs"),
        _column("reading", sa.JSON),
    )
    op.create_table(
        "links",
        _refers("series_id", "series", primary_key=True),
        _refers("candidate_id", "builds", primary_key=True, index=True),
        _refers("baseline_id", "builds", primary_key=True),
        _refers("run_id", "runs", primary_key=True),
        _column("verdict", sa.String(16)),
        _column("centre", sa.Double),
        _column("radius", sa.Double),
    )


def _regressions() -> None:
    op.create_table(
        "regressions",
        _id(),
        _refers("series_id", "series", index=True),
        _column("kind", sa.String(16)),
        _column("state", sa.String(16), index=True),
        _refers("baseline_id", "builds"),
        _refers("candidate_id", "builds"),
        sa.Column("fixed_in_id", sa.Integer, sa.ForeignKey("builds.id")),
        _column("op", sa.Text),
        sa.Column("ratio", sa.Double),
        _column("released", sa.Boolean),
        _column("gradual", sa.Boolean),
        _column("recovering", sa.Boolean),
        _column("seen", sa.Integer),
        _column("note", sa.Text),
        _refers("run_id", "runs"),
        _column("comparison", sa.JSON),
        _column("created_at", MOMENT),
    )
    op.create_table(
        "events",
        _id(),
        _refers("regression_id", "regressions", index=True),
        _column("at", MOMENT),
        _column("what", sa.Text),
        _column("text", sa.Text),
        sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id")),
    )
    op.create_table(
        "rules",
        _id(),
        _column("pattern", sa.Text),
        sa.Column("muted", sa.Boolean),
        sa.Column("threshold", sa.Double),
        _column("note", sa.Text),
        sqlite_autoincrement=True,
    )


def _watches() -> None:
    op.create_table(
        "watches",
        _id(),
        _column("channel", sa.Text),
        sa.Column("variant", sa.Text),
        _column("workloads", sa.JSON),
        _column("device", sa.Text),
        sa.Column("pool", sa.Text),
        _column("threads", sa.Integer),
        _column("backfill", sa.Integer),
        _column("poll_seconds", sa.Integer),
        _column("paused", sa.Boolean),
        _column("next_poll_at", MOMENT),
        sa.Column("polled_at", MOMENT),
        sa.Column("error", sa.Text),
        sa.Column("failing_since", MOMENT),
        _column("failure_told", sa.Boolean),
        sqlite_autoincrement=True,
    )
    owner = sa.ForeignKey("watches.id", ondelete="CASCADE")
    op.create_table(
        "watched",
        sa.Column("watch_id", sa.Integer, owner, primary_key=True),
        sa.Column("version", sa.Text, primary_key=True),
    )


def _mail() -> None:
    op.create_table(
        "subscriptions",
        _id(),
        _column("email", sa.Text),
        _column("pattern", sa.Text),
        sa.Column("device", sa.Text),
        _column("min_change", sa.Double),
        sqlite_autoincrement=True,
    )
    op.create_table("opt_outs", sa.Column("email", sa.Text, primary_key=True))
    op.create_table(
        "outbox",
        _id(),
        _column("state", sa.Text, index=True),
        sa.Column("recipient", sa.Text),
        _column("letter", sa.JSON),
        _column("message_id", sa.Text),
        _column("token", sa.Text, unique=True),
        _column("attempts", sa.Integer),
        sa.Column("error", sa.Text),
        _column("created_at", MOMENT),
        _column("next_attempt_at", MOMENT),
        sa.Column("sent_at", MOMENT),
    )


def _id() -> sa.Column[int]:
    return sa.Column("id", sa.Integer, primary_key=True)


def _column(name: str, *arguments: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *arguments, nullable=False, **options)


def _refers(name: str, table: str, **options: Any) -> sa.Column[Any]:
    return _column(name, sa.Integer, sa.ForeignKey(f"{table}.id"), **options)
