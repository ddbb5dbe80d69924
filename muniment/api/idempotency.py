"""Makes a retried write happen once. An idempotency key commits together with what it wrote."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated
from uuid import UUID

from django.db import connection, transaction
from ninja import Header
from pydantic import BaseModel

from lineage import formats
from lineage.db.connections import independent_connection, independent_transaction
from lineage.exceptions import InvalidRequest, NotRecorded
from lineage.identifiers import CALL_NOT_FOUND_MESSAGE, compute_keyed_hashes, validate_key
from lineage.models import Attempt, Tier
from lineage.models.threads import MAX_KEY_LENGTH
from lineage.reconstruction import StoredCall
from lineage.recording.outcomes import Outcome
from lineage.recording.request import Request
from lineage.recording.writer import PendingCall
from lineage.serialization import compute_short_digest
from muniment.api import access
from muniment.api.errors import AlreadySettled, InProgress, NotFound
from muniment.api.schemas import CallSchema, serialize_json
from muniment.calls import Call
from muniment.keys import Caller
from muniment.models.keys import IdempotentWrite

# These are inputs of stored hashes, so they must never change.
HOLD_KIND = "NewHold"
ERASURE_KIND = "NewErasure"

KEY_REUSED_MESSAGE = "This idempotency key was used for another request."

IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=MAX_KEY_LENGTH,
        description="Send the same value with a retry, and the write happens once.",
    ),
]


def record_once(
    caller: Caller, pending_call: PendingCall, key: str | None
) -> tuple[CallSchema, bool]:
    """Record a call, unless its thread has one with `key`. Return it, and whether it is new."""
    if key is None:
        return _record_call(caller, pending_call), True
    key = validate_key(key, "idempotency key")
    with _exclusive_lock("call", caller.org, pending_call.identifier.thread, key):
        if original := _find_original_call(caller, pending_call, key):
            return CallSchema.from_model(original), False
        provenance = replace(pending_call.provenance, idempotency_key=key)
        return _record_call(caller, replace(pending_call, provenance=provenance)), True


def settle_once(caller: Caller, call: Call, outcome: Outcome) -> CallSchema:
    """Settle `call`, and return it as stored. Raise `AlreadySettled` if it has another outcome."""
    call.finish(outcome)
    settlement = call.settlement
    assert settlement is not None
    if settlement.result == "gone":
        raise NotFound(CALL_NOT_FOUND_MESSAGE)
    if settlement.result == "failed" and not settlement.reply_stored:
        raise NotRecorded(f"The call was not settled: {settlement.error}.")
    stored = access.describe_call(caller, call.id)
    tier = call.recorded.thread.tier
    if settlement.result == "already settled" and not _has_outcome(stored, outcome, tier):
        raise AlreadySettled("This call was settled with a different outcome. Amend it instead.")
    return stored


def write_once(
    kind: str, org: str, key: str | None, body: BaseModel, write: Callable[[], UUID]
) -> UUID:
    """Return the id that `write` returns, or returned for an earlier request with `key`.

    A concurrent request with the same `key` waits until the first one commits.
    """
    if key is None:
        return write()
    key_hash, *rotated_hashes = compute_keyed_hashes(
        kind, org, validate_key(key, "idempotency key")
    )
    body_hashes = compute_keyed_hashes(kind, org, serialize_json(body.model_dump()))
    with independent_transaction():
        # The first request may have been hashed with a secret that has since been rotated.
        row = IdempotentWrite.objects.filter(key_hash__in=rotated_hashes).first()
        if row is None:
            row, _ = IdempotentWrite.objects.get_or_create(
                key_hash=key_hash, defaults={"body_hash": body_hashes[0]}
            )
        if row.body_hash not in body_hashes:
            raise InvalidRequest(KEY_REUSED_MESSAGE)
        if row.result_id is None:
            row.result_id = write()
            row.save()
        return row.result_id


@contextmanager
def _exclusive_lock(*name_parts: str) -> Iterator[None]:
    """Hold an advisory lock. Raise `InProgress` if a request in any process already holds it."""
    lock_id = int(compute_short_digest(json.dumps(name_parts))[:15], 16)
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_xact_lock(%s)", [lock_id])
        if cursor.fetchone() != (True,):
            raise InProgress("A request with this idempotency key is in progress. Retry later.")
        yield


def _record_call(caller: Caller, pending_call: PendingCall) -> CallSchema:
    call = Call(pending_call)
    call.begin()
    return access.describe_call(caller, call.id)


def _find_original_call(caller: Caller, pending_call: PendingCall, key: str) -> Attempt | None:
    """Return the thread's call with `key`. Raise `InvalidRequest` if its request differs."""
    identifier, request = pending_call.identifier, pending_call.request
    threads = access.get_threads(caller).filter(
        key=identifier.thread, subject__key=identifier.subject
    )
    with independent_transaction():
        original = Attempt.objects.filter(thread__in=threads, idempotency_key=key).last()
    if original:
        masked, _ = formats.mask_body_credentials(request.parameters)
        if original.digest != Request.from_mapping(masked, request.format).digest:
            raise InvalidRequest(KEY_REUSED_MESSAGE)
    return original


def _has_outcome(call: CallSchema, outcome: Outcome, tier: str) -> bool:
    if call.status != outcome.status:
        return False
    if tier == Tier.FINGERPRINT:  # It stores no response.
        return call.response_id == outcome.parsed_response.response_id[:MAX_KEY_LENGTH]
    with independent_connection() as pooled_connection:
        stored = StoredCall.fetch(pooled_connection, call.id)
    return (stored.get_serialized_response() or "") == outcome.response
