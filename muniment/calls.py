"""The life cycle of a call, from its record to its outcome. Every entry point ends in `Call`."""

import asyncio
import json
import logging
import sys
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Callable,
    Generator,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from types import TracebackType
from typing import Any, Self
from uuid import UUID

import psycopg
from django.db import Error as DatabaseError
from django.db import connection
from django.dispatch import Signal

from archive import deletion, payloads, stores
from archive.evidence import evidence
from lineage import formats, serialization
from lineage.amendments import amend
from lineage.db.connections import independent_transaction
from lineage.exceptions import Error, InvalidRequest, Unavailable
from lineage.identifiers import (
    CALL_NOT_FOUND_MESSAGE,
    Key,
    Labels,
    ThreadIdentifier,
    open_thread,
    parse_call_id,
)
from lineage.models import Attempt, Status, Thread, Tier
from lineage.recording import writer
from lineage.recording.outcomes import NO_RESPONSE, Outcome
from lineage.recording.provenance import Provenance
from lineage.recording.request import Request
from lineage.recording.writer import PendingCall, RecordedCall, Settlement
from lineage.signals import call_recorded, call_settled, evidence_failed

ALREADY_RECORDED_MESSAGE = "This call is already recorded. Create a new call for each retry."

logger = logging.getLogger("muniment")

# The calls whose `with` blocks enclose the running code. A wrapped client may be sending one.
_active_calls: ContextVar[tuple[Call, ...]] = ContextVar("muniment_calls", default=())


def record(
    request: Mapping[str, Any],
    *,
    thread: Key,
    subject: Key,
    org: str | None = None,
    api: str = "openai.chat",
    labels: Labels | None = None,
    subject_labels: Labels | None = None,
    **provenance: Any,
) -> Call:
    """Record a call before it is sent. `request` holds the arguments of the SDK's `create`.

    with muniment.record(request, thread="ticket-4812", subject="customer-77") as call:
        call.settle(client.chat.completions.create(**request))
    """
    pending_call = PendingCall(
        Request.from_mapping(serialization.build_request_body(request), formats.get_format(api)),
        ThreadIdentifier.from_keys(thread, subject, org, labels, subject_labels),
        Provenance.from_arguments(**provenance),
    )
    return Call(pending_call, request, serialization.extract_secrets(request))


def thread(
    key: Key,
    *,
    subject: Key,
    org: str | None = None,
    labels: Labels | None = None,
    subject_labels: Labels | None = None,
) -> Thread:
    """Get or create a thread. It is committed, so the host's rows can refer to it."""
    identifier = ThreadIdentifier.from_keys(key, subject, org, labels, subject_labels)
    with independent_transaction():
        thread_id = open_thread(connection.connection, identifier).id
        return Thread.objects.select_related("organization", "subject").get(id=thread_id)


class Call:
    """One try at a provider. Use it in `with` or `async with`, or through `begin` and `finish`."""

    recorded: RecordedCall
    """Set by `begin`."""
    status: str = Status.SENT
    secrets: Sequence[str] = ()
    """The credentials to mask in the response and in errors."""
    settlement: Settlement | None = None
    """The result of storing the outcome."""
    _pending_call: PendingCall | None = None
    _body: bytes | None = None
    """The request as recorded, until the call has an outcome."""
    _payload_error = ""
    _outcome: Outcome | None = None
    _accumulator: formats.StreamAccumulator | None = None
    _store_on_exit = False

    def __init__(
        self,
        pending_call: PendingCall,
        request: Mapping[str, Any] | None = None,
        secrets: Sequence[str] = (),
    ) -> None:
        parameters, self.format = pending_call.request.parameters, pending_call.request.format
        self.request = parameters if request is None else request
        masked, body_secrets = formats.mask_body_credentials(parameters)
        if body_secrets:
            pending_call = replace(pending_call, request=Request.from_mapping(masked, self.format))
        self.secrets = [*secrets, *body_secrets]
        self._pending_call = pending_call

    @classmethod
    def resume(cls, call_id: UUID | str) -> Self:
        """Return a call that another process recorded, so that it can be settled."""
        with independent_transaction():
            attempts = Attempt.objects.select_related("organization", "thread__subject")
            attempt = attempts.filter(id=parse_call_id(call_id)).first()
        if attempt is None:
            raise Unavailable(CALL_NOT_FOUND_MESSAGE)
        call = cls.__new__(cls)
        call.recorded = RecordedCall.from_attempt(attempt)
        call.format, call.status = call.recorded.format, attempt.status
        elapsed_seconds = max(0, (datetime.now(UTC) - attempt.created_at).total_seconds())
        call._start_time = time.monotonic() - elapsed_seconds
        return call

    @cached_property
    def request(self) -> Mapping[str, Any]:
        """The request to send. If it is no longer in memory, it is read from the record."""
        return evidence(self.id).request

    @property
    def id(self) -> UUID:
        if not self.is_recorded:
            raise AttributeError("This call is not recorded yet. Enter its `with` block first.")
        return self.recorded.id

    @property
    def is_recorded(self) -> bool:
        return hasattr(self, "recorded")

    @property
    def outcome(self) -> Outcome | None:
        """How the call ended, or None until `finish`."""
        return self._outcome

    def begin(self) -> None:
        """Make the record durable. If this raises, do not send."""
        pending_call, self._pending_call = self._pending_call, None
        if pending_call is None:
            raise InvalidRequest(ALREADY_RECORDED_MESSAGE)
        self.recorded = writer.record_call(pending_call, _get_store_id)
        self._body = pending_call.request.body
        if self.recorded.thread.tier == Tier.FULL:
            self._payload_error = _write_payload(self.recorded, self._body)
        _send_signal(call_recorded, self.recorded)
        self._start_time = time.monotonic()

    async def abegin(self) -> None:
        await run_in_thread(self.begin, on_cancel=lambda _: self.cancel())

    def settle(self, response: Any) -> None:
        """Store the provider's response: an SDK object or a dict. A failure to store never raises.

        In `async with` it does not block: the write is made when the block exits.
        """
        self.finish(Outcome.from_response(response, self.format, self.secrets))

    def stream[T](self, events: Iterable[T]) -> Generator[T]:
        """Yield the events of an SDK's stream, and settle with those received, however it ends."""
        self._accumulator = accumulator = self.format.create_accumulator()
        try:
            for event in events:
                accumulator.add_event(serialization.dump_stream_event(event))
                yield event
        except BaseException as exception:
            self._finish_once(exception)
            raise
        else:
            self._finish_once(None)
        finally:
            if close := getattr(events, "close", None):
                close()

    async def astream[T](self, events: AsyncIterable[T]) -> AsyncGenerator[T]:
        self._accumulator = accumulator = self.format.create_accumulator()
        try:
            async for event in events:
                accumulator.add_event(serialization.dump_stream_event(event))
                yield event
        except BaseException as exception:
            await self._afinish_once(exception)
            raise
        else:
            await self._afinish_once(None)
        finally:
            if close := getattr(events, "aclose", None) or getattr(events, "close", None):
                await close()

    def finish(self, outcome: Outcome) -> None:
        """Settle the call with `outcome`. Raises `InvalidRequest` if it already has one."""
        self._set_outcome(outcome)
        if not self._store_on_exit:
            self._write_outcome(outcome)

    async def afinish(self, outcome: Outcome) -> None:
        self._set_outcome(outcome)
        await self._awrite_outcome(outcome)

    def cancel(self) -> None:
        """Settle a call that was recorded and will never be sent."""
        self.finish(NO_RESPONSE.with_error(Status.INCOMPLETE, "Cancelled before sending"))

    def __enter__(self) -> Self:
        self.begin()
        _active_calls.set((*_active_calls.get(), self))
        return self

    def __exit__(
        self, exception_type: object, exception: BaseException | None, _: TracebackType | None
    ) -> None:
        _active_calls.set(tuple([call for call in _active_calls.get() if call is not self]))
        self._finish_once(exception)

    async def __aenter__(self) -> Self:
        await self.abegin()
        _active_calls.set((*_active_calls.get(), self))
        self._store_on_exit = True
        return self

    async def __aexit__(
        self, exception_type: object, exception: BaseException | None, _: TracebackType | None
    ) -> None:
        self.__exit__(exception_type, exception, None)
        if self._store_on_exit and self._outcome:
            await self._awrite_outcome(self._outcome)

    def _finish_once(self, exception: BaseException | None) -> None:
        # A generator can be closed at interpreter shutdown, too late to write. The call stays sent.
        if self._outcome is None and not sys.is_finalizing():
            self.finish(self._build_outcome(exception))

    async def _afinish_once(self, exception: BaseException | None) -> None:
        if self._outcome is None:
            await self.afinish(self._build_outcome(exception))

    def _build_outcome(self, exception: BaseException | None) -> Outcome:
        """Return the outcome of a stream or a block that ended without `settle`."""
        if self._accumulator:
            return Outcome.from_stream(self._accumulator, self.format, self.secrets, exception)
        if exception is None:
            return NO_RESPONSE
        return NO_RESPONSE.with_exception(exception, self.secrets)

    def _set_outcome(self, outcome: Outcome) -> None:
        if not self.is_recorded:
            raise InvalidRequest("This call is not recorded yet. Settle it in its `with` block.")
        if self._outcome is not None:
            raise InvalidRequest("This call is already settled. Create a new call for each retry.")
        self._outcome, self._body = outcome, None
        self._latency_ms = round((time.monotonic() - self._start_time) * 1000)

    def _write_outcome(self, outcome: Outcome) -> None:
        self.settlement = _store_outcome(self.recorded, outcome, self._latency_ms)
        if self.settlement.result == "stored":
            self.status = outcome.status
            if self._payload_error:  # The database may have failed together with the store.
                _amend_missing_payload(self.recorded, self._payload_error)

    async def _awrite_outcome(self, outcome: Outcome) -> None:
        self._store_on_exit = False
        await run_in_thread(lambda: self._write_outcome(outcome))


def is_already_recorded(body: bytes, format: formats.Format) -> bool:
    """Whether `body` is the request of an enclosing `record` or `turn` block."""
    recorded = [call._body for call in _active_calls.get() if call._body and call.format is format]
    if not recorded:
        return False
    parameters, _ = formats.mask_body_credentials(json.loads(body))
    return format.strip_stream_flag(parameters) in [
        format.strip_stream_flag(json.loads(recorded_body)) for recorded_body in recorded
    ]


def _store_outcome(call: RecordedCall, outcome: Outcome, latency_ms: int) -> Settlement:
    settlement = writer.settle_call(call, outcome, latency_ms)
    if settlement.result == "stored":
        _send_signal(call_settled, call, status=outcome.status)
    elif settlement.result == "failed":
        signal_kwargs = {"error": settlement.error, "reply_stored": settlement.reply_stored}
        _send_signal(evidence_failed, call, stage="settle", **signal_kwargs)
    elif settlement.result == "gone" and call.store_id:
        # The thread was deleted during the call, possibly before the payload was written.
        with suppress(DatabaseError, psycopg.Error):
            deletion.schedule_sweep_recheck(*_get_owner_ids(call), call.store_id)
    return settlement


def _write_payload(call: RecordedCall, body: bytes) -> str:
    """Write the payload object, and return the error or "". The rows alone prove the input."""
    try:
        if call.store_id is None:
            raise stores.StoreError("The archive cannot be reached.")
        payloads.write_payload(payloads.get_object_name(*_get_owner_ids(call), call.id), body)
    except stores.StoreError as error:
        logger.error("Call %s has no payload object. %s", call.id, error)
        _amend_missing_payload(call, str(error))
        _send_signal(evidence_failed, call, stage="payload", error=str(error), reply_stored=False)
        return str(error)
    return ""


def _amend_missing_payload(call: RecordedCall, cause: str) -> None:
    """Store why there is no payload, or `verify` reports it as deleted. A repeat adds nothing."""
    with suppress(Error, DatabaseError):
        amend(call.id, source="archive", payload="not written", cause=cause)


def _get_store_id() -> UUID | None:
    try:
        return stores.get_store().ensure_identity()
    except stores.StoreError:
        return None


def _get_owner_ids(call: RecordedCall) -> tuple[str, str, str]:
    return call.thread.organization_id, str(call.thread.subject_id), call.thread.id


def _send_signal(signal: Signal, call: RecordedCall, **signal_kwargs: Any) -> None:
    if signal.receivers:
        thread_id = UUID(call.thread.id)
        signal.send_robust(Attempt, call_id=call.id, thread_id=thread_id, **signal_kwargs)


async def run_in_thread[T](
    function: Callable[[], T], on_cancel: Callable[[T], object] | None = None
) -> T:
    """Run `function` in a worker thread, to its end even if the task is cancelled.

    After a cancellation, `on_cancel` is called with its result, also in a worker thread.
    """
    future = _submit_to_executor(function)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        if on_cancel:
            # In a separate task, because a cancel scope cancels this one again at every `await`.
            await asyncio.shield(_handle_cancellation(future, on_cancel))
        raise


async def _handle_cancellation[T](
    future: asyncio.Future[T], on_cancel: Callable[[T], object]
) -> None:
    with suppress(Error):
        result = await future
        await _submit_to_executor(lambda: on_cancel(result))


def _submit_to_executor[T](function: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(None, copy_context().run, function)
