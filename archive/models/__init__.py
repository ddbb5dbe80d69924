from archive.models import guards  # noqa: F401
from archive.models.access_log import Access
from archive.models.maintenance import ChoreRun, Sweep
from archive.models.outbox import Notice
from archive.models.protections import Hold, Restriction
from archive.models.receipts import Receipt
from archive.models.requests import (
    ApprovalRule,
    ErasedThread,
    Ground,
    Reason,
    Refusal,
    RightsRequest,
)
from archive.models.retention import PayloadExpiry, Schedule, Stub
from archive.models.seals import Checkpoint, Disposal, Finding, Leaf, Salt, Verification

__all__ = [
    "Access",
    "ApprovalRule",
    "Checkpoint",
    "ChoreRun",
    "Disposal",
    "ErasedThread",
    "Finding",
    "Ground",
    "Hold",
    "Leaf",
    "Notice",
    "PayloadExpiry",
    "Reason",
    "Receipt",
    "Refusal",
    "Restriction",
    "RightsRequest",
    "Salt",
    "Schedule",
    "Stub",
    "Sweep",
    "Verification",
]
