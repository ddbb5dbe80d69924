"""Serves the gateway ahead of Django, so that a stream needs no thread and runs no middleware."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import quote, unquote

import httpx2

from lineage.recording.request import MAX_REQUEST_BYTES
from muniment.gateway.relay import GatewayRequest, GatewayResponse, RequestTooLarge, relay_request

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Mapping[str, Any]], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]


def with_gateway(app: Application, prefix: str = "/gateway/") -> Application:
    """Return an application that serves the gateway under `prefix`, and `app` elsewhere."""

    async def dispatch_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            path = (scope.get("raw_path") or quote(scope["path"]).encode()).decode("latin-1")
            path = path.removeprefix(scope.get("root_path", ""))
            if path.startswith(prefix):
                return await _serve_request(path.removeprefix(prefix), scope, receive, send)
        return await app(scope, receive, send)

    return dispatch_request


async def _serve_request(path: str, scope: Scope, receive: Receive, send: Send) -> None:
    """Relay one request. A disconnect cancels the relay, which settles its call as incomplete."""
    upstream, _, upstream_path = path.partition("/")
    cancel_scope = asyncio.timeout(None)
    disconnect_tasks: list[asyncio.Task[None]] = []

    async def cancel_on_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        cancel_scope.reschedule(0)

    async def read_body() -> bytes:
        body = await _receive_body(receive)
        disconnect_tasks.append(asyncio.create_task(cancel_on_disconnect()))
        return body

    request = GatewayRequest(
        method=scope["method"],
        upstream=unquote(upstream),
        path=f"/{upstream_path}",
        query=scope["query_string"].decode("latin-1"),
        headers=[(name.lower(), value) for name, value in scope["headers"]],
        read_body=read_body,
    )
    # If the upstream's connection fails, the response stays unfinished, so the client's fails too.
    with suppress(TimeoutError, ConnectionError, httpx2.TransportError):
        async with cancel_scope:
            try:
                await _send_response(await relay_request(request), send)
            finally:
                for task in disconnect_tasks:
                    task.cancel()


async def _receive_body(receive: Receive) -> bytes:
    chunks, byte_count = [], 0
    while (event := await receive())["type"] == "http.request":
        chunks.append(event.get("body", b""))
        if (byte_count := byte_count + len(chunks[-1])) > MAX_REQUEST_BYTES:
            raise RequestTooLarge
        if not event.get("more_body"):
            return b"".join(chunks)
    raise ConnectionResetError


async def _send_response(response: GatewayResponse, send: Send) -> None:
    headers, body = response.headers, response.body
    if isinstance(body, bytes) and b"content-length" not in dict(headers):
        headers = [*headers, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    if not isinstance(body, bytes):
        async with aclosing(body) as chunks:
            async for chunk in chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        body = b""
    await send({"type": "http.response.body", "body": body})
