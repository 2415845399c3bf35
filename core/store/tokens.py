"""API tokens. They are long and random, so one round of SHA-256 is enough to store them safely."""

import hashlib
import re
import secrets

from sqlalchemy import select
from sqlalchemy.orm import Session

from torchtrend.errors import NotFoundError, UsageError, suggest_closest
from torchtrend.store import rows
from torchtrend.store.tables import TokenRow

HOW_TO_CREATE = (
    "Make one on the server with `torchtrend token create NAME`, or under Docker Compose with "
    "`docker compose exec server torchtrend token create NAME`."
)


def create(session: Session, name: str) -> str:
    if not re.fullmatch(r"[\w.@-]{1,64}", name):
        raise UsageError(f"{name!r} is not a token's name. Use letters, digits and . @ _ -")
    if session.get(TokenRow, name):
        raise UsageError(f"There is a token named {name} already. Revoke it, or choose another.")
    token = f"tt_{secrets.token_urlsafe(32)}"
    session.add(TokenRow(name=name, hash=_hash(token)))
    return token


def revoke(session: Session, name: str) -> None:
    known = {row.name: row for row in rows.list_all(session, TokenRow)}
    if name not in known:
        raise NotFoundError(f"There is no token of that name.{suggest_closest(name, known)}")
    session.delete(known[name])


def is_valid(session: Session, token: str) -> bool:
    return session.scalar(select(TokenRow.name).where(TokenRow.hash == _hash(token))) is not None


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
