"""On any failure, a wrapped client behaves as an unwrapped one, and the failure is recorded."""

import asyncio
import gc
import threading

import pytest

import muniment
from lineage.formats import FORMATS, get_format
from lineage.models import Attempt, Message
from muniment import wrap
from tests.capture.sdks import (
    EVENTS_BEFORE_TEXT,
    build_client,
    build_request,
    build_truncated_stream,
    get_endpoint,
    get_reply_text,
    get_single_evidence,
    parametrize_api,
    parametrize_api_and_async,
    send_request,
)
from tests.chat import build_completion
from tests.provider import Reply, encode_event

CHAT = "openai.chat"


def assert_same_as_unwrapped(provider, api, request, asynchronous=False, **options):
    def summarize_results(results):
        return [item for item in results if not isinstance(item, dict)], len(results)

    unwrapped = send_request(build_client(provider, api, asynchronous, **options), api, request)
    wrapped = send_request(wrap(build_client(provider, api, asynchronous, **options)), api, request)
    assert summarize_results(wrapped) == summarize_results(unwrapped)


@parametrize_api_and_async
def test_each_retry_is_an_attempt_on_one_snapshot(chat, provider, api, asynchronous):
    for status in (429, 500):
        body = get_format(api).build_error_body(status, "Not now")
        provider.enqueue(Reply.from_json(body, status=status, headers={"retry-after-ms": "1"}))
    send_request(
        wrap(build_client(provider, api, asynchronous, max_retries=2)),
        api,
        build_request(api, stream=True),
    )
    rate_limited, broken, succeeded = Attempt.objects.all()
    assert [rate_limited.status, broken.status, succeeded.status] == ["error", "error", "ok"]
    assert rate_limited.error == "HTTP 429: Not now (rate_limit_error)"
    assert rate_limited.snapshot_id == broken.snapshot_id == succeeded.snapshot_id
    assert [message.role for message in Message.objects.all()] == ["user", "assistant"]


@parametrize_api_and_async
@pytest.mark.parametrize(
    ("extra_chunks", "broken", "status"),
    [((), False, "incomplete"), ((), True, "incomplete"), ((2.0,), False, "timeout")],
    ids=["ends", "breaks", "stalls"],
)
def test_an_interrupted_stream_stores_the_text_received(
    chat, provider, api, asynchronous, extra_chunks, broken, status
):
    provider.respond = build_truncated_stream(api, *extra_chunks, broken=broken)
    timeout = {"timeout": 0.15} if extra_chunks else {}
    assert_same_as_unwrapped(
        provider, api, build_request(api, stream=True), asynchronous, **timeout
    )
    evidence = get_single_evidence(chat)
    assert (evidence.status, get_reply_text(evidence)) == (status, "one two three")
    assert evidence.usage.output_tokens is None


@parametrize_api
@pytest.mark.parametrize("action", ["closed", "dropped"])
def test_an_abandoned_stream_is_incomplete(chat, provider, api, action):
    provider.respond = build_truncated_stream(api, 5.0)
    stream = get_endpoint(wrap(build_client(provider, api)), api).create(
        **build_request(api), stream=True
    )
    for _ in range(EVENTS_BEFORE_TEXT[api] + 3):
        next(stream)
    if action == "closed":
        stream.close()
    del stream
    gc.collect()
    assert (get_single_evidence(chat).status, get_reply_text(get_single_evidence(chat))) == (
        "incomplete",
        "one two three",
    )


def test_an_unread_stream_is_incomplete(chat, provider):
    wrap(provider.create_openai_client()).chat.completions.create(
        **build_request(CHAT), stream=True
    )
    gc.collect()
    assert (get_single_evidence(chat).status, get_single_evidence(chat).replies) == (
        "incomplete",
        [],
    )


@parametrize_api
def test_a_cancelled_task_stores_the_text_received(chat, provider, api):
    provider.respond = build_truncated_stream(api, 5.0)

    async def read_and_cancel():
        async with wrap(build_client(provider, api, asynchronous=True)) as client:
            stream = await get_endpoint(client, api).create(**build_request(api), stream=True)
            for _ in range(EVENTS_BEFORE_TEXT[api] + 3):
                await anext(stream)
            asyncio.current_task().cancel()
            await anext(stream)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(read_and_cancel())
    assert (get_single_evidence(chat).status, get_reply_text(get_single_evidence(chat))) == (
        "incomplete",
        "one two three",
    )


def test_a_task_cancelled_while_it_records_sends_nothing(chat, provider):
    async def send_and_cancel():
        loop, task, cancelled = (
            asyncio.get_running_loop(),
            asyncio.current_task(),
            threading.Event(),
        )

        def cancel_task(**_):
            loop.call_soon_threadsafe(lambda: (task.cancel(), cancelled.set()))
            cancelled.wait(5)

        muniment.call_recorded.connect(cancel_task, weak=False)
        try:
            await wrap(provider.create_openai_client(asynchronous=True)).chat.completions.create(
                **build_request(CHAT)
            )
        finally:
            muniment.call_recorded.disconnect(cancel_task)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(send_and_cancel())
    assert (get_single_evidence(chat).status, get_single_evidence(chat).error) == (
        "incomplete",
        "Cancelled before sending",
    )
    assert not provider.received


@parametrize_api
def test_an_error_event_makes_the_call_an_error(chat, provider, api):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    provider.respond = build_truncated_stream(api, encode_event(error))
    assert_same_as_unwrapped(provider, api, build_request(api, stream=True))
    evidence = get_single_evidence(chat)
    assert (evidence.status, get_reply_text(evidence)) == ("error", "one two three")
    assert "Overloaded" in evidence.error


@parametrize_api_and_async
def test_a_timeout_before_the_response_is_recorded(chat, provider, api, asynchronous):
    provider.respond = Reply([], delay=2)
    assert_same_as_unwrapped(provider, api, build_request(api), asynchronous, timeout=0.05)
    assert (get_single_evidence(chat).status, get_single_evidence(chat).response) == (
        "timeout",
        None,
    )


@pytest.mark.parametrize(
    ("reply", "status", "expected_response"),
    [
        (Reply.from_json({"error": "Out of credit"}), "error", {"error": "Out of credit"}),
        (Reply([b"<h1>Bad gateway</h1>"], 502, "text/html"), "error", "<h1>Bad gateway</h1>"),
        (Reply([b"words " * 9000], 200, "text/plain"), "error", "words " * 9000),
        (Reply.from_json([1, 2]), "error", [1, 2]),
        (Reply([b'{"id": "a'], broken=True), "incomplete", '{"id": "a'),
        (Reply([]), "incomplete", None),
    ],
    ids=["error in a 200", "proxy page", "plain text", "other JSON", "truncated", "empty"],
)
def test_an_invalid_response_is_stored(chat, provider, reply, status, expected_response):
    provider.respond = reply
    for api in FORMATS:
        assert_same_as_unwrapped(provider, api, build_request(api))
    call_evidence = [muniment.evidence(call.id) for call in chat.calls]
    assert [(item.status, item.response) for item in call_evidence] == [
        (status, expected_response)
    ] * 3


def test_an_event_that_is_not_json_is_kept(chat, provider):
    provider.respond = build_truncated_stream(CHAT, b"data: {oops\n\n")
    assert_same_as_unwrapped(provider, CHAT, build_request(CHAT, stream=True))
    evidence = get_single_evidence(chat)
    assert (evidence.status, get_reply_text(evidence)) == ("error", "one two three")
    assert evidence.response["error"] == {"unreadable_events": ["{oops"]}


def test_a_truncated_event_is_incomplete_and_not_an_error(chat, provider):
    provider.respond = build_truncated_stream(CHAT, b'data: {"choi', broken=True)
    assert_same_as_unwrapped(provider, CHAT, build_request(CHAT, stream=True))
    assert (get_single_evidence(chat).status, get_reply_text(get_single_evidence(chat))) == (
        "incomplete",
        "one two three",
    )


def test_unusual_values_and_repeated_ids_are_stored(chat, provider):
    text = "a\0b \\u0000 \u2028 \ud83d"
    provider.respond = Reply.from_json(
        build_completion(text, id="\0" * 999, usage=float("nan"), model=7)
    )
    client = wrap(provider.create_openai_client())
    for _ in range(2):
        client.chat.completions.create(**build_request(CHAT))
    call_evidence = [muniment.evidence(call.id) for call in chat.calls]
    assert [(item.status, get_reply_text(item)) for item in call_evidence] == [("ok", text)] * 2


def test_an_error_that_echoes_the_request_is_bounded(chat, provider):
    provider.respond = lambda received: Reply.from_json(
        {"error": {"message": received.body.decode()}}, status=400
    )
    send_request(
        wrap(provider.create_openai_client()), CHAT, build_request(CHAT, "long " * 200_000)
    )
    attempt = get_single_evidence(chat).attempt
    assert len(attempt.error) + len(attempt.envelope) < 20_000
