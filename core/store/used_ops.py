"""Which ops the team's own cases use, so that results which touch them can come first."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from torchtrend.model.cases import Case
from torchtrend.model.comparisons import Comparison
from torchtrend.store import rows
from torchtrend.store.tables import UsedOpRow


def save(session: Session, used: Mapping[Case, Collection[str]]) -> None:
    """Store the ops of cases, which go by their names in the history."""
    for case, ops in used.items():
        key = {"origin": case.project or case.source, "case": case.name}
        session.execute(delete(UsedOpRow).filter_by(**key))
        rows.add_missing(session, UsedOpRow, [{"op": _name(op), **key} for op in sorted(ops)])


def _users(session: Session, ops: Iterable[str | None]) -> dict[str, list[str]]:
    """Return the cases that use each op. "aten::linalg_norm" and "linalg.norm" are one op."""
    names, by_name = {op: _name(op) for op in ops if op}, defaultdict(list)
    query = select(UsedOpRow.op, UsedOpRow.case).where(UsedOpRow.op.in_(set(names.values())))
    for name, case in session.execute(query.distinct().order_by(UsedOpRow.case)) if names else ():
        by_name[name].append(case)
    return {op: by_name[name] for op, name in names.items() if name in by_name}


def with_users(session: Session, comparisons: Iterable[Comparison]) -> list[Comparison]:
    """Give each comparison that moved the users of its op, and of the op to blame."""
    with_ops = [
        (comparison, [comparison.op, comparison.blamed_op] if comparison.is_notable else [])
        for comparison in comparisons
    ]
    known = _users(session, (op for _, ops in with_ops for op in ops))
    return [
        replace(comparison, used_by=cases)
        if (cases := sorted({case for op in ops for case in known.get(op or "", ())}))
        else comparison
        for comparison, ops in with_ops
    ]


def _name(op: str) -> str:
    return op.removeprefix("aten::").replace(".", "_")
