"""The ops that a team's own cases use."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "used_ops",
        sa.Column("op", sa.Text, nullable=False),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("case", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("op", "origin", "case", name="pk_used_ops"),
    )
