"""The metric that a rule is about, and the one that a bisection follows."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("rules", sa.Column("metric", sa.String(16)))
    op.add_column("bisections", sa.Column("metric", sa.String(16)))
