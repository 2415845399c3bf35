"""What a mail says, before it has a form."""

from dataclasses import dataclass, field

from torchtrend.model.regressions import News, Regression


@dataclass(frozen=True)
class MailItem:
    """The worst of some cases that moved together."""

    news: News
    regression: Regression
    others: int = 0
    remark: str | None = None

    @property
    def tag(self) -> str:
        return "already fixed" if self.regression.fixed_in and self.news != "fixed" else self.news


@dataclass(frozen=True)
class MailContent:
    subject: str
    lines: list[str] = field(default_factory=list)  # paragraphs that come before the items
    items: list[MailItem] = field(default_factory=list)
    left_out: int = 0  # regressions with news that no item stands for
    run: int | None = None
    decision: str | None = None  # the run's, which heads the body
