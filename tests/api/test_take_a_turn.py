import json

import pytest

from archive.models import Access
from lineage.models import Attempt, Message
from tests.api.clients import format_problem
from tests.chat import (
    build_assistant_message,
    build_completion,
    build_system_message,
    build_user_message,
)


def take_turn(api_client, message=None, idempotency_key=None, **fields):
    body = {"thread": "ticket-1", "subject": "customer-1", "model": "gpt-4o", "message": message}
    return api_client.post("turns", body | fields, idempotency_key)


def settle_turn(api_client, turn, reply):
    api_client.post(f"calls/{turn.json()['id']}/settle", {"response": build_completion(reply)})


def test_a_turn_gives_the_request_that_is_recorded(api_client):
    settle_turn(api_client, take_turn(api_client, "One"), "Two")
    parameters = {"temperature": 0, "provider": {"order": ["a"]}}
    turn = take_turn(api_client, "Three", system="Be brief.", parameters=parameters).json()

    history = [
        build_system_message("Be brief."),
        build_user_message("One"),
        build_assistant_message("Two"),
        build_user_message("Three"),
    ]
    assert turn["request"] == {"model": "gpt-4o", "messages": history, **parameters}
    assert Access.objects.filter(thread_id=turn["thread_id"]).count() == 2
    assert json.dumps(api_client.get(f"calls/{turn['id']}/request").json()) == json.dumps(
        turn["request"]
    )


def test_a_tool_loop_continues_with_results(api_client):
    call = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": "{}"}}
    settle_turn(
        api_client, take_turn(api_client, "In stock?"), {"role": "assistant", "tool_calls": [call]}
    )
    last = take_turn(api_client, tool_results={"c1": {"left": 3}}).json()["request"]["messages"][-1]
    assert last == {"role": "tool", "tool_call_id": "c1", "content": '{"left": 3}'}


def test_a_conflict_returns_the_text_and_the_latest_messages(api_client):
    take_turn(api_client, "First")
    response = take_turn(api_client, "Second")
    problem = response.json()
    assert (format_problem(response)[:3], problem["type"]) == ("409", "urn:muniment:conflict")
    assert (problem["text"], [m["text"] for m in problem["messages"]]) == ("Second", ["First"])
    assert 0 < problem["retry_after"] <= 120
    assert Message.objects.count() == 1


def test_a_repeated_key_points_to_the_first_call(api_client):
    first = take_turn(api_client, "Hello", idempotency_key="k1")
    settle_turn(api_client, first, "Hi")
    repeated = take_turn(api_client, "Hello", idempotency_key="k1").json()
    assert (repeated["status"], repeated["call_id"]) == (409, first.json()["id"])
    assert (repeated["call_status"], repeated["replies"][0]["text"]) == ("ok", "Hi")


def test_an_overflow_returns_the_text_and_the_budget(api_client):
    problem = take_turn(api_client, "word " * 500, context_window=100).json()
    assert (problem["status"], problem["type"]) == (422, "urn:muniment:overflow")
    assert (problem["text"], problem["budget"]) == ("word " * 500, 90)


@pytest.mark.parametrize("name", ["org", "messages", "extra_body", "thread", "summarizer"])
def test_parameters_cannot_set_turn_options(api_client, name):
    assert format_problem(take_turn(api_client, "Hello", parameters={name: "other"})).startswith(
        "422"
    )
    assert not Attempt.objects.exists()


def test_a_key_cannot_be_reused_for_another_message(api_client):
    settle_turn(api_client, take_turn(api_client, "Hello", idempotency_key="k1"), "Hi")
    assert format_problem(take_turn(api_client, "Goodbye", idempotency_key="k1")).startswith("422")
