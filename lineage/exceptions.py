"""Muniment's exceptions. Their messages never contain message content."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID


class Error(Exception):
    """The base class of all Muniment's exceptions."""


class InvalidRequest(Error):
    """The input is malformed or exceeds a limit. Nothing was written."""


class NotRecorded(Error):
    """The record could not be made durable, so the call must not be sent."""


class Unavailable(Error):
    """The call does not exist, or its input cannot be proven."""


class OnHold(Error):
    """A hold protects this data from deletion."""


class Restricted(Error):
    """The data is stored, but a restriction forbids its use."""


class Erased(Error):
    """The thread or subject has been erased, or is being erased."""


class Pending(Error):
    """An erasure has started and has not finished."""


class TurnRefused(Error):
    """A turn was refused. Its message is not stored, so offer `text` to the user again."""

    def __init__(self, reason: str, text: str = "") -> None:
        super().__init__(reason)
        self.text = text


class Conflict(TurnRefused):
    """Another turn holds the thread's lease."""

    def __init__(
        self, reason: str, text: str = "", messages: Sequence[Any] = (), retry_after: float = 0
    ) -> None:
        super().__init__(reason, text)
        self.messages = messages
        """The thread's latest `Message` rows, oldest first."""
        self.retry_after = retry_after
        """The seconds until the lease expires."""


class Duplicate(Conflict):
    """A call with this idempotency key exists. Its message is stored: do not offer it again."""

    call_id: UUID
    status: str
    replies: Sequence[Any]
    """The `Message` rows of that call's replies. Empty while the call is in progress."""


class Overflow(TurnRefused):
    """The turn does not fit the model's context window."""

    def __init__(self, reason: str, text: str = "", budget: int = 0) -> None:
        super().__init__(reason, text)
        self.budget = budget
        """The maximum input tokens: the context window minus the tokens reserved for the reply."""
