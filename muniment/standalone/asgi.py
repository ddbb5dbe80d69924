"""The ASGI application that `muniment serve` runs: Django, its static files and an access log."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

from django.conf import settings
from django.contrib.staticfiles import finders
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.exception import convert_exception_to_response
from servestatic import ServeStaticASGI

from muniment import standalone
from muniment.gateway.asgi import with_gateway

Event = Mapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
Application = Callable[[Any, Any, Any], Awaitable[None]]

logger = logging.getLogger("muniment.access")


class MiddlewareFreeHandler(ASGIHandler):
    """Django without middleware, which costs two thread switches per layer under ASGI.

    This sets the private attributes that `BaseHandler.load_middleware` does.
    """

    def load_middleware(self, is_async: bool = False) -> None:
        self._view_middleware: list[Any] = []
        self._template_response_middleware: list[Any] = []
        self._exception_middleware: list[Any] = []
        self._middleware_chain = convert_exception_to_response(self._get_response_async)  # type: ignore[attr-defined]


def build_application() -> Application:
    django: Application = _build_path_router() if standalone.is_standalone() else ASGIHandler()
    return add_static_files(add_access_log(with_gateway(limit_body_size(django))))


def _build_path_router() -> Application:
    """Route API requests past the middleware: they carry keys, not sessions."""
    console_handler, api_handler = ASGIHandler(), MiddlewareFreeHandler()

    async def route_request(scope: dict[str, Any], receive: Receive, send: Send) -> None:
        is_api_request = scope["path"].startswith("/api/v1/")
        handler: Application = api_handler if is_api_request else console_handler
        await handler(scope, receive, send)

    return route_request


def add_static_files(app: Application) -> Application:
    """Serve static files from their installed paths, so that `collectstatic` is not needed."""
    server: Any = ServeStaticASGI(app, allow_all_origins=False, allow_unsafe_symlinks=True)
    prefix = urlsplit(settings.STATIC_URL or "").path
    static_files = [entry for finder in finders.get_finders() for entry in finder.list([])]
    for name, storage in reversed(static_files):  # The first to be found wins.
        directory = f"{storage.prefix}/" if getattr(storage, "prefix", None) else ""
        server.add_file_to_dictionary(prefix + directory + name, storage.path(name))
    return server  # type: ignore[no-any-return]


def add_access_log(app: Application) -> Application:
    """Log each request without its query string, where phrases and providers' keys may be."""

    async def log_request(scope: dict[str, Any], receive: Receive, send: Send) -> None:
        start_time, status = time.monotonic(), "-"

        async def send_and_track_status(event: Event) -> None:
            nonlocal status
            status = event.get("status", status)
            await send(event)

        try:
            await app(scope, receive, send_and_track_status)
        finally:
            elapsed_ms = (time.monotonic() - start_time) * 1000
            logger.info(
                "%s %s %s %.0f ms", scope["method"], quote(scope["path"]), status, elapsed_ms
            )

    return log_request


def limit_body_size(app: Application) -> Application:
    """Stop reading a body that is too large, which Django would first spool to disk in full.

    The view still runs, finds the body too large, and refuses it with its own error.
    """
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    if limit is None:
        return app

    async def handle_request(scope: dict[str, Any], receive: Receive, send: Send) -> None:
        content_length = int(dict(scope["headers"]).get(b"content-length", 0))
        size, is_truncated = 0, False

        async def receive_within_limit() -> Event:
            nonlocal size, is_truncated
            event = await receive()
            while is_truncated and event["type"] == "http.request":
                event = await receive()
            size += len(event.get("body", b""))
            if event.get("more_body") and max(size, content_length) > limit:
                is_truncated = True
                return {**event, "more_body": False}
            return event

        await app(scope, receive_within_limit, send)

    return handle_request
