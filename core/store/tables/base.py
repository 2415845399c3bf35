"""What the tables share. What queries filter by is a column; the rest of a row is a document."""

from datetime import datetime
from typing import Annotated, Any, ClassVar

from sqlalchemy import MetaData, String
from sqlalchemy.orm import DeclarativeBase, mapped_column

from torchtrend.builds import Build, BuildFacts
from torchtrend.cases import Case
from torchtrend.letters import Letter
from torchtrend.measurements import Measurement, Sample
from torchtrend.options import Options
from torchtrend.regressions import Kind, RegressionState
from torchtrend.report import Comparison, Finding, FindingKind, State, Summary, Verdict
from torchtrend.steps import Mark
from torchtrend.store.columns import Document, Moment, Words
from torchtrend.testbeds import Testbed
from torchtrend.trends import Reading

Id = Annotated[int, mapped_column(primary_key=True)]
Key = Annotated[str, mapped_column(primary_key=True)]


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Words,
        datetime: Moment,
        **dict.fromkeys([State, Verdict, Kind, RegressionState, Mark], String(16)),
        FindingKind: String(32),
        **{
            kind: Document(kind)
            for kind in [
                *(BuildFacts, Case, Comparison, Measurement, Options, Sample, Testbed),
                *(Build, Letter, Reading),
                *(list[Build], list[Finding], list[Summary], list[int], list[str]),
            ]
        },
    }
