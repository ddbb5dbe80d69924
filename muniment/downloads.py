"""Streams an export as it is generated, in constant memory under both WSGI and ASGI."""

from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header


def build_zip_response(
    request: HttpRequest, chunks: Iterator[bytes], filename: str
) -> StreamingHttpResponse:
    # Under ASGI, Django would first read a synchronous iterator into memory.
    return StreamingHttpResponse(
        _to_async_iterator(chunks) if isinstance(request, ASGIRequest) else chunks,
        content_type="application/zip",
        headers={"Content-Disposition": content_disposition_header(True, filename)},
    )


async def _to_async_iterator(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (chunk := await sync_to_async(lambda: next(chunks, None))()) is not None:
        yield chunk
