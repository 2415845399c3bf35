"""What the tables share. What queries filter by is a column; the rest of a row is a document."""

from datetime import datetime
from typing import Annotated, Any, ClassVar

from sqlalchemy import MetaData, String
from sqlalchemy.orm import DeclarativeBase, mapped_column

from torchtrend.model.build_specs import Channel
from torchtrend.model.builds import Build, BuildFacts
from torchtrend.model.cases import Case
from torchtrend.model.commits import Branch
from torchtrend.model.comparisons import Comparison, Kind
from torchtrend.model.decisions import Decision
from torchtrend.model.deltas import Mark
from torchtrend.model.findings import Finding, FindingKind
from torchtrend.model.mail import MailContent
from torchtrend.model.measurements import Measurement, Sample
from torchtrend.model.metrics import Metric
from torchtrend.model.options import Options
from torchtrend.model.regressions import RegressionState
from torchtrend.model.report import State, Summary
from torchtrend.model.testbeds import Testbed
from torchtrend.model.trends import Reading
from torchtrend.store.columns import Document, Moment, Words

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
        Channel: Words,
        datetime: Moment,
        **dict.fromkeys([State, Kind, RegressionState, Mark, Metric], String(16)),
        FindingKind: String(32),
        **{
            kind: Document(kind)
            for kind in [
                *(BuildFacts, Case, Comparison, Measurement, Options, Sample, Testbed),
                *(Branch, Build, Decision, MailContent, Reading),
                *(list[Build], list[Finding], list[Summary], list[int], list[str]),
            ]
        },
    }
