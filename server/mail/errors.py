"""The error of a delivery that failed."""

from torchtrend.errors import TorchtrendError


class NotSent(TorchtrendError):
    """A message was not delivered. The reason is stored and shown, so it must hold no secret."""

    def __init__(self, reason: str, *, permanent: bool = False, wait_seconds: int = 0) -> None:
        super().__init__(reason)
        self.permanent = permanent  # true if a retry cannot help
        self.wait_seconds = wait_seconds  # how long the receiver asked us to wait before a retry
