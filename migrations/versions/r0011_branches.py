"""Runs that came in a bundle, and watches that follow a branch of a project."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    for table, name in [("runs", "imported"), ("builds", "dropped")]:
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("testbeds", sa.Column("branch", sa.JSON))
    for name in ("branch", "head", "notice"):
        op.add_column("watches", sa.Column(name, sa.Text))
