"""Muniment: the system of record for LLM conversations. These are its public names.

Django imports this package before its models are ready, so every name that needs them is lazy.
"""

from archive.exceptions import NothingMatched
from archive.signals import subject_erased, thread_erased
from lineage.exceptions import (
    Conflict,
    Duplicate,
    Erased,
    Error,
    InvalidRequest,
    NotRecorded,
    OnHold,
    Overflow,
    Pending,
    Restricted,
    Unavailable,
)
from lineage.signals import call_recorded, call_settled, evidence_failed
lazy from archive.evidence import Evidence, evidence
lazy from archive.export import export
lazy from archive.holds import hold, release, restrict
lazy from archive.requests import erase
lazy from lineage.amendments import amend
lazy from lineage.assembly.history import edit, hide
lazy from lineage.assembly.inclusion import account
lazy from lineage.assembly.prompts import register_prompt
lazy from lineage.assembly.summaries import add_summary
lazy from lineage.tokens import Headroom
lazy from muniment.calls import Call, record, thread
lazy from muniment.capture import Conversation, conversation, wrap
lazy from muniment.importing import import_thread
lazy from muniment.standalone import setup
lazy from muniment.turns import Turn, history, regenerate, turn

__all__ = [
    "Call",
    "Conflict",
    "Conversation",
    "Duplicate",
    "Erased",
    "Error",
    "Evidence",
    "Headroom",
    "InvalidRequest",
    "NotRecorded",
    "NothingMatched",
    "OnHold",
    "Overflow",
    "Pending",
    "Restricted",
    "Turn",
    "Unavailable",
    "account",
    "add_summary",
    "amend",
    "call_recorded",
    "call_settled",
    "conversation",
    "edit",
    "erase",
    "evidence",
    "evidence_failed",
    "export",
    "hide",
    "history",
    "hold",
    "import_thread",
    "record",
    "regenerate",
    "register_prompt",
    "release",
    "restrict",
    "setup",
    "subject_erased",
    "thread",
    "thread_erased",
    "turn",
    "wrap",
]
