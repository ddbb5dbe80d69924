"""Serializes calls as JSON Lines for an evaluation tool. Each is logged as an export."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import batched

from django.db.models import QuerySet

from archive.access_log import Actor
from archive.evidence import Evidence, evidence
from archive.models import Access
from lineage.db.connections import disable_jit
from lineage.exceptions import Erased, Unavailable
from lineage.models import Attempt
from muniment.replay.results import ReplyContent

BATCH_SIZE = 100


def iter_export_lines(calls: QuerySet[Attempt], *, by: Actor, purpose: str) -> Iterator[str | None]:
    """Yield a line for each call, or None if its input is unproven or it is no longer readable."""
    with disable_jit():
        all_call_ids = list(calls.values_list("id", flat=True))
    for call_ids in batched(all_call_ids, BATCH_SIZE, strict=False):
        readable_calls = Attempt.objects.readable().in_bulk(call_ids)
        for call_id in call_ids:
            call = readable_calls.get(call_id)
            yield _export_call(call, by, purpose) if call else None


def _export_call(call: Attempt, by: Actor, purpose: str) -> str | None:
    try:
        action = Access.Action.EXPORT
        return _serialize_call(call, evidence(call.id, by=by, purpose=purpose, action=action))
    except Unavailable, Erased:
        return None


def _serialize_call(call: Attempt, call_evidence: Evidence) -> str:
    record = {
        "id": str(call.id),
        "time": call.created_at.isoformat(),
        "api": call.api,
        "model": call.model,
        "prompt_version": call.prompt_version,
        "status": call_evidence.status,
        "basis": call_evidence.basis,
        "digest": call_evidence.digest,
        "request": call_evidence.request,
        "response": call_evidence.response,
        "reply": ReplyContent.from_replies(call_evidence.replies, call_evidence.format).text,
        "usage": asdict(call_evidence.usage),
        "latency_ms": call.latency_ms,
    }
    return json.dumps(record) + "\n"
