from lineage.models.amendments import Amendment
from lineage.models.attempts import Attempt, FrameValue, Status
from lineage.models.hidings import Hiding
from lineage.models.messages import Message
from lineage.models.organizations import Organization, Tier
from lineage.models.prompts import Prompt
from lineage.models.snapshots import Snapshot
from lineage.models.summaries import Summary
from lineage.models.threads import ErasedKey, Subject, Thread

__all__ = [
    "Amendment",
    "Attempt",
    "ErasedKey",
    "FrameValue",
    "Hiding",
    "Message",
    "Organization",
    "Prompt",
    "Snapshot",
    "Status",
    "Subject",
    "Summary",
    "Thread",
    "Tier",
]
