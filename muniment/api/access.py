"""Looks up the rows that a caller may access, and logs its reads.

A row that belongs to another organization, or is being erased, is reported as not found.
"""

from typing import Any
from uuid import UUID

import psycopg
from psycopg.rows import dict_row

from archive import targets
from archive.access_log import log_access
from archive.evidence import Evidence, evidence
from archive.models import Access, Hold, RightsRequest, Stub
from lineage.db.connections import independent_connection
from lineage.db.sql import load_sql
from lineage.exceptions import Restricted
from lineage.fields import unescape_text
from lineage.identifiers import CALL_NOT_FOUND_MESSAGE
from lineage.models import Subject, Thread
from lineage.models.threads import ThreadQuerySet
from muniment.api.errors import NotFound
from muniment.api.schemas import CallSchema
from muniment.keys import ACTOR_PREFIX, Caller, OutOfScope

_RESTRICTED_MESSAGE = "This thread or its subject is restricted, so the API does not serve it."


def authorize_call(caller: Caller, call_id: UUID) -> None:
    """Raise `NotFound` unless the caller may settle or amend the call."""
    _fetch_call_row("is_call_restricted", caller, call_id)


def read_evidence(caller: Caller, call_id: UUID, purpose: str) -> Evidence:
    """Return the evidence of a call or stub that is not restricted, and log the read."""
    try:
        is_restricted = _fetch_call_row("is_call_restricted", caller, call_id)["restricted"]
    except NotFound:
        is_restricted = _get_stub(caller, call_id).subject.is_restricted
    if is_restricted:
        raise Restricted(_RESTRICTED_MESSAGE)
    return evidence(call_id, by=caller.name, purpose=purpose)


def describe_call(caller: Caller, call_id: UUID) -> CallSchema:
    """Return the stored metadata of a call that this request has recorded or been authorized for.

    If the call's text has expired, the metadata comes from its stub.
    """
    try:
        row = _fetch_call_row("get_call", caller, call_id)
    except NotFound:
        return CallSchema.from_model(_get_stub(caller, call_id))
    row |= {name: unescape_text(row[name]) for name in ("model", "model_reported", "response_id")}
    return CallSchema(**row)


def get_threads(caller: Caller) -> ThreadQuerySet:
    """Return the caller's threads, including restricted ones."""
    threads = Thread.objects.not_erasing().filter(organization_id=caller.organization_id)
    return threads.select_related("subject", "parent")


def read_thread(caller: Caller, thread_id: UUID, purpose: str) -> Thread:
    """Return a thread that is not restricted, and log the read."""
    thread = get_threads(caller).filter(id=thread_id).first()
    if thread is None:
        raise NotFound("No thread has this id. It may have been erased, or have expired.")
    if thread.is_restricted:
        raise Restricted(_RESTRICTED_MESSAGE)
    log_read(caller, purpose, subject_id=thread.subject_id, thread_id=thread.id)
    return thread


def get_exportable_subject(caller: Caller, subject_key: str) -> Subject:
    """Return a subject none of whose data is restricted."""
    subject = targets.find_target(subject_key, None, caller.org).subject
    assert subject is not None
    if subject.is_restricted or Thread.objects.restricted().filter(subject=subject).exists():
        raise Restricted("Some of this data is restricted, so an officer must export it.")
    return subject


def get_hold(caller: Caller, hold_id: UUID) -> Hold:
    hold = Hold.objects.filter(organization=caller.organization_id, id=hold_id).first()
    if hold is None:
        raise NotFound("No hold has this id.")
    return hold


def get_releasable_hold(caller: Caller, hold_id: UUID) -> Hold:
    """Return a hold that was placed with a key."""
    hold = get_hold(caller, hold_id)
    if not hold.placed_by.startswith(ACTOR_PREFIX):
        raise OutOfScope("A person placed this hold, so a person must release it.")
    return hold


def get_erasure(caller: Caller, erasure_id: UUID) -> RightsRequest:
    erasures = RightsRequest.objects.erasures().filter(organization=caller.organization_id)
    erasure = erasures.filter(id=erasure_id).first()
    if erasure is None:
        raise NotFound("No erasure has this id.")
    return erasure


def log_read(
    caller: Caller,
    purpose: str,
    *,
    subject_id: UUID | str | None,
    thread_id: UUID | None = None,
    action: str = Access.Action.READ,
) -> None:
    log_access(
        action,
        by=caller.name,
        purpose=purpose,
        organization_id=caller.organization_id,
        subject_id=subject_id,
        thread_id=thread_id,
    )


def _fetch_call_row(statement_name: str, caller: Caller, call_id: UUID) -> dict[str, Any]:
    with independent_connection() as connection:
        cursor = psycopg.Cursor(connection, row_factory=dict_row)
        statement = load_sql("muniment.api", statement_name)
        row = cursor.execute(statement, [call_id, caller.organization_id]).fetchone()
    if row is None:
        raise NotFound(CALL_NOT_FOUND_MESSAGE)
    return row


def _get_stub(caller: Caller, call_id: UUID) -> Stub:
    stubs = Stub.objects.not_erasing().filter(organization_id=caller.organization_id, id=call_id)
    stub = stubs.select_related("subject").first()
    if stub is None:
        raise NotFound(CALL_NOT_FOUND_MESSAGE)
    return stub
