"""One wrapped client serves an application that also uses `record` and `turn`."""

import asyncio

import pytest

import muniment
from lineage.models import Attempt, Message
from tests.capture.sdks import build_client, build_request, get_endpoint, parametrize_api

THREAD_ARGUMENTS = {"thread": "ticket-1", "subject": "customer-1"}


def get_message_texts():
    return list(Message.objects.values_list("text", flat=True))


@parametrize_api
def test_a_turn_is_sent_by_a_wrapped_client(commits, provider, api):
    calls = get_endpoint(muniment.wrap(build_client(provider, api)), api)
    with muniment.turn("Hi", **THREAD_ARGUMENTS, model="m", api=api, system="Be brief.") as call:
        call.settle(calls.create(**call.request))
    with (
        muniment.turn("More", **THREAD_ARGUMENTS, model="m", api=api) as call,
        calls.stream(**call.request) as events,
    ):
        list(call.stream(events))
    assert get_message_texts() == ["Hi", "Hello there.", "More", "Hello there."]
    assert [attempt.status for attempt in Attempt.objects.all()] == ["ok", "ok"]


def test_an_async_summarizer_is_sent_by_a_wrapped_client(commits, provider):
    async def take_turns():
        async with muniment.wrap(provider.create_openai_client(asynchronous=True)) as client:
            create = client.chat.completions.create
            options = {"overflow": "summarize", "summarizer": lambda request: create(**request)}
            for number in range(3):
                text = f"Part {number}. " + "and so on " * 200
                async with muniment.turn(
                    text, **THREAD_ARGUMENTS, model="m", context_window=1500, **options
                ) as call:
                    call.settle(await create(**call.request))

    asyncio.run(take_turns())
    assert Attempt.objects.filter(purpose="summary").exists()
    assert Attempt.objects.filter(status="ok").count() == len(provider.received)


def test_a_recorded_request_is_not_recorded_again_by_its_conversation(chat, provider):
    request = build_request("openai.chat", temperature=0)
    with muniment.record(request, **THREAD_ARGUMENTS) as call:
        call.settle(
            muniment.wrap(provider.create_openai_client()).chat.completions.create(**request)
        )
    assert (chat.calls, get_message_texts()) == ([], ["Hi", "Hello there."])


def test_any_other_request_still_needs_its_own_record(commits, provider):
    create = muniment.wrap(provider.create_openai_client()).chat.completions.create
    request = build_request("openai.chat")
    with muniment.record(request, **THREAD_ARGUMENTS) as call:
        with pytest.raises(muniment.NotRecorded):
            create(**request, temperature=0)
        request["messages"].append({"role": "user", "content": "Added late"})
        with pytest.raises(muniment.NotRecorded):
            create(**request)
        request["messages"].pop()
        call.settle(create(**request))
        with pytest.raises(muniment.NotRecorded):
            create(**request)
    assert len(provider.received) == 1
