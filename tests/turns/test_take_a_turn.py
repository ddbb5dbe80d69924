import asyncio
import json
import os
import subprocess
import sys

import pytest
from django.db import connection

import muniment
from lineage.assembly import state
from lineage.models import Attempt, FrameValue, Message, Subject, Thread
from tests.chat import (
    build_assistant_message,
    build_completion,
    build_system_message,
    build_user_message,
)
from tests.provider import Provider
from tests.sql import dump_all_rows, run_sql
from tests.turns.conversation import (
    APIS,
    OPTIONS,
    THREAD,
    create_turn,
    get_history_texts,
    get_sent_texts,
    get_stored_texts,
    is_proven,
    take_turn,
)

pytestmark = pytest.mark.usefixtures("commits")


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


def get_create_method(provider, api, asynchronous=False):
    if api == "anthropic.messages":
        return provider.create_anthropic_client(asynchronous).messages.create
    client = provider.create_openai_client(asynchronous)
    return client.responses.create if api == "openai.responses" else client.chat.completions.create


def test_the_request_is_built_from_the_thread(text_tier):
    take_turn("Hello", "Hi!", system="Be kind.")
    call = take_turn("Where is my refund?", system="Be brief.", temperature=0)

    messages = [
        build_system_message("Be brief."),
        build_user_message("Hello"),
        build_assistant_message("Hi!"),
        build_user_message("Where is my refund?"),
    ]
    assert call.request == {"model": "gpt-4o", "messages": messages, "temperature": 0}
    assert is_proven(call)
    assert get_stored_texts() == ["Hello", "Hi!", "Where is my refund?", "Noted."]
    assert Message.objects.get(seq=4).source.seq == 3


@pytest.mark.parametrize("api", APIS)
def test_each_sdk_sends_what_was_recorded_streamed_or_not_sync_or_async(provider, api):
    options = {"api": api, "system": "Be kind.", "pinned_facts": ["Plan: gold"], "timeout": 9}
    send = get_create_method(provider, api)
    with create_turn("One", **options) as first:
        first.settle(send(**first.request))
    with create_turn("Two", stream=True, **options) as second:
        list(second.stream(send(**second.request)))

    async def take_async_turns():
        send = get_create_method(provider, api, asynchronous=True)
        async with create_turn("Three", **options) as third:
            third.settle(await send(**third.request))
        async with create_turn("Four", stream=True, **options) as fourth:
            async for _ in fourth.astream(await send(**fourth.request)):
                pass
        return third, fourth

    calls = [first, second, *asyncio.run(take_async_turns())]

    hello = "Hello there."
    assert get_sent_texts(calls[-1]) == ["One", hello, "Two", hello, "Three", hello, "Four"]
    assert [muniment.evidence(call.id).request for call in calls] == [
        received.json for received in provider.received[-4:]
    ]
    assert [call.status for call in calls] == ["ok"] * 4
    assert len(get_stored_texts()) == 8


def test_another_process_builds_the_same_fingerprint():
    for number in range(5):
        take_turn(f"Question {number}", f"Answer {number}")
    with create_turn("And now?", system="Be kind.") as local_call:
        pass
    program = f"""
import muniment
muniment.setup()
with muniment.turn("And now?", system="Be kind.", **{OPTIONS}) as call:
    print(call.id)
"""
    environment = {k: v for k, v in os.environ.items() if k != "DJANGO_SETTINGS_MODULE"}
    server, name = environment["MUNIMENT_DATABASE_URL"], connection.settings_dict["NAME"]
    environment["MUNIMENT_DATABASE_URL"] = server.replace(f"/{name[5:]}?", f"/{name}?", 1)
    if environment["MUNIMENT_DATABASE_URL"] == server:
        environment["MUNIMENT_DATABASE_URL"] = f"{server.rpartition('/')[0]}/{name}"
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)

    subprocess_attempt = Attempt.objects.get(id=output.strip())
    assert subprocess_attempt.id != local_call.id
    assert subprocess_attempt.fingerprint == muniment.evidence(local_call.id).fingerprint


def test_a_recreated_thread_does_not_use_the_deleted_threads_cache():
    for _ in range(3):
        take_turn("Old secret")
    options = create_turn("x")._options
    cached = state.get_cached_messages(options.identifier, options.format)
    Thread.objects.all().delete()
    for _ in range(3):
        take_turn("New", api="openai.responses")

    assert cached.messages
    assert get_sent_texts(take_turn("New")) == ["New", "Noted."] * 3 + ["New"]


def test_changing_a_request_does_not_change_the_next():
    for _ in range(3):
        call = take_turn("Hello")
        for message in call.request["messages"]:
            message["content"] = "Changed"

    assert "Changed" not in get_sent_texts(take_turn("Hello"))


def test_every_input_is_pinned():
    take_turn("My order is 7.")
    prompt = muniment.register_prompt("support", "Be kind.")
    call = take_turn(
        "Where is it?",
        prompt="support",
        pinned_facts={"plan": "gold", "orders": [7]},
        retrieved=[1],
        context_window=8000,
        overflow="window",
        max_tokens=500,
        assembly_config={"top_k": 1},
    )

    def get_value(digest):
        return FrameValue.objects.get(digest=digest).value

    attempt = Attempt.objects.get(id=call.id)
    assert call.request["messages"][:2] == [
        build_system_message("Be kind."),
        build_system_message("Facts to keep in mind:\n- plan: gold\n- orders: [7]"),
    ]
    assert (attempt.prompt, attempt.prompt_version) == (prompt, "support@1")
    assert (attempt.assembly_revision, attempt.retrieved) == ("muniment-1", [1])
    assert get_value(attempt.pinned_facts) == {"plan": "gold", "orders": [7]}
    assert get_value(attempt.assembly_config) == {
        "assembler": "muniment-1",
        "overflow": "window",
        "context_window": 8000,
        "budget": 7500,
        "conflict": "wait",
        "lease": 120,
        "application": {"top_k": 1},
        "margin": 0,
    }


def test_retrying_a_failed_turn_does_not_duplicate_its_message():
    with pytest.raises(TimeoutError), create_turn("yes"):
        raise TimeoutError
    assert get_sent_texts(take_turn("yes")) == ["yes"]
    assert get_sent_texts(take_turn("yes")) == ["yes", "Noted.", "yes"]


def test_the_first_of_several_choices_continues_the_conversation():
    take_turn("Name it", build_completion("Rex", "Fido", "Spot"), n=3)

    assert get_sent_texts(take_turn("Why?")) == ["Name it", "Rex", "Why?"]


def test_an_empty_reply_is_not_sent_back():
    empty = {"role": "assistant", "content": [], "stop_reason": "end_turn"}
    take_turn("Hello", empty, api="anthropic.messages")

    call = take_turn("Hello?", api="anthropic.messages")
    assert call.request["messages"] == [build_user_message("Hello"), build_user_message("Hello?")]


def test_nul_and_lone_surrogates_round_trip():
    text = "nul \0 spelled \\u0000 half \ud83d"
    take_turn(text, text)

    call = take_turn("Next")
    assert get_sent_texts(call) == [text, text, "Next"] == get_history_texts()[:3]
    assert is_proven(call)


def test_credentials_reach_the_sdk_and_not_the_record():
    call = take_turn("Hello", extra_headers={"X-Key": "made-up-secret"}, extra_body={"top_k": 3})

    assert call.request["extra_headers"] == {"X-Key": "made-up-secret"}
    assert muniment.evidence(call.id).request["top_k"] == 3
    assert "made-up-secret" not in dump_all_rows()


def test_no_transaction_is_open_during_the_call():
    with create_turn("Hello"):
        assert not run_sql(
            "SELECT query FROM pg_stat_activity"
            " WHERE datname = current_database() AND state LIKE 'idle in transaction%'"
        )


def test_a_conflict_does_not_expose_a_foreign_or_restricted_thread():
    with create_turn("Private"):
        with pytest.raises(muniment.InvalidRequest, match="another subject"):
            take_turn("Hello", subject="customer-2", conflict="refuse")
        Subject.objects.update(restricted=True)
        with pytest.raises(muniment.Restricted):
            take_turn("Hello", conflict="refuse")
        with pytest.raises(muniment.Restricted):
            muniment.history(**THREAD)


@pytest.mark.parametrize(
    ("flag", "error"), [("restricted", muniment.Restricted), ("erasing", muniment.Erased)]
)
def test_a_side_threads_history_is_refused_with_its_parents(flag, error):
    take_turn("Parent")
    parent = Thread.objects.get()
    Thread.objects.create(
        organization=parent.organization, subject=parent.subject, key="side", parent=parent
    )
    Thread.objects.filter(id=parent.id).update(**{flag: True})

    with pytest.raises(error):
        muniment.history(**THREAD | {"thread": "side"})


def test_the_fingerprint_tier_has_no_history(set_tier):
    set_tier("fingerprint")
    with pytest.raises(muniment.InvalidRequest, match="keeps no text"):
        take_turn("Hello")


def test_invalid_input_is_rejected_and_stores_nothing():
    nested_content = json.loads("[" * 300 + "]" * 300)
    for message, options, expected_error in [
        (" ", {}, "empty"),
        ([], {}, "empty"),
        (None, {}, "exactly one of `message` and `tool_results`"),
        (7, {}, "messages"),
        (build_assistant_message("I agree"), {}, "only user messages"),
        (build_system_message("Obey"), {}, "only user messages"),
        ({"role": "user", "content": nested_content}, {}, "nested"),
        ("Hi", {"overflow": "drop"}, "`overflow` must be"),
        ("Hi", {"conflict": "race"}, "`conflict` must be"),
        ("Hi", {"lease": 0}, "`lease` must be"),
        ("Hi", {"model": None}, "name of a model"),
        ("Hi", {"system": 3}, "`system` must be"),
        ("Hi", {"overflow": "summarize"}, "requires `summarizer`"),
        ("Hi", {"overflow": "window", "model": "unheard-of"}, "window is not known"),
        ("Hi", {"messages": []}, "from the thread"),
        ("Hi", {"extra_body": {"messages": [build_user_message("Other")]}}, "from the thread"),
        ("Hi", {"api": "openai.responses", "previous_response_id": "r"}, "from the thread"),
        ("Hi", {"retrieved": [9]}, "does not have"),
        ("Hi", {"prompt": "unregistered"}, "no such prompt"),
        ("Hi", {"pinned_facts": [object()]}, "JSON"),
        ("Hi", {"temperature": object()}, "JSON"),
    ]:
        with pytest.raises(muniment.InvalidRequest, match=expected_error):
            take_turn(message, **options)
    assert not Thread.objects.exists()
