"""Webhooks in the outbox, who asked for a mail, and a watch's start and ended variant."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("outbox", sa.Column("webhook", sa.Text))
    op.add_column("outbox", sa.Column("subscriptions", sa.JSON))
    op.add_column("watches", sa.Column("created_at", sa.DateTime(timezone=True)))
    op.add_column(
        "watches", sa.Column("end_told", sa.Boolean, nullable=False, server_default=sa.false())
    )
