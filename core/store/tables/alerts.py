"""What a team sets up once: rules, watches and subscriptions; and the mail that comes of them."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from torchtrend.model.build_specs import Channel
from torchtrend.model.mail import MailContent
from torchtrend.model.metrics import Metric
from torchtrend.store.columns import now
from torchtrend.store.tables.base import Base, Id, Key

NO_ID_TWICE = {"sqlite_autoincrement": True}  # for tables whose rows can be deleted


class RuleRow(Base):
    __tablename__ = "rules"
    __table_args__ = NO_ID_TWICE

    id: Mapped[Id]
    pattern: Mapped[str]
    muted: Mapped[bool | None]
    threshold: Mapped[float | None]
    metric: Mapped[Metric | None]
    note: Mapped[str]


class WatchRow(Base):
    __tablename__ = "watches"
    __table_args__ = NO_ID_TWICE

    id: Mapped[Id]
    channel: Mapped[Channel]
    variant: Mapped[str | None]
    branch: Mapped[str | None]  # of a project, which it follows in place of a channel
    head: Mapped[str | None]  # the last commit of that which it has dealt with
    notice: Mapped[str | None]  # what it did about the branch being rewritten
    workloads: Mapped[list[str]]
    device: Mapped[str]
    pool: Mapped[str | None]
    threads: Mapped[int]
    plain_threads: Mapped[bool] = mapped_column(default=False)  # see `Plain`
    plain_cards: Mapped[bool] = mapped_column(default=False)
    backfill: Mapped[int]
    poll_seconds: Mapped[int]
    paused: Mapped[bool]
    next_poll_at: Mapped[datetime] = mapped_column(default=now)
    polled_at: Mapped[datetime | None]  # when the index last answered
    error: Mapped[str | None]
    failing_since: Mapped[datetime | None]
    failure_told: Mapped[bool] = mapped_column(default=False)
    end_told: Mapped[bool] = mapped_column(default=False)  # that its variant has ended
    created_at: Mapped[datetime] = mapped_column(default=now, nullable=True)  # never null


class WatchedRow(Base):
    """A version that a watch has dealt with. The key is what makes that happen once."""

    __tablename__ = "watched"

    watch_id: Mapped[int] = mapped_column(
        ForeignKey("watches.id", ondelete="CASCADE"), primary_key=True
    )
    version: Mapped[Key]


class SubscriptionRow(Base):
    __tablename__ = "subscriptions"
    __table_args__ = NO_ID_TWICE

    id: Mapped[Id]
    email: Mapped[str]
    pattern: Mapped[str]
    device: Mapped[str | None]
    min_change: Mapped[float]


class OptOutRow(Base):
    """An address that has unsubscribed. It gets only what it subscribes to afterwards."""

    __tablename__ = "opt_outs"

    email: Mapped[Key]  # in lower case


class MailRow(Base):
    __tablename__ = "outbox"

    id: Mapped[Id]
    state: Mapped[str] = mapped_column(index=True)
    recipient: Mapped[str | None]  # an address, or a webhook's name
    webhook: Mapped[str | None]  # a hash of its address; None for a mail
    # The ids of those that asked for it. Empty if only TORCHTREND_ALERT_TO did, and None if it
    # depends on no subscription.
    subscriptions: Mapped[list[int] | None]
    content: Mapped[MailContent] = mapped_column("letter")
    message_id: Mapped[str]
    token: Mapped[str] = mapped_column(unique=True)  # whoever has it can unsubscribe the recipient
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    next_attempt_at: Mapped[datetime] = mapped_column(default=now)
    sent_at: Mapped[datetime | None]
