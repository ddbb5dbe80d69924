"""Intercepts the requests of an SDK's HTTP client, and records those that are model calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl

import httpx2

from lineage import formats
from lineage.exceptions import Error
from lineage.formats import Format, credentials
from muniment import transport
from muniment.calls import Call, is_already_recorded, run_in_thread
from muniment.capture.conversations import get_current_conversation

PROVIDERS_BY_HOST = {"api.openai.com": "openai", "api.anthropic.com": "anthropic"}


@dataclass(frozen=True, slots=True)
class Recorder:
    original_send: Callable[..., Any]
    convert_error: Callable[[Error], Error] | None
    """Converts a Muniment error into an exception that the SDK propagates unchanged."""

    def send(self, request: httpx2.Request, **options: Any) -> Any:
        format = _find_format(request)
        if format is None or is_already_recorded(request.read(), format):
            return self.original_send(request, **options)
        with self._convert_errors():
            call = _record_request(request, format)
        response, buffer = transport.send_call(call, lambda: self.original_send(request, **options))
        get_current_conversation().track_response(buffer)
        return response

    async def asend(self, request: httpx2.Request, **options: Any) -> Any:
        format = _find_format(request)
        if format is None or is_already_recorded(await request.aread(), format):
            return await self.original_send(request, **options)
        with self._convert_errors():
            call = await run_in_thread(lambda: _record_request(request, format), Call.cancel)
        response, buffer = await transport.asend_call(
            call, lambda: self.original_send(request, **options)
        )
        get_current_conversation().track_response(buffer)
        return response

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            if self.convert_error is None:
                raise
            raise self.convert_error(error).with_traceback(error.__traceback__) from None


def _find_format(request: httpx2.Request) -> Format | None:
    return formats.find_format_by_path(request.url.path) if request.method == "POST" else None


def _record_request(request: httpx2.Request, format: Format) -> Call:
    conversation = get_current_conversation()
    for buffer in conversation.collect_finished_streams():
        buffer.settle()  # Store its reply first, because this request may hold it as history.
    provenance, url = conversation.provenance, request.url
    if not provenance.provider:
        provenance = replace(provenance, provider=PROVIDERS_BY_HOST.get(url.host, url.host))
    fields = [*request.headers.multi_items(), *parse_qsl(url.query.decode())]
    secrets = [url.password, *credentials.collect_secret_values(fields)]
    call = transport.record_request(
        request.content, format, conversation.identifier, provenance, secrets
    )
    del call.request  # Otherwise a long conversation would keep every input in memory.
    conversation.calls.append(call)
    return call
