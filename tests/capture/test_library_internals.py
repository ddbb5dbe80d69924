"""These fail if httpx or an SDK changes a private name or a behaviour that capture relies on."""

import asyncio
import time

import httpx
import httpx2
import pytest

from muniment import wrap
from tests.capture.sdks import (
    build_client,
    build_request,
    get_single_evidence,
    parametrize_api_and_async,
    parametrize_async,
    send_request,
)
from tests.provider import Reply

CHAT = "openai.chat"


@parametrize_api_and_async
def test_an_sdk_keeps_its_http_client_in_a_private_attribute(provider, api, asynchronous):
    http_client = httpx2.AsyncClient() if asynchronous else httpx2.Client()
    client = build_client(provider, api, asynchronous, http_client=http_client)
    assert client._client is client.copy()._client is http_client


@parametrize_async
@pytest.mark.parametrize("library", [httpx, httpx2], ids=["httpx", "httpx2"])
def test_each_redirect_passes_through_send_single_request(provider, library, asynchronous):
    client = (library.AsyncClient if asynchronous else library.Client)(follow_redirects=True)
    original_send, paths = client._send_single_request, []

    def record_path(request):
        paths.append(request.url.path)
        return original_send(request)

    async def send_async():
        async with client:
            await client.get(f"{provider.url}/first")

    client._send_single_request = record_path
    provider.enqueue(Reply([], 307, headers={"Location": "/second"}), Reply([]))
    if asynchronous:
        asyncio.run(send_async())
    else:
        with client:
            client.get(f"{provider.url}/first")
    assert paths == ["/first", "/second"]


@parametrize_async
def test_a_wrapped_client_records_a_request_after_its_hooks(chat, provider, asynchronous):
    def set_path(request):
        request.url = request.url.copy_with(path="/v1/chat/completions")

    async def aset_path(request):
        set_path(request)

    client_class = httpx2.AsyncClient if asynchronous else httpx2.Client
    http_client = client_class(event_hooks={"request": [aset_path if asynchronous else set_path]})
    client = wrap(provider.create_openai_client(asynchronous, http_client=http_client))
    result = client.post("/alias", body=build_request(CHAT), cast_to=object)
    if asynchronous:
        asyncio.run(result)
    assert get_single_evidence(chat).status == "ok"


@parametrize_async
def test_the_read_timeout_can_be_shortened_after_the_headers(chat, provider, asynchronous):
    """Otherwise an error whose body stalls would delay the SDK's retry for its whole timeout."""
    stall_seconds = 30
    provider.enqueue(Reply([stall_seconds], 500, headers={"retry-after-ms": "1"}))
    client = wrap(provider.create_openai_client(asynchronous, max_retries=1))
    start_time = time.monotonic()
    send_request(client, CHAT, build_request(CHAT, stream=True))
    assert time.monotonic() - start_time < stall_seconds / 2
    assert [call.status for call in chat.calls] == ["error", "ok"]
