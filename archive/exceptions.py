"""Exceptions for lookups that match nothing and erasures that cannot complete.

The API derives problem URNs from class names, so renaming a class changes the API.
"""

from typing import Any

from lineage.exceptions import Error, InvalidRequest, OnHold, Pending


class NothingMatched(InvalidRequest):
    """No subject, thread, hold or request has this key."""


class ErasureIncomplete(Error):
    """There is no receipt yet. `request` is the `RightsRequest`, which stays open."""

    def __init__(self, message: str, request: Any = None) -> None:
        super().__init__(message)
        self.request = request


class Unfinished(ErasureIncomplete, Pending):
    """The erasure awaits approval, is still running, or had a failure. Upkeep retries it."""


class Held(ErasureIncomplete, OnHold):
    """A hold blocks the entire erasure, which resumes when the hold is released."""


class PartlyHeld(Held, Pending):
    """Only held threads remain. The erasure resumes when their holds are released."""
