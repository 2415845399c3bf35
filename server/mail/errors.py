"""The one way in which an attempt to deliver fails."""

from torchtrend.errors import TorchtrendError


class NotSent(TorchtrendError):
    """Its text is stored and shown, so it must hold no secret."""

    def __init__(self, reason: str, *, for_good: bool = False, wait_seconds: int = 0) -> None:
        """`wait_seconds` is how long the receiver has asked to be left alone."""
        super().__init__(reason)
        self.for_good, self.wait_seconds = for_good, wait_seconds
