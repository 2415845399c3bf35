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
    for case, ops in used.items():
        key = {"origin": case.project or case.source, "case": case.name}
        session.execute(delete(UsedOpRow).filter_by(**key))
        rows.add_missing(session, UsedOpRow, [{"op": _name(op), **key} for op in sorted(ops)])


def users(session: Session, ops: Iterable[str | None]) -> dict[str, list[str]]:
    """By op, as it was given: "aten::linalg_norm" and "linalg.norm" are one."""
    names, found = {op: _name(op) for op in ops if op}, defaultdict(list)
    query = select(UsedOpRow.op, UsedOpRow.case).where(UsedOpRow.op.in_(set(names.values())))
    for name, case in session.execute(query.distinct().order_by(UsedOpRow.case)) if names else ():
        found[name].append(case)
    return {op: found[name] for op, name in names.items() if name in found}


def marked(session: Session, found: Iterable[Comparison]) -> list[Comparison]:
    """Those that moved get the users of their op, and of the op to blame."""
    its_ops = [(one, [one.op, one.blamed_op] if one.is_notable else []) for one in found]
    known = users(session, (op for _, ops in its_ops for op in ops))
    return [
        replace(one, used_by=cases)
        if (cases := sorted({case for op in ops for case in known.get(op or "", ())}))
        else one
        for one, ops in its_ops
    ]


def _name(op: str) -> str:
    return op.removeprefix("aten::").replace(".", "_")
