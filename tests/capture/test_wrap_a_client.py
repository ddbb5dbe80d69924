"""A wrapped client behaves like the client it was made from, and records its model calls."""

import asyncio
import gc
import gzip
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import httpx2
import openai
import pydantic
import pytest
from django.db import transaction

import muniment
from lineage.formats import Usage
from lineage.models import Attempt, Message
from muniment import conversation, wrap
from tests.capture.sdks import (
    build_client,
    build_request,
    get_endpoint,
    get_reply_text,
    get_single_evidence,
    parametrize_api,
    parametrize_api_and_async,
    parametrize_async,
    send_request,
)
from tests.chat import build_completion
from tests.provider import KEY, Provider, Reply, build_text_reply
from tests.sql import open_second_connection

CHAT = "openai.chat"


class Refund(pydantic.BaseModel):
    amount: int


@parametrize_api_and_async
@pytest.mark.parametrize("stream", [False, True])
def test_a_call_is_recorded(chat, provider, api, asynchronous, stream):
    client = build_client(provider, api, asynchronous)
    assert type(wrap(client)) is type(client)
    send_request(wrap(client), api, build_request(api, stream=stream))
    evidence = get_single_evidence(chat)
    assert evidence.request == provider.received[0].json
    assert (evidence.status, get_reply_text(evidence), evidence.usage) == (
        "ok",
        "Hello there.",
        Usage(11, 7),
    )
    assert (evidence.attempt.model, evidence.attempt.model_reported) == ("m", "m-0613")
    assert chat.calls[0].request == evidence.request


@parametrize_api
def test_the_stream_and_parse_helpers_are_recorded(chat, provider, api):
    calls = get_endpoint(wrap(build_client(provider, api)), api)
    with calls.stream(**build_request(api)) as stream:
        list(stream)
    provider.enqueue(lambda received: build_text_reply(received, '{"amount": 82}'))
    argument = {CHAT: "response_format", "openai.responses": "text_format"}.get(
        api, "output_format"
    )
    assert "amount=82" in repr(calls.parse(**build_request(api), **{argument: Refund}))
    call_evidence = [muniment.evidence(call.id) for call in chat.calls]
    assert [get_reply_text(item) for item in call_evidence] == ["Hello there.", '{"amount": 82}']
    assert [item.request for item in call_evidence] == [item.json for item in provider.received]


@parametrize_api
def test_raw_responses_and_copies_are_recorded_once(chat, provider, api):
    client = wrap(wrap(build_client(provider, api)).with_options(timeout=9))
    raw = get_endpoint(client, api).with_raw_response.create(**build_request(api))
    assert raw.elapsed.total_seconds() > 0
    with get_endpoint(client, api).with_streaming_response.create(**build_request(api)) as response:
        response.parse()
    assert [call.status for call in chat.calls] == ["ok", "ok"]


@parametrize_async
def test_the_record_is_committed_before_the_provider_has_the_call(chat, provider, asynchronous):
    statuses = []

    def query_status_and_reply(received):
        with open_second_connection() as other:
            statuses.extend(other.execute("SELECT status FROM lineage_attempt"))
        return build_text_reply(received)

    provider.enqueue(query_status_and_reply)
    with transaction.atomic():
        send_request(wrap(provider.create_openai_client(asynchronous)), CHAT, build_request(CHAT))
        transaction.set_rollback(True)
    assert (statuses, get_single_evidence(chat).status) == ([("sent",)], "ok")


def test_an_azure_client_is_recorded(chat, provider):
    client = openai.AzureOpenAI(
        azure_endpoint=provider.url, azure_deployment="eu", api_key=KEY, api_version="2024-10-21"
    )
    wrap(client).chat.completions.create(**build_request(CHAT))
    client.chat.completions.create(**build_request(CHAT))
    wrapped, unwrapped = provider.received
    assert (wrapped.path, wrapped.headers.items()) == (unwrapped.path, unwrapped.headers.items())
    assert (get_single_evidence(chat).status, get_single_evidence(chat).attempt.provider) == (
        "ok",
        "127.0.0.1",
    )


def test_the_applications_proxy_and_hooks_keep_working(chat, provider):
    hooks = {"response": [lambda response: response.read()]}
    with Provider() as proxy:
        http_client = httpx2.Client(proxy=proxy.url, event_hooks=hooks)
        wrap(provider.create_openai_client(http_client=http_client)).chat.completions.create(
            **build_request(CHAT)
        )
    assert proxy.received[0].path == f"{provider.url}/v1/chat/completions"
    assert not provider.received
    assert get_reply_text(get_single_evidence(chat)) == "Hello there."


def test_an_http_client_with_its_own_send_is_recorded(chat, provider):
    class StubClient(httpx2.Client):
        def send(self, request, **options):
            return httpx2.Response(200, json=build_completion("Canned."), request=request)

    wrap(provider.create_openai_client(http_client=StubClient())).chat.completions.create(
        **build_request(CHAT)
    )
    assert get_reply_text(get_single_evidence(chat)) == "Canned."


def test_a_client_of_the_older_httpx_is_recorded(chat, provider):
    send_request(
        wrap(provider.create_openai_client(http_client=httpx.Client())),
        CHAT,
        build_request(CHAT, stream=True),
    )
    assert get_reply_text(get_single_evidence(chat)) == "Hello there."


def test_a_compressed_stream_is_recorded(chat, provider):
    def build_compressed_reply(received):
        body = gzip.compress(b"".join(build_text_reply(received).chunks))
        return Reply([body[:30], body[30:]], 200, "text/event-stream", {"Content-Encoding": "gzip"})

    provider.enqueue(build_compressed_reply)
    send_request(wrap(provider.create_openai_client()), CHAT, build_request(CHAT, stream=True))
    assert (get_single_evidence(chat).status, get_reply_text(get_single_evidence(chat))) == (
        "ok",
        "Hello there.",
    )


def test_either_client_outlives_the_other(chat, provider):
    original = provider.create_openai_client()
    wrap(original)
    wrapped = wrap(provider.create_openai_client())
    gc.collect()
    original.chat.completions.create(**build_request(CHAT))
    assert not chat.calls
    wrapped.chat.completions.create(**build_request(CHAT))
    assert get_single_evidence(chat).status == "ok"


def test_other_endpoints_pass_through(commits, provider):
    provider.respond = Reply.from_json({"data": [], "input_tokens": 3})
    assert wrap(provider.create_openai_client()).models.list().data == []
    counted = wrap(provider.create_anthropic_client()).messages.count_tokens(**build_request(CHAT))
    assert counted.input_tokens == 3
    assert not Attempt.objects.exists()


@parametrize_api_and_async
def test_a_call_outside_a_conversation_is_refused_unsent(commits, provider, api, asynchronous):
    client = wrap(build_client(provider, api, asynchronous, max_retries=2))
    with pytest.raises(muniment.NotRecorded, match=r"outside `muniment\.conversation") as error:
        send_request(client, api, build_request(api))
    assert not provider.received
    assert type(pickle.loads(pickle.dumps(error.value))) is muniment.NotRecorded


def test_a_client_that_cannot_be_captured_is_refused(provider):
    vertex = anthropic.AnthropicVertex(
        base_url=provider.url, region="eu", project_id="p", access_token=KEY
    )
    with pytest.raises(muniment.InvalidRequest, match="AnthropicVertex cannot be wrapped"):
        wrap(vertex)


def test_provenance_has_defaults_from_settings(commits, provider, settings):
    settings.MUNIMENT = {**settings.MUNIMENT, "PROVENANCE": {"assembly_revision": "r7"}}
    with conversation(thread=1, subject=2, prompt_version="v3", provider="acme") as chat:
        wrap(provider.create_openai_client()).chat.completions.create(**build_request(CHAT))
    attempt = get_single_evidence(chat).attempt
    provenance = (attempt.assembly_revision, attempt.prompt_version, attempt.provider)
    assert provenance == ("r7", "v3", "acme")


def test_tasks_inherit_a_conversation_and_threads_do_not(commits, provider):
    client = wrap(provider.create_openai_client(asynchronous=True))

    async def send_as_subject(name):
        async with conversation(thread=name, subject=name):
            await asyncio.create_task(client.chat.completions.create(**build_request(CHAT, name)))

    async def send_concurrently():
        async with client:
            await asyncio.gather(*map(send_as_subject, "abc"))

    asyncio.run(send_concurrently())
    user_messages = Message.objects.filter(role="user").values_list("thread__subject__key", "text")
    assert sorted(user_messages) == [("a", "a"), ("b", "b"), ("c", "c")]
    with conversation(thread="a", subject="a"), ThreadPoolExecutor() as executor:
        future = executor.submit(
            send_request, wrap(provider.create_openai_client()), CHAT, build_request(CHAT)
        )
        assert isinstance(future.exception(), muniment.NotRecorded)


@parametrize_async
def test_a_chunk_reaches_the_caller_before_the_next_is_written(chat, provider, asynchronous):
    chunk_received, wait_results = threading.Event(), []

    def build_paused_reply(received):
        reply = build_text_reply(received)
        reply.chunks.insert(1, lambda: wait_results.append(chunk_received.wait(5)))
        return reply

    provider.enqueue(build_paused_reply)
    calls = wrap(provider.create_openai_client(asynchronous)).chat.completions

    async def read_stream():
        async for _ in await calls.create(**build_request(CHAT), stream=True):
            chunk_received.set()

    if asynchronous:
        asyncio.run(read_stream())
    else:
        for _ in calls.create(**build_request(CHAT), stream=True):
            chunk_received.set()
    assert wait_results == [True]


def test_the_event_loop_never_waits_for_the_database(chat, provider):
    threads = []

    def record_thread(**_):
        threads.append(threading.current_thread())

    muniment.call_recorded.connect(record_thread)
    muniment.call_settled.connect(record_thread)
    send_request(
        wrap(provider.create_openai_client(asynchronous=True)),
        CHAT,
        build_request(CHAT, stream=True),
    )
    assert len(threads) == 2
    assert threading.main_thread() not in threads


def test_a_stream_left_open_at_its_last_event_is_settled_in_time(commits, provider):
    client, streams = wrap(provider.create_openai_client()), []
    history = [{"role": "user", "content": "Hi"}]
    with conversation(thread="t", subject="s") as chat:
        for _ in range(2):
            streams.append(client.responses.create(model="m", input=history, stream=True))
            last = next(event for event in streams[-1] if event.type == "response.completed")
            history += [*last.response.output, {"role": "user", "content": "More"}]
    assert [call.status for call in chat.calls] == ["ok", "ok"]
    assert Message.objects.filter(role="assistant").count() == 2


def test_evidence_names_what_the_provider_holds(chat, provider):
    responses = wrap(provider.create_openai_client()).responses
    first = responses.create(model="m", input="I paid 82.40")
    responses.create(model="m", input="How much?", previous_response_id=first.id)
    evidence = muniment.evidence(chat.calls[1].id)
    assert evidence.held_by_provider == [f"the input and output of response {first.id}"]
    assert evidence.continues.id == chat.calls[0].id
    assert evidence.shown("82.40").verdict != "absent"


@parametrize_api_and_async
@pytest.mark.parametrize("method", ["copy", "with_options"])
def test_a_copy_with_another_http_client_records(chat, provider, api, asynchronous, method):
    client_class = httpx2.AsyncClient if asynchronous else httpx2.Client
    client = wrap(build_client(provider, api, asynchronous)).with_options(timeout=9)
    copy = getattr(client, method)(http_client=client_class(headers={"X-Route": "eu"}))
    assert (type(copy), copy.timeout) == (type(client), 9)
    send_request(copy, api, build_request(api))
    assert (get_single_evidence(chat).status, provider.received[0].headers["X-Route"]) == (
        "ok",
        "eu",
    )
