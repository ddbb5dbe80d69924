"""`record` takes streams and every format, and a call can be settled by another process."""

import asyncio

import pytest

import muniment
from lineage.formats import Usage, get_format
from lineage.models import Message
from tests.capture.sdks import (
    EVENTS_BEFORE_TEXT,
    TEN_WORDS,
    build_client,
    build_request,
    get_endpoint,
    get_reply_text,
    parametrize_api,
)
from tests.chat import build_completion
from tests.provider import build_text_reply

pytestmark = pytest.mark.usefixtures("commits")


def create_call(request, api):
    return muniment.record(request, thread="t", subject="s", api=api)


def summarize_call(call):
    evidence = muniment.evidence(call.id)
    return evidence.status, get_reply_text(evidence), evidence.usage.output_tokens


@parametrize_api
def test_a_stream_settles_the_call(provider, api):
    calls = get_endpoint(build_client(provider, api), api)
    with create_call(build_request(api, stream=True), api) as plain:
        assert list(plain.stream(calls.create(**plain.request)))
    with (
        create_call(build_request(api, stream=True), api) as with_helper,
        calls.stream(**build_request(api)) as events,
    ):
        assert list(with_helper.stream(events))
    assert summarize_call(plain) == summarize_call(with_helper) == ("ok", "Hello there.", 7)


@parametrize_api
def test_an_async_stream_settles_the_call(provider, api):
    async def stream_call():
        async with (
            build_client(provider, api, asynchronous=True) as client,
            create_call(build_request(api, stream=True), api) as call,
        ):
            async for _ in call.astream(await get_endpoint(client, api).create(**call.request)):
                pass
        return call

    assert summarize_call(asyncio.run(stream_call())) == ("ok", "Hello there.", 7)


@parametrize_api
def test_exiting_the_block_stores_the_events_read(provider, api):
    provider.respond = lambda received: build_text_reply(received, TEN_WORDS)
    with create_call(build_request(api, stream=True), api) as call:
        events = call.stream(get_endpoint(build_client(provider, api), api).create(**call.request))
        for _ in range(EVENTS_BEFORE_TEXT[api] + 3):
            next(events)
    events.close()
    assert summarize_call(call) == ("incomplete", "one two three", None)


@parametrize_api
def test_a_tool_result_does_not_begin_a_turn(provider, api):
    format = get_format(api)
    items = [
        format.build_message("user", "Where is it?"),
        format.build_tool_result("call_1", "In Leeds"),
    ]
    with create_call(format.build_request("m", [], items, {}), api) as call:
        call.settle(get_endpoint(build_client(provider, api), api).create(**call.request))
    assert Message.objects.get(role="assistant").source.text == "Where is it?"


def test_a_call_is_resumed_and_settled_once():
    call = create_call(build_request("openai.chat"), "openai.chat")
    call.begin()
    first, second = muniment.Call.resume(call.id), muniment.Call.resume(call.id)
    first.settle(build_completion("First."))
    second.settle(build_completion("Second."))
    assert second.settlement.result == "already settled"
    evidence = muniment.evidence(call.id)
    assert (get_reply_text(evidence), evidence.usage) == ("First.", Usage(10, 2))


def test_settling_with_an_unread_stream_says_what_to_do(provider, caplog):
    with create_call(build_request("openai.chat", stream=True), "openai.chat") as call:
        events = provider.create_openai_client().chat.completions.create(**call.request)
        call.settle(events)
    assert (call.status, bool(list(events))) == ("error", True)
    assert "use `call.stream`" in caplog.text
