"""Returns a call's proven input and its outcome, or the reason why the input cannot be proven."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal
from uuid import UUID

import psycopg

from archive import payloads, stores
from archive.access_log import APPLICATION_ACTOR, Actor, insert_entries
from archive.models import Access, PayloadExpiry, Stub
from archive.search.passages import Passage, split_request
from archive.search.phrases import Phrase
from archive.search.verdicts import Shown, search_passages
from lineage import formats, serialization
from lineage.db.connections import (
    describe_database_error,
    independent_connection,
    independent_transaction,
)
from lineage.db.pool import Connection
from lineage.exceptions import Erased, Unavailable
from lineage.fields import unescape_text
from lineage.formats import Json, Usage
from lineage.identifiers import CALL_NOT_FOUND_MESSAGE, parse_call_id
from lineage.models import Attempt, Tier
from lineage.models.attempts import USAGE_FIELDS
from lineage.models.snapshots import fetch_snapshot_seqs
from lineage.reconstruction import StoredCall

Basis = Literal["archived", "rebuilt"]

_STUB_COLUMNS = (
    *("id", "organization_id", "thread_id", "api", "status", "fingerprint", "digest"),
    *USAGE_FIELDS,
)


@dataclass(frozen=True)
class Evidence:
    """One call's input, checked against its digest, and its outcome."""

    id: UUID
    basis: Basis | None
    """Where the input came from. None if there is no proven input."""
    problems: tuple[str, ...]
    """Failures while proving the input, such as a missing or corrupt object."""
    stored_call: StoredCall = field(repr=False)
    proven_body: bytes | None = field(repr=False)

    @property
    def body(self) -> bytes:
        """The request as serialized JSON. Its SHA-256 is `digest`."""
        if self.proven_body is None:
            raise Unavailable(" ".join(["There is no proven input.", *self.problems]))
        return self.proven_body

    @cached_property
    def request(self) -> dict[str, Json]:
        return dict(json.loads(self.body))

    @cached_property
    def response(self) -> Json:
        """None if there was no response, the attempt is still `sent`, or the tier keeps no text."""
        return json.loads(self.stored_call.get_serialized_response() or "null")

    @cached_property
    def replies(self) -> list[Json]:
        """The messages that the model wrote. They are stored even if settling failed."""
        return [json.loads(reply) for reply in self.stored_call.get_serialized_replies()]

    @cached_property
    def usage(self) -> Usage:
        """The provider's counts, with amendments applied."""
        return self.stored_call.get_usage()

    @cached_property
    def attempt(self) -> Attempt:
        if "expired" in self.stored_call.attempt:
            raise Unavailable("This call's text has expired, and only its stub is left.")
        return Attempt.objects.get(id=self.id)

    @property
    def status(self) -> str:
        return str(self.stored_call.attempt["status"])

    @property
    def error(self) -> str:
        return unescape_text(self.stored_call.attempt["error"])

    @property
    def format(self) -> formats.Format:
        return formats.get_format(self.stored_call.attempt["api"])

    @property
    def fingerprint(self) -> str:
        return self.stored_call.get_hex_digest("fingerprint")

    @property
    def digest(self) -> str:
        return self.stored_call.get_hex_digest("digest")

    @cached_property
    def passages(self) -> list[Passage]:
        """The input in reading order, each message with its sequence number."""
        request = self.request
        with independent_connection() as connection:
            seqs = fetch_snapshot_seqs(self.stored_call.attempt["snapshot_id"], connection)
        return split_request(request, self.format, seqs)

    @cached_property
    def held_by_provider(self) -> list[str]:
        """Each part of the input that the request only refers to, such as a file by its id."""
        return self.format.describe_provider_held_input(self.request) if self.basis else []

    @cached_property
    def continues(self) -> Attempt | None:
        """The earlier call that the provider put before this input, if it was recorded."""
        response_id = self.format.get_previous_response_id(self.request) if self.basis else ""
        if not response_id:
            return None
        # Response ids may repeat, so take the most recent, and never another subject's.
        call = self.attempt
        calls = Attempt.objects.filter(response_id=response_id).order_by("created_at", "number")
        subject_calls = calls.filter(thread__subject=UUID(self.stored_call.subject_id))
        return (
            calls.filter(thread=call.thread_id, number__lt=call.number).last()
            or subject_calls.filter(created_at__lt=call.created_at).last()
        )

    def shown(self, phrase: str) -> Shown:
        """Return whether the input contains `phrase`, in any case, Unicode form or spacing."""
        query = Phrase(phrase)
        if self.basis is None:
            return Shown(
                "unknown", unsearched=("the whole input, of which there is no proven copy",)
            )
        return search_passages(query, self.passages, self.held_by_provider)

    def matches(self, request: Mapping[str, Any]) -> bool:
        """Return whether `request` is the input, key order included. Only the digest is used."""
        try:
            masked, _ = formats.mask_body_credentials(serialization.build_request_body(request))
            return self.stored_call.matches_digest(serialization.serialize(masked).encode())
        except TypeError, ValueError, RecursionError:
            return False


def evidence(
    call_id: UUID | str,
    *,
    by: Actor = APPLICATION_ACTOR,
    purpose: str = Access.Purpose.APPLICATION,
    action: str = Access.Action.READ,
) -> Evidence:
    """Return a call's evidence, after logging that `by` read it."""
    call_id = parse_call_id(call_id)

    def log_read(connection: Connection, call: StoredCall) -> None:
        ids = (call.attempt["organization_id"], call.subject_id, call.attempt["thread_id"], call_id)
        insert_entries(connection, action, [ids], by=by, purpose=purpose)

    try:
        # One connection serves both statements, since each checkout from the pool costs time.
        with independent_connection() as connection:
            if stored_call := _find_call(connection, call_id):
                log_read(connection, stored_call)
        if stored_call is None:
            stored_call = _fetch_stub(call_id)
            with independent_connection() as connection:
                log_read(connection, stored_call)
        return _prove_input(call_id, stored_call)
    except psycopg.Error as error:
        raise Unavailable(f"The call cannot be read: {describe_database_error(error)}.") from None


def _find_call(connection: Connection, call_id: UUID) -> StoredCall | None:
    with suppress(Unavailable):
        return StoredCall.fetch(connection, call_id)
    return None


def _fetch_stub(call_id: UUID) -> StoredCall:
    """Return an expired call as if it had been recorded in the `fingerprint` tier."""
    with independent_transaction():
        stub = Stub.objects.filter(id=call_id).select_related("subject").first()
    if stub is None:
        raise Unavailable(CALL_NOT_FOUND_MESSAGE)
    if stub.subject.is_erasing:
        raise Erased("This call is being erased.")
    attempt = {name: getattr(stub, name) for name in _STUB_COLUMNS}
    attempt |= {"tier": Tier.FINGERPRINT, "envelope": "", "error": "", "expired": True}
    return StoredCall(attempt, str(stub.subject_id), frame=[], shape="", replies=[])


def _prove_input(call_id: UUID, stored_call: StoredCall) -> Evidence:
    """Use the payload object if it matches the digest, or else rebuild the input from rows."""
    attempt = stored_call.attempt
    if attempt["tier"] == Tier.FINGERPRINT:
        cause = (
            "Its text has expired" if "expired" in attempt else "The fingerprint tier keeps no text"
        )
        problem = f"{cause}; a reconstruction can be checked."
        return Evidence(call_id, None, (problem,), stored_call, None)

    problems = []
    if attempt["tier"] == Tier.FULL:
        try:
            payload = _read_verified_payload(call_id, stored_call)
            return Evidence(call_id, "archived", (), stored_call, payload)
        except stores.ObjectNotFound:
            with independent_transaction():
                if not PayloadExpiry.is_expired(attempt["thread_id"], attempt["number"]):
                    problems.append("The archived object is missing.")
        except stores.StoreError as error:
            problems.append(str(error))

    with independent_connection() as connection:
        body = stored_call.rebuild_body(connection)
    if body is None:
        problems.append("The rows do not rebuild to the recorded digest.")
    basis: Basis | None = None if body is None else "rebuilt"
    return Evidence(call_id, basis, tuple(problems), stored_call, body)


def _read_verified_payload(call_id: UUID, stored_call: StoredCall) -> bytes:
    attempt = stored_call.attempt
    ids = (attempt["organization_id"], stored_call.subject_id, attempt["thread_id"], call_id)
    body = payloads.read_payload(payloads.get_object_name(*ids))
    if not stored_call.matches_digest(body):
        raise payloads.CorruptPayload(
            "The archived object is corrupt: it does not match the digest."
        )
    return body
