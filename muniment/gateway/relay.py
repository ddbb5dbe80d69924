"""Records a call, forwards the same bytes, and settles before the client has the whole response.

That order matters: the client's next request contains this reply, which must already be stored.
"""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

import httpx2

from lineage import formats
from lineage.exceptions import Erased, Error, InvalidRequest, Restricted
from lineage.formats import Format, credentials
from lineage.recording.request import MAX_REQUEST_BYTES, TOO_LARGE_MESSAGE
from muniment import keys, transport
from muniment.calls import Call, run_in_thread
from muniment.gateway import headers, upstreams
from muniment.gateway.headers import Headers
from muniment.models.keys import Scope

MAX_UNAUTHENTICATED_BYTES = 2**20
"""A body up to this size is read first, so that one worker thread can authenticate and record."""


class RequestTooLarge(InvalidRequest):
    def __init__(self) -> None:
        super().__init__(TOO_LARGE_MESSAGE)


# The first match applies.
ERROR_STATUSES = {
    keys.UnknownKey: 401,
    keys.OutOfScope: 403,
    Restricted: 403,
    upstreams.UnknownUpstream: 404,
    Erased: 410,
    RequestTooLarge: 413,
    InvalidRequest: 400,
    Error: 503,
}


@dataclass(frozen=True, slots=True)
class GatewayRequest:
    method: str
    upstream: str
    path: str
    """The provider's own path, percent-encoded."""
    query: str
    headers: Headers
    """With names in lower case."""
    read_body: Callable[[], Awaitable[bytes]]
    """Raises `RequestTooLarge` if the body exceeds `MAX_REQUEST_BYTES`."""


@dataclass(frozen=True, slots=True)
class GatewayResponse:
    status: int
    headers: Headers
    body: bytes | AsyncGenerator[bytes]
    """A stream must be closed. It raises `httpx2.TransportError` if the upstream fails."""


async def relay_request(request: GatewayRequest) -> GatewayResponse:
    """Forward `request` to its upstream, and record it first if it is a model call."""
    format = (
        formats.find_format_by_path(unquote(request.path)) if request.method == "POST" else None
    )
    call = None
    try:
        muniment_headers = headers.parse_muniment_headers(request.headers)
        size = _parse_content_length(request.headers)
        if size and size > MAX_REQUEST_BYTES:
            raise RequestTooLarge
        if format is None or size is None or size > MAX_UNAUTHENTICATED_BYTES:
            await keys.aauthenticate(muniment_headers.get("Muniment-Key"), Scope.RECORD)
        body = await request.read_body()
        if format:
            call = await run_in_thread(
                lambda: _record_request(request, muniment_headers, body, format), Call.cancel
            )
        upstream_request = _build_upstream_request(request, body, call)
    except Error as error:
        status = next(code for cls, code in ERROR_STATUSES.items() if isinstance(error, cls))
        return _build_error_response(format, status, str(error))

    try:
        if call:
            response = await _forward_call(upstream_request, call)
        else:
            response = await _forward_unrecorded(upstream_request)
    except httpx2.TransportError as error:
        status = 504 if isinstance(error, httpx2.TimeoutException) else 502
        message = f"The upstream {request.upstream} did not answer ({type(error).__name__})."
        response = _build_error_response(format, status, message)
    if call:
        response.headers.append((headers.CALL_ID_HEADER, str(call.id).encode()))
    return response


def _parse_content_length(request_headers: Headers) -> int | None:
    value = dict(request_headers).get(b"content-length", b"")
    return int(value) if value.isdigit() and len(value) < 20 else None


def _record_request(
    request: GatewayRequest, muniment_headers: dict[str, str], body: bytes, format: Format
) -> Call:
    caller = keys.authenticate(muniment_headers.get("Muniment-Key"), Scope.RECORD)
    url = upstreams.build_url(request.upstream, request.path, request.query)
    identifier = headers.build_identifier(muniment_headers, caller.org)
    provenance = headers.build_provenance(muniment_headers, request.upstream)
    fields = [
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, value in request.headers
        if name == b"muniment-key" or not name.startswith(headers.MUNIMENT_PREFIX)
    ]
    secrets = credentials.collect_secret_values([*fields, *parse_qsl(url.query.decode())])
    return transport.record_request(body, format, identifier, provenance, secrets)


def _build_upstream_request(
    request: GatewayRequest, body: bytes, call: Call | None
) -> httpx2.Request:
    # A stream's last event can only be detected in uncompressed chunks.
    allow_gzip = call is None or not _is_streaming(call)
    return httpx2.Request(
        request.method,
        upstreams.build_url(request.upstream, request.path, request.query),
        headers=headers.filter_request_headers(request.headers, allow_gzip=allow_gzip),
        content=body,
    )


def _is_streaming(call: Call) -> bool:
    return call.format.is_streaming(dict(call.request))


async def _forward_call(request: httpx2.Request, call: Call) -> GatewayResponse:
    response, buffer = await transport.asend_call(call, lambda: upstreams.send_request(request))
    if response.has_redirect_location:
        return await _refuse_redirect(response, call.format)
    status = response.status_code
    response_headers = headers.filter_response_headers(response.headers.raw)
    if buffer.is_event_stream or (response.is_success and _is_streaming(call)):
        response_headers.append((b"x-accel-buffering", b"no"))
        return GatewayResponse(status, response_headers, _iter_chunks(response, buffer))
    async with aclosing(_iter_chunks(response)) as chunks:
        body = b"".join([chunk async for chunk in chunks])
    return GatewayResponse(status, response_headers, body)


async def _forward_unrecorded(request: httpx2.Request) -> GatewayResponse:
    response = await upstreams.send_request(request)
    if response.has_redirect_location:
        return await _refuse_redirect(response, None)
    response_headers = headers.filter_response_headers(response.headers.raw)
    return GatewayResponse(response.status_code, response_headers, _iter_chunks(response))


async def _iter_chunks(
    response: httpx2.Response, buffer: transport.ResponseBuffer | None = None
) -> AsyncGenerator[bytes]:
    """Yield the raw body. With a `buffer`, settle its call before yielding the last event."""
    async with aclosing(response.aiter_raw()) as chunks:
        async for chunk in chunks:
            if buffer and buffer.is_open and buffer.has_terminal_event():
                await buffer.asettle()
            yield chunk


async def _refuse_redirect(response: httpx2.Response, format: Format | None) -> GatewayResponse:
    """Return a 502: an SDK would follow the redirect unrecorded, and send it `Muniment-Key`."""
    await response.aclose()
    message = f"The upstream answered {response.status_code}, and redirects are not followed."
    error_response = _build_error_response(format, 502, message)
    error_response.headers.append((b"x-should-retry", b"false"))
    return error_response


def _build_error_response(format: Format | None, status: int, message: str) -> GatewayResponse:
    """Return an error in the provider's own format, so that its SDK shows `message`."""
    format = format or formats.get_format("openai.chat")
    body = json.dumps(format.build_error_body(status, f"Muniment: {message}")).encode()
    return GatewayResponse(status, [(b"content-type", b"application/json")], body)
