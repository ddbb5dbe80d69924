"""The gateway as a Django view, for a host project under either ASGI or WSGI."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from urllib.parse import quote

from asgiref.sync import sync_to_async
from django.contrib.auth.decorators import login_not_required
from django.core.handlers.asgi import ASGIRequest
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.views.decorators.csrf import csrf_exempt

from lineage.recording.request import MAX_REQUEST_BYTES
from muniment.gateway import upstreams
from muniment.gateway.relay import GatewayRequest, GatewayResponse, RequestTooLarge, relay_request


@csrf_exempt
@login_not_required
@transaction.non_atomic_requests
async def gateway_view(request: HttpRequest, upstream: str, path: str) -> HttpResponseBase:
    async def read_body() -> bytes:
        body = request.read(MAX_REQUEST_BYTES + 1)
        if len(body) > MAX_REQUEST_BYTES:
            raise RequestTooLarge
        return body

    gateway_request = GatewayRequest(
        method=request.method or "",
        upstream=upstream,
        path=quote(path, safe="/:@"),
        query=request.META.get("QUERY_STRING", ""),
        headers=[
            (name.lower().encode("latin-1"), value.encode("latin-1"))
            for name, value in request.headers.items()
            if value
        ],
        read_body=read_body,
    )
    if isinstance(request, ASGIRequest):
        response = await relay_request(gateway_request)
        return _to_django_response(response, response.body)
    return await sync_to_async(_relay_under_wsgi)(gateway_request)


def _relay_under_wsgi(request: GatewayRequest) -> HttpResponseBase:
    parts = _iter_response_parts(request)
    response = next(parts)
    assert isinstance(response, GatewayResponse)
    if isinstance(response.body, bytes):
        list(parts)  # Closes the event loop and its connections.
        return _to_django_response(response, response.body)
    return _to_django_response(response, parts)


def _iter_response_parts(request: GatewayRequest) -> Iterator[GatewayResponse | bytes]:
    """Yield the response, then the chunks of its stream.

    It runs its own event loop, because WSGI reads the body after the view's loop has closed.
    """
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        run = runner.get_loop().run_until_complete
        try:
            yield (response := run(relay_request(request)))
            if not isinstance(response.body, bytes):
                try:
                    while chunk := run(anext(response.body, b"")):
                        yield chunk
                finally:
                    run(response.body.aclose())
        finally:
            run(upstreams.close_connections())


def _to_django_response(
    response: GatewayResponse, body: bytes | Iterator[object] | AsyncGenerator[bytes]
) -> HttpResponseBase:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in response.headers}
    if isinstance(body, bytes):
        return HttpResponse(body, status=response.status, headers=headers)
    return StreamingHttpResponse(body, status=response.status, headers=headers)
