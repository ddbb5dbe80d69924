"""A call through the gateway is recorded first, forwarded unchanged, and then settled."""

import asyncio
import gzip
import http.client
import json
import socket
import threading
import time
from urllib.parse import urlsplit

import anthropic
import httpx2
import openai
import pytest

import muniment
from lineage.formats import get_format
from lineage.models import Attempt, Thread
from muniment import keys
from tests.capture.sdks import (
    build_request,
    build_truncated_stream,
    get_endpoint,
    get_reply_text,
    parametrize_api,
    send_request,
)
from tests.chat import build_completion, build_user_message
from tests.chat import build_request as ask
from tests.provider import KEY, Provider, Reply, build_text_reply
from tests.sql import dump_all_rows, open_second_connection, run_sql

CHAT = "openai.chat"
parametrize_server = pytest.mark.parametrize(
    "gateway", ["serve", "host asgi", "host wsgi"], indirect=True
)


def wait_for_evidence():
    deadline = time.monotonic() + 10
    while not Attempt.objects.exclude(status="sent").exists():
        assert time.monotonic() < deadline, "the call was never settled"
        time.sleep(0.01)
    return muniment.evidence(Attempt.objects.get().id)


@parametrize_server
def test_the_body_and_headers_are_forwarded(gateway, provider):
    body = b'{ "messages": [{"role": "user", "content": "caf\xc3\xa9"}],\n"model": "m", "n": 1.0 }'
    response_body = gzip.compress(json.dumps(build_completion("Oui")).encode())
    response_headers = {"Content-Encoding": "gzip", "X-Request-Id": "req-1", "Set-Cookie": "a=b"}
    provider.enqueue(Reply([response_body], headers=response_headers))
    headers = {"Authorization": f"Bearer {KEY}", "Cookie": "c=d", "Muniment-Prompt-Version": "v3"}
    headers["Muniment-Subject"] = "Zoë".encode()
    response = gateway.post("/v1/chat/completions?api-version=1", headers, content=body)

    (received,) = provider.received
    assert (received.path, received.body) == ("/v1/chat/completions?api-version=1", body)
    assert received.headers["Authorization"] == f"Bearer {KEY}"
    assert not [
        name for name in received.headers if name.lower().startswith(("muniment", "cookie"))
    ]
    assert (response.json(), response.headers["x-request-id"]) == (build_completion("Oui"), "req-1")
    assert not response.cookies
    evidence = muniment.evidence(response.headers["Muniment-Call"])
    assert (evidence.status, get_reply_text(evidence), evidence.request) == (
        "ok",
        "Oui",
        json.loads(body),
    )
    call = evidence.attempt
    assert (call.provider, call.prompt_version, call.organization.slug) == ("acme", "v3", "shop")
    assert call.thread.subject.key == "Zoë"


@parametrize_server
def test_a_stream_arrives_as_it_is_written(gateway, provider):
    chunk_received, wait_results = threading.Event(), []

    def build_paused_reply(received):
        reply = build_text_reply(received)
        reply.chunks.insert(1, lambda: wait_results.append(chunk_received.wait(5)))
        return reply

    provider.enqueue(build_paused_reply)
    for _ in gateway.create_client(CHAT).chat.completions.create(
        **build_request(CHAT), stream=True
    ):
        chunk_received.set()
    assert wait_results == [True]
    assert get_reply_text(wait_for_evidence()) == "Hello there."


@parametrize_api
def test_the_reply_is_stored_before_the_last_event_arrives(gateway, provider, api):
    provider.respond = lambda received: Reply(
        [*build_text_reply(received).chunks, 5.0], 200, "text/event-stream"
    )
    path = get_format(api).endpoint
    options = {"json": build_request(api, stream=True), "headers": gateway.headers}
    with httpx2.stream("POST", gateway.url + path, **options) as response:
        lines = response.iter_lines()
        next(line for line in lines if line.endswith(("[DONE]", "message_stop", "completed")))
        assert Attempt.objects.get().status == "ok"


@pytest.mark.parametrize("gateway", ["serve", "host asgi"], indirect=True)
def test_a_disconnect_during_a_stream_is_incomplete(gateway, provider):
    provider.respond = build_truncated_stream(CHAT, 20.0)
    with gateway.create_client(CHAT).chat.completions.create(
        **build_request(CHAT), stream=True
    ) as stream:
        for _ in range(3):
            next(stream)
    assert (wait_for_evidence().status, get_reply_text(wait_for_evidence())) == (
        "incomplete",
        "one two three",
    )


def test_a_disconnect_before_the_response_is_incomplete(gateway, provider):
    provider.respond = Reply([], delay=20)
    with pytest.raises(httpx2.ReadTimeout):
        gateway.post(json=build_request(CHAT), timeout=0.3)
    assert wait_for_evidence().status == "incomplete"


@pytest.mark.parametrize("gateway", ["host wsgi"], indirect=True)
def test_under_wsgi_a_disconnect_is_detected_at_the_next_chunk(gateway, provider):
    provider.respond = build_truncated_stream(CHAT, *[0.02, b": still here\n\n"] * 500)
    with gateway.create_client(CHAT).chat.completions.create(
        **build_request(CHAT), stream=True
    ) as stream:
        for _ in range(3):
            next(stream)
    assert (wait_for_evidence().status, get_reply_text(wait_for_evidence())) == (
        "incomplete",
        "one two three",
    )


def test_a_call_that_cannot_be_recorded_is_not_sent(gateway, provider, settings):
    settings.MUNIMENT["LOCK_TIMEOUT"] = 0.05
    gateway.post(json=build_request(CHAT))
    with open_second_connection() as other:
        other.execute("SELECT FROM lineage_thread FOR UPDATE")
        assert gateway.post(json=build_request(CHAT)).status_code == 503
    assert len(provider.received) == 1


def test_an_upstream_disconnect_fails_the_clients_stream(gateway, provider):
    provider.respond = build_truncated_stream(CHAT, broken=True)
    with pytest.raises(httpx2.RemoteProtocolError):
        gateway.post(json=build_request(CHAT, stream=True))
    assert (wait_for_evidence().status, get_reply_text(wait_for_evidence())) == (
        "incomplete",
        "one two three",
    )


def test_an_unreachable_upstream_is_a_502(gateway, settings):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        settings.MUNIMENT["UPSTREAMS"]["acme"] = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(openai.InternalServerError, match=r"502.*acme did not answer"):
            gateway.create_client(CHAT).chat.completions.create(**build_request(CHAT))
    assert wait_for_evidence().status == "error"


def test_an_upstream_error_passes_unchanged_but_its_key_is_not_stored(gateway, provider, caplog):
    secret = "plain-words-nobody-would-guess"
    body = json.dumps({"error": {"message": f"Is {secret} yours?"}}).encode()
    provider.enqueue(Reply([body], 429, headers={"Retry-After": "7"}))
    response = gateway.post(json=build_request(CHAT), headers={"api-key": secret})
    assert (response.status_code, response.content) == (429, body)
    assert response.headers["retry-after"] == "7"
    assert wait_for_evidence().error == "HTTP 429: Is [redacted] yours?"
    for value in (secret, gateway.headers["Muniment-Key"]):
        assert value not in dump_all_rows() + caplog.text


def test_a_redirect_is_not_followed(gateway, provider):
    with Provider() as redirect_target:
        provider.respond = Reply(
            [], 307, headers={"Location": f"{redirect_target.url}/v1/responses"}
        )
        with pytest.raises(openai.InternalServerError, match="redirects are not followed"):
            gateway.create_client(CHAT, max_retries=2).chat.completions.create(
                **build_request(CHAT)
            )
    assert not redirect_target.received
    assert wait_for_evidence().error == "HTTP 307"


@parametrize_server
def test_other_endpoints_need_only_a_key(gateway, provider):
    provider.respond = Reply.from_json({"data": []})
    key = {"Muniment-Key": gateway.headers["Muniment-Key"]}
    assert httpx2.get(f"{gateway.url}/v1/models", headers=key).json() == {"data": []}
    assert httpx2.get(f"{gateway.url}/v1/models").status_code == 401
    assert len(provider.received) == 1
    assert not Attempt.objects.exists()


@pytest.mark.parametrize("gateway", ["serve", "host asgi"], indirect=True)
def test_an_invalid_call_is_neither_recorded_nor_sent(gateway, provider):
    read_only_secret = keys.create_key(by="tests", org="shop", scopes=["read"])[1]
    valid_body = json.dumps(ask(build_user_message("Hi")))
    for headers, body, status, expected_message in [
        ({"Muniment-Key": None}, valid_body, 401, "Muniment-Key header"),
        ({"Muniment-Key": "made-up"}, valid_body, 401, "unknown"),
        ({"Muniment-Key": read_only_secret}, valid_body, 403, "record scope"),
        ({"Muniment-Thread": None}, valid_body, 400, "Muniment-Thread header"),
        ({"Muniment-Subject": ""}, valid_body, 400, "Muniment-Subject header"),
        ({"Muniment-Subject": "x" * 256}, valid_body, 400, "longer than 255"),
        ({"Muniment-Org": "rival"}, valid_body, 400, "no Muniment-Org header"),
        ({"Muniment-Context-Window": "big"}, valid_body, 400, "positive number"),
        ({}, "{", 400, "not JSON"),
        ({}, b"\xff\xfe\xfd", 400, "not JSON"),
        ({}, "[]", 400, "JSON object"),
        ({}, "[" * 100_000, 400, "nested"),
        ({}, '{"messages": [7]}', 400, "messages[0]"),
        ({}, valid_body[:-1] + ', "top_p": NaN}', 400, "JSON"),
    ]:
        response = gateway.post(headers=headers, content=body)
        assert response.status_code == status, expected_message
        assert expected_message in response.json()["error"]["message"]
    gateway.url = gateway.url.replace("acme", "nobody")
    assert gateway.post(content=valid_body).status_code == 404
    assert not provider.received
    assert not Thread.objects.exists()


def test_a_path_cannot_leave_its_upstream_or_bypass_recording(gateway, provider):
    url = urlsplit(gateway.url)

    def get_status(path, **headers):
        connection = http.client.HTTPConnection(url.netloc, timeout=5)
        connection.request(
            "POST", url.path + path, json.dumps(build_request(CHAT)), gateway.headers | headers
        )
        return connection.getresponse().status

    provider.respond = Reply.from_json(build_completion("Hi"))
    for path in ("/../admin", "/%2e%2e/admin", "/v1/chat/completions/.", "/v1/chat/completions;a"):
        assert get_status(path) == 400
    assert get_status("/v1/chat/completions", **{"Content-Length": str(65 * 2**20)}) == 413
    assert not provider.received
    for path in ("/v1/chat//completions/", "/v1/Chat/Completions", "/v1/chat/%63ompletions"):
        assert get_status(path) == 200
    assert Attempt.objects.count() == 3


@parametrize_api
def test_the_sdks_show_the_gateways_own_errors(gateway, api):
    keys.revoke_key(gateway.key, by="tests")
    sdk = anthropic if "anthropic" in api else openai
    with pytest.raises(sdk.AuthenticationError, match=r"Muniment: .* revoked") as error:
        get_endpoint(gateway.create_client(api), api).create(**build_request(api))
    assert error.value.type == "authentication_error"


def test_an_erased_thread_is_refused(gateway, provider):
    gateway.post(json=build_request(CHAT))
    muniment.erase("s", org="shop", reason="request", by="tests")
    assert gateway.post(json=build_request(CHAT)).status_code == 410
    assert len(provider.received) == 1


def test_shutdown_lets_an_open_stream_finish(gateway, provider):
    def build_slow_reply(received):
        reply = build_text_reply(received)
        reply.chunks[1:1] = [gateway.stop, 0.4]
        return reply

    provider.enqueue(build_slow_reply)
    assert (
        len(send_request(gateway.create_client(CHAT), CHAT, build_request(CHAT, stream=True))) == 3
    )
    assert (wait_for_evidence().status, get_reply_text(wait_for_evidence())) == (
        "ok",
        "Hello there.",
    )


def test_open_streams_hold_no_database_connection(gateway, provider):
    stream_count = 60
    all_open = threading.Barrier(stream_count, timeout=30)

    def build_blocked_reply(received):
        reply = build_text_reply(received)
        reply.chunks.insert(1, all_open.wait)
        return reply

    async def send_stream(client, number):
        headers = gateway.headers | {"Muniment-Thread": str(number)}
        url, request = f"{gateway.url}/v1/chat/completions", build_request(CHAT, stream=True)
        await client.post(url, json=request, headers=headers)

    async def send_concurrently():
        async with httpx2.AsyncClient(timeout=30) as client:
            await asyncio.gather(*(send_stream(client, number) for number in range(stream_count)))

    provider.respond = build_blocked_reply
    asyncio.run(send_concurrently())
    assert Attempt.objects.filter(status="ok").count() == stream_count
    ((connection_count,),) = run_sql(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    )
    assert connection_count < 20
