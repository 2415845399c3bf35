"""What a run's decision rests on, and regressions that no check has settled yet."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for table, name in [("runs", "unreadable"), ("comparisons", "for_decision")]:
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_table(
        "unconfirmed",
        _refers("series_id", "series", key=True),
        _refers("baseline_id", "builds", key=True),
        _refers("candidate_id", "builds", key=True),
        sa.Column("kind", sa.String(16), primary_key=True),
        _refers("run_id", "runs"),
        sa.Column("ratio", sa.Double),
        sa.Column("status", sa.Text, nullable=False),
    )


def _refers(name: str, table: str, key: bool = False) -> sa.Column[int]:
    refers = sa.ForeignKey(f"{table}.id")
    return sa.Column(name, sa.Integer, refers, nullable=False, primary_key=key)
