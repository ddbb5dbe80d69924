"""Records a call, sends it over HTTP, and settles it however its response ends.

Wrapped clients, the gateway and replay all send through this module:

    call = record_request(body, format, identifier, provenance, secrets)
    response, buffer = send_call(call, lambda: client.send(request, stream=True))

Reading, closing or dropping `response` then settles the call. Its chunks are only copied as they
pass, so that none is delayed, and are parsed at settlement.
"""

import asyncio
import atexit
import gc
import json
import os
import re
import sys
import threading
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from typing import Any, cast

import httpx2

from lineage.exceptions import InvalidRequest
from lineage.formats import DONE_EVENT, Format, Json
from lineage.identifiers import ThreadIdentifier
from lineage.models import Status
from lineage.recording.outcomes import NO_RESPONSE, Outcome
from lineage.recording.provenance import Provenance
from lineage.recording.request import (
    MAX_REQUEST_BYTES,
    TOO_DEEP_MESSAGE,
    TOO_LARGE_MESSAGE,
    Request,
)
from lineage.recording.writer import PendingCall
from muniment.calls import Call, run_in_thread

MAX_RESPONSE_BYTES = 256 * 2**20
ERROR_BODY_TIMEOUT_SECONDS = 0.5
GC_SETTLE_TIMEOUT_SECONDS = 1

_EVENT_STREAM = "text/event-stream"

# The operating system's id of the thread in which the garbage collector is running, if it is.
_gc_thread_id: int | None = None

# For each response that has not been collected, the id of the process that received it.
_pids_by_buffer: weakref.WeakKeyDictionary[ResponseBuffer, int] = weakref.WeakKeyDictionary()


def record_request(
    body: bytes,
    format: Format,
    identifier: ThreadIdentifier,
    provenance: Provenance,
    secrets: Sequence[str],
) -> Call:
    """Record an HTTP request's JSON body, and return its call. If this raises, do not send."""
    call = Call(PendingCall(_parse_request(body, format), identifier, provenance), secrets=secrets)
    call.begin()
    return call


def send_call(
    call: Call, send: Callable[[], httpx2.Response]
) -> tuple[httpx2.Response, ResponseBuffer]:
    """Send a recorded call. If `send` raises, settle the call with that error and re-raise."""
    try:
        response = send()
    except BaseException as exception:
        call.finish(NO_RESPONSE.with_exception(exception, call.secrets))
        raise
    buffer = _attach_buffer(call, response, RecordingStream)
    if response.is_closed:
        buffer.settle()
    return response, buffer


async def asend_call(
    call: Call, send: Callable[[], Awaitable[httpx2.Response]]
) -> tuple[httpx2.Response, ResponseBuffer]:
    try:
        response = await send()
    except BaseException as exception:
        await call.afinish(NO_RESPONSE.with_exception(exception, call.secrets))
        raise
    buffer = _attach_buffer(call, response, AsyncRecordingStream)
    if response.is_closed:
        await buffer.asettle()
    return response, buffer


def execute_call(call: Call, client: httpx2.Client, request: httpx2.Request) -> httpx2.Response:
    """Record `call`, send `request`, settle, and return the response for its status and headers.

    The result is in `call.outcome`, also when this raises `httpx2.HTTPError`.
    """
    call.begin()
    response, _ = send_call(call, lambda: client.send(request, stream=True))
    if not response.is_closed:
        with closing(response):
            for _chunk in response.iter_raw():
                pass
    return response


class ResponseBuffer:
    """Collects the body of a recorded call's response, and settles the call at most once."""

    def __init__(self, call: Call, status_code: int, headers: Mapping[str, str]) -> None:
        self.call = call
        self.status_code = status_code
        self.is_event_stream = _EVENT_STREAM in headers.get("content-type", "").lower()
        self._encoding = headers.get("content-encoding")
        self._chunks: list[bytes] = []
        self._byte_count = 0
        self._searched_chunk_count = 0
        self._found_terminal_event = False
        self._settle_lock = threading.Lock()  # Acquired by the first `settle`, never released.

    @property
    def is_open(self) -> bool:
        """Whether settlement has not started."""
        return not self._settle_lock.locked()

    def has_terminal_event(self) -> bool:
        """Whether a stream's last event has arrived. Readers often stop there, before the EOF."""
        unsearched = self._chunks[self._searched_chunk_count :] if self._is_between_events() else []
        self._searched_chunk_count += len(unsearched)
        if _compile_terminal_event_pattern(self.call.format).search(b"".join(unsearched)):
            self._found_terminal_event = True
        return self._found_terminal_event

    def add(self, chunk: bytes) -> None:
        """Append raw bytes of the body, still in their content encoding."""
        self._byte_count += len(chunk)
        if self._byte_count <= MAX_RESPONSE_BYTES:
            self._chunks.append(chunk)

    def settle(self, exception: BaseException | None = None) -> None:
        """Settle the call. `exception` interrupted the body: `GeneratorExit` if the reader did."""
        if self._settle_lock.acquire(blocking=False):
            self._finish_call(exception)

    async def asettle(self, exception: BaseException | None = None) -> None:
        if self._settle_lock.acquire(blocking=False):
            await run_in_thread(lambda: self._finish_call(exception))

    def release(self) -> None:
        """Settle a response that is no longer being read, without blocking an event loop."""
        self.settle_closed(wait=not _is_event_loop_running())

    def settle_closed(self, *, wait: bool = True) -> None:
        """Settle a response that its reader has closed. This is safe to call from a finalizer."""
        if not self.is_open or sys.is_finalizing():
            return
        if wait and _gc_thread_id != threading.get_native_id():
            self.settle(GeneratorExit())
            return
        # The garbage collector may have interrupted code that holds a lock which settling needs.
        worker = threading.Thread(target=self.settle, args=[GeneratorExit()], daemon=False)
        worker.start()
        worker.join(GC_SETTLE_TIMEOUT_SECONDS if wait else 0)

    def _is_between_events(self) -> bool:
        tail = b"".join([chunk[-4:] for chunk in self._chunks[-4:]])
        return tail.endswith((b"\n\n", b"\r\n\r\n"))

    def _finish_call(self, exception: BaseException | None) -> None:
        self.call.finish(self._build_outcome(exception))
        self._chunks.clear()

    def _build_outcome(self, exception: BaseException | None) -> Outcome:
        outcome = self._parse_body(self._decode_body(), exception)
        if 200 <= self.status_code < 300:
            return outcome
        detail = outcome.parsed_response.error if outcome.parsed_response.has_provider_error else ""
        cause = f"HTTP {self.status_code}"
        return outcome.with_error(Status.ERROR, cause, detail, self.call.secrets)

    def _decode_body(self) -> bytes:
        """Return the body without its content encoding, or the raw bytes if none of it decodes."""
        raw_body = b"".join(self._chunks)
        if not self._encoding:
            return raw_body
        headers = [(b"content-encoding", self._encoding.encode(errors="replace"))]
        decoded_chunks, byte_count = [], 0
        with suppress(httpx2.DecodingError):
            for chunk in httpx2.Response(200, headers=headers, content=self._chunks).iter_bytes():
                decoded_chunks.append(chunk)
                if (byte_count := byte_count + len(chunk)) > MAX_RESPONSE_BYTES:
                    break
        return b"".join(decoded_chunks) or raw_body

    def _parse_body(self, body: bytes, exception: BaseException | None) -> Outcome:
        format, secrets = self.call.format, self.call.secrets
        text = body.decode("utf-8-sig", errors="replace")
        # An SDK that requested a stream parses one, whatever the response's content type.
        is_stream = self.is_event_stream or text.startswith(("data:", "event:", ":"))
        if is_stream and (events := _parse_events(text)):
            return self._fold_events(events, text.endswith(("\n", "\r")), exception)
        response = _parse_json_or_text(text)
        outcome = Outcome.from_response(response, format, secrets) if text else NO_RESPONSE
        if isinstance(response, str) and (exception or not text):
            return outcome.with_interruption(exception, secrets)
        return outcome

    def _fold_events(
        self, events: list[Json], is_last_complete: bool, exception: BaseException | None
    ) -> Outcome:
        format, secrets = self.call.format, self.call.secrets
        accumulator = format.create_accumulator()
        for event in events:
            accumulator.add_event(event)
        unreadable = [
            event
            for event in (events if is_last_complete else events[:-1])
            if isinstance(event, str) and event != DONE_EVENT
        ]
        if not unreadable:
            return Outcome.from_stream(accumulator, format, secrets, exception)
        response = {**accumulator.build_response(), "error": {"unreadable_events": unreadable}}
        return Outcome.from_response(response, format, secrets).with_error(
            Status.ERROR, "The stream held an event that is not JSON"
        )


class BaseRecordingStream:
    """Replaces `response.stream`, and copies each chunk that is read into a `ResponseBuffer`."""

    httpx_base_name: str
    """The HTTP library's base class for a stream of this kind."""

    def __init__(self, response: httpx2.Response, buffer: ResponseBuffer) -> None:
        self._stream: Any = response.stream
        self._timeouts = response.request.extensions.get("timeout", {})
        self._buffer = buffer
        self._is_started = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _start_error_body_read(self) -> float | None:
        """Return the deadline for reading an unread error body, or None if there is no such body.

        An SDK that will retry closes an error response unread, but its body is worth recording.
        """
        if self._is_started or self._buffer.status_code < 400:
            return None
        self._is_started = True
        self._timeouts["read"] = ERROR_BODY_TIMEOUT_SECONDS  # Read when the body's read starts.
        return time.monotonic() + ERROR_BODY_TIMEOUT_SECONDS


class RecordingStream(BaseRecordingStream):
    httpx_base_name = "SyncByteStream"

    def __iter__(self) -> Iterator[bytes]:
        self._is_started = True
        try:
            for chunk in self._stream:
                self._buffer.add(chunk)
                yield chunk
        except GeneratorExit:
            self._buffer.settle_closed()
            raise
        except BaseException as exception:
            self._buffer.settle(exception)
            raise
        self._buffer.settle()

    def close(self) -> None:
        try:
            if deadline := self._start_error_body_read():
                with suppress(Exception):
                    for chunk in self._stream:
                        self._buffer.add(chunk)
                        if time.monotonic() > deadline:
                            break
            self._stream.close()
        finally:
            self._buffer.settle_closed()


class AsyncRecordingStream(BaseRecordingStream):
    httpx_base_name = "AsyncByteStream"

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._is_started = True
        chunks = aiter(self._stream)
        try:
            async for chunk in chunks:
                self._buffer.add(chunk)
                yield chunk
        except BaseException as exception:
            await self._buffer.asettle(exception)
            raise
        finally:
            if close := getattr(chunks, "aclose", None):
                await close()
        await self._buffer.asettle()

    async def aclose(self) -> None:
        try:
            if deadline := self._start_error_body_read():
                with suppress(Exception):
                    async for chunk in self._stream:
                        self._buffer.add(chunk)
                        if time.monotonic() > deadline:
                            break
            await self._stream.aclose()
        finally:
            await self._buffer.asettle(GeneratorExit())


def _attach_buffer(
    call: Call, response: httpx2.Response, stream_class: type[BaseRecordingStream]
) -> ResponseBuffer:
    """Return a buffer that fills as `response` is read, or is full if it has been read already."""
    if response.is_closed:
        # `response.content` is decoded, so the Content-Encoding header no longer applies.
        headers = {"content-type": response.headers.get("content-type", "")}
        buffer = ResponseBuffer(call, response.status_code, headers)
        buffer.add(response.content)
        return buffer
    buffer = ResponseBuffer(call, response.status_code, response.headers)
    # OpenAI's SDK also accepts clients of the older httpx, which requires its own stream classes.
    library = "httpx2" if isinstance(response, httpx2.Response) else "httpx"
    response.stream = _create_stream_class(cast(type, stream_class), library)(response, buffer)
    _pids_by_buffer[buffer] = os.getpid()
    weakref.finalize(response, _finalize_buffer, buffer).atexit = False
    _register_exit_handler()
    return buffer


@cache
def _create_stream_class(stream_class: Any, library: str) -> Any:
    httpx_base = getattr(sys.modules[library], stream_class.httpx_base_name)
    return type(stream_class.__name__, (stream_class, httpx_base), {})


def _finalize_buffer(buffer: ResponseBuffer) -> None:
    """Settle a response that was never closed, unless this is a fork of the process that has it."""
    if _pids_by_buffer[buffer] == os.getpid():
        buffer.release()


@cache
def _register_exit_handler() -> None:
    # Registered after `muniment.setup()`, so that it runs before the embedded server is stopped.
    # The exit handler of `weakref.finalize` may have been registered earlier.
    atexit.register(_finalize_all_buffers)


def _finalize_all_buffers() -> None:
    for reference in _pids_by_buffer.keyrefs():
        if buffer := reference():
            _finalize_buffer(buffer)


def _is_event_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _track_gc_thread(phase: str, _info: object) -> None:
    # gevent patches `threading.local` and `get_ident` to need the current greenlet, which raises
    # in a collection at interpreter exit. It leaves `get_native_id` alone.
    global _gc_thread_id
    _gc_thread_id = threading.get_native_id() if phase == "start" else None


gc.callbacks.append(_track_gc_thread)


def _parse_request(body: bytes, format: Format) -> Request:
    if len(body) > MAX_REQUEST_BYTES:
        raise InvalidRequest(TOO_LARGE_MESSAGE)
    try:
        parameters = json.loads(body)
    except RecursionError:
        raise InvalidRequest(TOO_DEEP_MESSAGE) from None
    except ValueError as error:
        raise InvalidRequest(f"The request is not JSON: {error}.") from None
    if not isinstance(parameters, dict):
        raise InvalidRequest("The request must be a JSON object.")
    return Request.from_mapping(parameters, format)


@cache
def _compile_terminal_event_pattern(format: Format) -> re.Pattern[bytes]:
    """Match the line of a stream's last event. Content cannot match: JSON escapes line breaks."""
    types = "|".join(map(re.escape, (DONE_EVENT, *format.terminal_event_types)))
    return re.compile(rf'^(?:event|data): ?(?:{{"type": ?")?(?:{types})["\r\n]'.encode(), re.M)


def _parse_events(text: str) -> list[Json]:
    """Return the data of each server-sent event, including a truncated last one."""
    response = httpx2.Response(
        200,
        headers={"content-type": _EVENT_STREAM},
        content=f"{text}\n\n".encode(),
        request=httpx2.Request("POST", "/"),
    )
    source = httpx2.EventSource(response, max_event_size=None)
    return [_parse_json_or_text(event.data) for event in source if event.data]


def _parse_json_or_text(text: str) -> Json:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text
