"""One link for a case between two builds, and programs that go by their projects.

Links follow from stored comparisons, so they are dropped here. The server makes them anew for
each run that is not marked as charted. It does the same for the series of programs and snippets,
which get new names, unless a regression holds them.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

BUILT_IN = "torchtrend.workloads"


def upgrade() -> None:
    op.drop_table("steps")
    op.drop_table("links")
    _create_links()
    op.add_column("runs", sa.Column("decision", sa.JSON))
    op.add_column("unconfirmed", sa.Column("blamed_op", sa.Text))
    op.add_column("series", sa.Column("name_in_runs", sa.Text, nullable=False, server_default=""))
    op.add_column("series", sa.Column("own", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("ix_series_name_in_runs", "series", ["name_in_runs"])
    tables = sa.MetaData()
    tables.reflect(op.get_bind())
    _update_series(tables.tables)
    _mark_own_comparisons(tables.tables)
    op.execute(tables.tables["runs"].update().values(charted=False))


def _create_links() -> None:
    def refers(name: str, table: str, **options: Any) -> sa.Column[int]:
        return sa.Column(name, sa.Integer, sa.ForeignKey(f"{table}.id"), nullable=False, **options)

    required: dict[Any, list[str]] = {
        sa.Text: ["baseline", "candidate", "family", "op", "marks", "worse_in"],
        sa.Boolean: ["is_delta", "mirrored", "own", "mended"],
    }
    op.create_table(
        "links",
        refers("testbed_id", "testbeds", primary_key=True),
        refers("candidate_id", "builds", primary_key=True),
        sa.Column("case", sa.Text, primary_key=True, index=True),
        refers("baseline_id", "builds", primary_key=True),
        refers("series_id", "series"),
        refers("run_id", "runs"),
        refers("job_id", "jobs"),
        *(sa.Column(name, kind, nullable=False) for kind in required for name in required[kind]),
        sa.Column("speed_mark", sa.String(16)),
        *(sa.Column(name, sa.Double) for name in ("ratio", "low", "high")),
        sa.Column("blamed_op", sa.Text, index=True),
    )


def _is_own(case: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    source: sa.ColumnElement[str] = case["source"].as_string()
    return ~source.startswith(BUILT_IN)


def _update_series(tables: dict[str, sa.Table]) -> None:
    series = tables["series"]
    op.execute(series.update().values(name_in_runs=series.c.name, own=_is_own(series.c.case)))
    held = sa.union(
        *(sa.select(tables[name].c.series_id) for name in ("regressions", "unconfirmed"))
    )
    query = sa.select(series.c.id, series.c.case).where(series.c.own, series.c.id.not_in(held))
    for id, case in op.get_bind().execute(query).all():
        if case.get("program") or case["workload"] == "snippet":
            for table in (tables["readings"], tables["findings"]):
                op.execute(table.delete().where(table.c.series_id == id))
            op.execute(series.delete().where(series.c.id == id))


def _mark_own_comparisons(tables: dict[str, sa.Table]) -> None:
    cases, comparisons, connection = tables["cases"], tables["comparisons"], op.get_bind()
    own = sa.select(cases.c.job_id, cases.c.name).where(_is_own(cases.c.case))
    for job_id, name in connection.execute(own).all():
        of_case = comparisons.c.job_id == job_id, comparisons.c.case == name
        for row in connection.execute(comparisons.select().where(*of_case)).all():
            pair = comparisons.c.baseline == row.baseline, comparisons.c.candidate == row.candidate
            update = comparisons.update().where(*of_case, *pair)
            connection.execute(update.values(comparison=row.comparison | {"own": True}))
