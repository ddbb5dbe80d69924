"""A call's two database writes: `record_call` before it is sent, and `settle_call` after."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Self
from uuid import UUID, uuid7

import psycopg
from psycopg_pool import PoolTimeout

from lineage.db.connections import (
    RETRYABLE_ERRORS,
    describe_database_error,
    fetch_value,
    get_lock_timeout,
    independent_connection,
)
from lineage.db.pool import Connection
from lineage.exceptions import NotRecorded
from lineage.fields import escape_text, format_bytea
from lineage.formats import Format, Json, get_format
from lineage.identifiers import ThreadIdentifier, WritableThread
from lineage.json_templates import build_repeat_template, split_shape
from lineage.models import Attempt, Tier
from lineage.models.threads import MAX_KEY_LENGTH
from lineage.recording.deduplication import (
    SeqAssignment,
    WritePlan,
    plan_fingerprint_write,
    plan_write,
)
from lineage.recording.outcomes import Outcome
from lineage.recording.provenance import Provenance
from lineage.recording.request import (
    MessageContent,
    Request,
    RequestDelta,
    compute_delta,
    serialize_request_value,
    split_frame,
)
from lineage.recording.state import (
    CachedThreadState,
    LastInput,
    MessageMetadata,
    StaleStateError,
    cache_state,
    lock_thread_state,
    pop_cached_state,
)
from lineage.serialization import compute_short_digest, serialize_received
from lineage.tokens import get_context_window

logger = logging.getLogger("muniment")

MAX_ATTEMPTS = 5

FindStore = Callable[[], UUID | None]
"""Returns the id of the store for a payload. It is called only if the tier keeps payloads."""


class ThreadVersionConflict(Exception):
    """The thread has changed since the `SeqAssignment` was read. Nothing was written."""


@dataclass(frozen=True, slots=True)
class PendingCall:
    """A call that is not yet recorded."""

    request: Request
    identifier: ThreadIdentifier
    provenance: Provenance
    seq_assignment: SeqAssignment | None = None
    created_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class RecordedCall:
    """A call whose attempt is stored, with what `settle_call` needs."""

    id: UUID
    format: Format
    identifier: ThreadIdentifier
    thread: WritableThread
    store_id: UUID | None

    @classmethod
    def from_attempt(cls, attempt: Attempt) -> Self:
        subject = attempt.thread.subject
        thread = WritableThread(
            id=str(attempt.thread_id),
            organization_id=str(attempt.organization_id),
            subject_id=str(subject.id) if subject else None,
            tier=attempt.tier,
            version=str(attempt.id),
        )
        identifier = ThreadIdentifier(
            attempt.thread.key, subject.key if subject else None, attempt.organization.slug
        )
        return cls(attempt.id, get_format(attempt.api), identifier, thread, attempt.store)


@dataclass(frozen=True, slots=True)
class Settlement:
    result: Literal["stored", "gone", "already settled", "failed"]
    error: str = ""
    """Why it failed. The attempt then stays `sent`."""
    reply_stored: bool = False


@dataclass(frozen=True, slots=True)
class AttemptDraft:
    """The columns of an attempt that do not depend on its thread, computed before any lock."""

    columns: dict[str, Json]
    frame: str
    """The concatenated digests of the frame's values."""
    frame_values: dict[str, str]
    """The serialized values that `columns` refers to, by digest."""

    @classmethod
    def from_request(cls, request: Request, provenance: Provenance, created_at: datetime) -> Self:
        frame_values: dict[str, str] = {}

        def add_frame_value(serialized: str) -> str:
            frame_values[digest := compute_short_digest(serialized)] = serialized
            return digest

        def add_provenance_value(value: Json) -> str | None:
            if value is None:
                return None
            return format_bytea(add_frame_value(serialize_request_value(value)))

        layout, values = split_frame(request)
        frame = "".join(map(add_frame_value, values))
        columns = {
            "created_at": created_at.isoformat(),
            "api": request.format.name,
            "model": escape_text(request.model[:MAX_KEY_LENGTH]),
            "layout": layout,
            "frame": format_bytea(frame),
            "digest": format_bytea(request.digest),
            "items_length": len(request.serialized_items),
            "purpose": provenance.purpose,
            "provider": provenance.provider or request.format.default_provider,
            "assembly_revision": provenance.assembly_revision,
            "assembly_config": add_provenance_value(provenance.assembly_config),
            "pinned_facts": add_provenance_value(provenance.pinned_facts),
            "prompt_version": provenance.prompt_version,
            "prompt_id": provenance.prompt_id,
            "summary_id": provenance.summary_id,
            "retrieved": provenance.retrieved,
            "context_window": provenance.context_window or get_context_window(request.model),
            "estimated_tokens": request.estimate_tokens(),
            "idempotency_key": provenance.idempotency_key,
            "lease_until": provenance.lease_until and provenance.lease_until.isoformat(),
        }
        return cls(columns, frame, frame_values)

    def strip_text(self) -> Self:
        """Return the draft for the fingerprint tier, which stores only the configuration value."""
        frame_values = {
            digest: value
            for digest, value in self.frame_values.items()
            if format_bytea(digest) == self.columns["assembly_config"]
        }
        columns = {**self.columns, "frame": format_bytea(""), "pinned_facts": None}
        return type(self)(columns, "", frame_values)


def record_call(call: PendingCall, find_store: FindStore) -> RecordedCall:
    """Store the call's input. When this returns, the record is durable."""
    created_at = call.created_at or datetime.now(UTC)
    draft = AttemptDraft.from_request(call.request, call.provenance, created_at)
    try:
        with independent_connection() as connection:
            state, recorded = _write_with_retries(connection, call, draft, created_at, find_store)
    except psycopg.Error as error:
        raise build_not_recorded_error(error) from None
    cache_state(state)
    return recorded


def build_not_recorded_error(error: psycopg.Error) -> NotRecorded:
    """Wrap a database error. Raise the result `from None`: the original may quote content."""
    return NotRecorded(f"The call was not recorded: {describe_database_error(error)}.")


def settle_call(call: RecordedCall, outcome: Outcome, latency_ms: int) -> Settlement:
    """Store a call's outcome. A database error is returned, never raised.

    On such an error, retry with the replies only, then without their lineage, so that a failure
    to store evidence never loses a message.
    """
    stores_text = call.thread.tier != Tier.FINGERPRINT
    parsed = outcome.parsed_response
    replies, response = (parsed.replies, outcome.response) if stores_text else ((), "")
    serialized_replies = [serialize_received(reply) for reply in replies]
    contents = [
        MessageContent.from_item(reply, call.format, serialized)
        for reply, serialized in zip(replies, serialized_replies, strict=True)
    ]
    shape, envelope = split_shape(build_repeat_template(response, "".join(serialized_replies)))
    argument = {
        "shape": shape,
        "lock_timeout": get_lock_timeout(),
        "replies": [content.as_columns() for content in contents],
        "alternatives": parsed.has_alternatives,
        "attempt": {
            "id": str(call.id),
            "thread_id": call.thread.id,
            "status": outcome.status,
            "model_reported": escape_text(parsed.model[:MAX_KEY_LENGTH]),
            "response_id": escape_text(parsed.response_id[:MAX_KEY_LENGTH]),
            "envelope_shape": format_bytea(compute_short_digest(shape)) if shape else None,
            "envelope": envelope,
            "input_tokens": parsed.usage.input_tokens,
            "output_tokens": parsed.usage.output_tokens,
            "cache_read_tokens": parsed.usage.cache_read_tokens,
            "cache_write_tokens": parsed.usage.cache_write_tokens,
            "latency_ms": latency_ms,
            "error": escape_text(outcome.error if stores_text else outcome.cause),
        },
    }

    first_error = ""
    for scope in ("everything", "replies", "text") if contents else ("everything",):
        try:
            row = _execute_settlement({**argument, "keep": scope})
        except psycopg.Error as error:
            first_error = first_error or describe_database_error(error)
            logger.error("Call %s was not settled: %s.", call.id, describe_database_error(error))
            if isinstance(error, PoolTimeout):
                break
            continue
        if row["result"] == "stored":
            _cache_replies(call, row, contents, serialized_replies)
        if first_error and row["result"] != "gone":
            return Settlement("failed", first_error, reply_stored=True)
        return Settlement(row["result"], reply_stored=row["result"] == "stored")
    return Settlement("failed", first_error)


def _write_with_retries(
    connection: Connection,
    call: PendingCall,
    draft: AttemptDraft,
    created_at: datetime,
    find_store: FindStore,
) -> tuple[CachedThreadState, RecordedCall]:
    """Try one optimistic write from cached state, then up to `MAX_ATTEMPTS` under the row lock."""
    state, assignment = pop_cached_state(call.identifier), call.seq_assignment
    if (
        state
        and state.identifier == call.identifier
        and (not assignment or assignment.matches_state(state))
    ):
        with suppress(StaleStateError, *RETRYABLE_ERRORS):
            return state, _write_attempt(connection, state, call, draft, find_store)
    for _ in range(MAX_ATTEMPTS):
        with suppress(StaleStateError, *RETRYABLE_ERRORS), connection.transaction():
            state = lock_thread_state(connection, call.identifier, created_at)
            if assignment and not assignment.matches_state(state):
                raise ThreadVersionConflict
            return state, _write_attempt(connection, state, call, draft, find_store)
    raise NotRecorded(
        f"The call was not recorded: other writers changed the thread in {MAX_ATTEMPTS} attempts."
    )


def _write_attempt(
    connection: Connection,
    state: CachedThreadState,
    call: PendingCall,
    draft: AttemptDraft,
    find_store: FindStore,
) -> RecordedCall:
    """Store the attempt and update `state`. Raises `StaleStateError` if the thread has changed."""
    request, tier = call.request, state.thread.tier
    delta = compute_delta(request, state.last_input)
    if tier == Tier.FINGERPRINT:
        plan, draft = plan_fingerprint_write(delta), draft.strip_text()
    else:
        plan = plan_write(connection, state, request, delta, call.seq_assignment)
    store_id = find_store() if tier == Tier.FULL else None
    recorded = RecordedCall(uuid7(), request.format, call.identifier, state.thread, store_id)

    argument = json.dumps(_build_record_argument(recorded, state, draft, delta, plan))
    state.last_message_id = fetch_value(connection, "SELECT lineage_record(%s)", argument)
    if state.last_message_id is None:
        raise StaleStateError
    last_input = LastInput(
        plan.chain,
        plan.members,
        plan.source_seq,
        draft.frame,
        request.digest,
        len(request.serialized_items),
        delta.items_digest,
        None if tier == Tier.FINGERPRINT else delta.fingerprint_state,
    )
    state.add_attempt(str(recorded.id), last_input, plan.metadata, len(plan.messages))
    return recorded


def _build_record_argument(
    call: RecordedCall,
    state: CachedThreadState,
    draft: AttemptDraft,
    delta: RequestDelta,
    plan: WritePlan,
) -> dict[str, Json]:
    """Return the argument of `lineage_record`."""
    return {
        "lock_timeout": get_lock_timeout(),
        "version": state.version,
        "last_message_id": state.last_message_id,
        "org_named": call.identifier.org is not None,
        "attempt": {
            **draft.columns,
            "id": str(call.id),
            "organization_id": call.thread.organization_id,
            "thread_id": call.thread.id,
            "number": state.attempt_count + 1,
            "tier": call.thread.tier,
            "snapshot_id": plan.chain[-1].id if plan.chain else None,
            "forms": plan.forms or None,
            "last_seq": state.last_seq + len(plan.messages),
            "fingerprint": format_bytea(delta.fingerprint),
            "items_digest": format_bytea(delta.items_digest),
            "store": call.store_id and str(call.store_id),
        },
        "source": plan.source_seq,
        "highest": max(plan.members, default=0),
        "messages": plan.messages,
        "snapshots": plan.build_snapshot_rows(),
        "frame_values": {
            digest: value
            for digest, value in draft.frame_values.items()
            if digest not in state.last_input.frame
        },
    }


def _execute_settlement(argument: dict[str, Any]) -> Any:
    """Call `lineage_settle` in autocommit mode, then retry up to `MAX_ATTEMPTS` times."""
    statement, serialized = "SELECT lineage_settle(%s)", json.dumps(argument)
    with independent_connection() as connection:
        try:
            return fetch_value(connection, statement, serialized)
        except RETRYABLE_ERRORS as error:
            last_error = error
        # An explicit transaction is READ COMMITTED, whatever the server's default.
        for _ in range(MAX_ATTEMPTS):
            try:
                with connection.transaction():
                    return fetch_value(connection, statement, serialized)
            except RETRYABLE_ERRORS as error:
                last_error = error
        raise last_error


def _cache_replies(
    call: RecordedCall, row: Any, contents: list[MessageContent], serialized_replies: list[str]
) -> None:
    """Add the replies to the cached state, or discard that state if it has missed a message."""
    state = pop_cached_state(call.identifier) if contents else None
    if state and state.thread.id == call.thread.id and state.last_seq + 1 == row["first_seq"]:
        for content, original in zip(contents, serialized_replies, strict=True):
            state.last_seq += 1
            state.metadata[state.last_seq] = MessageMetadata(
                "assistant", content.key, content.digest, original
            )
        state.last_message_id = row["last_message_id"]
        cache_state(state)
