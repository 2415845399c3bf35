"""The regression that a run measures again, and the code of a faster variant."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("runs", sa.Column("regression_id", sa.Integer))
    op.add_column("findings", sa.Column("variant", sa.Text))
    op.add_column("findings", sa.Column("code", sa.Text))
