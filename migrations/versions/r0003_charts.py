"""Placings, steps and findings. The server fills them in for the runs that exist already."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column(
        "runs", sa.Column("charted", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.create_index("ix_runs_charted", "runs", ["charted"])
    op.add_column("jobs", sa.Column("expected_at", sa.DateTime(timezone=True)))
    op.create_table(
        "placings",
        _refers("testbed_id", "testbeds", key=True),
        _refers("build_id", "builds", key=True),
        _refers("run_id", "runs", key=True),
        sa.Column("name", sa.Text, nullable=False),
    )
    op.create_table(
        "steps",
        _refers("testbed_id", "testbeds", key=True),
        _refers("build_id", "builds", key=True),
        sa.Column("case", sa.Text, primary_key=True),
        _refers("series_id", "series"),
        sa.Column("family", sa.Text, nullable=False),
        sa.Column("op", sa.Text, nullable=False),
        _refers("baseline_id", "builds"),
        sa.Column("mark", sa.String(16), nullable=False),
        sa.Column("ratio", sa.Double),
        sa.Column("chained", sa.Boolean, nullable=False),
    )
    op.create_table(
        "findings",
        _refers("series_id", "series", key=True),
        sa.Column("kind", sa.String(32), primary_key=True),
        _refers("build_id", "builds", key=True),
        sa.Column("message", sa.Text, nullable=False),
        _refers("run_id", "runs"),
    )
    op.create_index("ix_findings_build_id", "findings", ["build_id"])


def _refers(name: str, table: str, key: bool = False) -> sa.Column[int]:
    refers = sa.ForeignKey(f"{table}.id")
    return sa.Column(name, sa.Integer, refers, nullable=False, primary_key=key)
