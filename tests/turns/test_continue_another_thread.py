"""Turns on a thread that the application recorded for itself, or that was imported."""

import json

import pytest

import muniment
from lineage import formats
from lineage.models import Message
from tests.chat import (
    build_assistant_message,
    build_request,
    build_system_message,
    build_user_message,
    record_exchange,
)
from tests.turns.conversation import (
    THREAD,
    build_response,
    get_history_texts,
    get_reasons,
    get_sent_parts,
    get_sent_texts,
    is_proven,
    settle_call,
    take_turn,
)

pytestmark = pytest.mark.usefixtures("commits")


def import_messages(*entries):
    """Store each entry: a role, a text, and the seq that it follows."""
    thread = muniment.thread(THREAD["thread"], subject=THREAD["subject"])
    Message.objects.bulk_create(
        Message(thread=thread, seq=seq, role=role, text=text, follows=follows)
        for seq, (role, text, follows) in enumerate(entries, 1)
    )


def test_turns_and_records_may_alternate(text_tier):
    calls = [
        record_exchange(build_request(build_system_message("Old"), build_user_message("Q1")), "A1"),
        take_turn("Q2", "A2"),
    ]
    calls.append(
        record_exchange(
            build_request(
                *calls[-1].request["messages"],
                build_assistant_message("A2"),
                build_user_message("Q3"),
            ),
            "A3",
        )
    )
    calls.append(take_turn("Q4"))

    assert get_sent_texts(calls[-1]) == ["Q1", "A1", "Q2", "A2", "Q3", "A3", "Q4"]
    assert Message.objects.count() == 8
    assert all(map(is_proven, calls))


def test_messages_that_the_application_edited_or_dropped_stay_omitted():
    record_exchange(build_request(build_user_message("Typo")), "A1")
    record_exchange(
        build_request(
            build_user_message("Typo"),
            build_assistant_message("A1"),
            build_user_message("Retrieved text"),
            build_user_message("Q2"),
        ),
        "A2",
    )
    record_exchange(
        build_request(
            build_user_message("Q1"),
            build_assistant_message("A1"),
            build_user_message("Q2"),
            build_assistant_message("A2"),
            build_user_message("Q3"),
        ),
        "A3",
    )
    take_turn("Q4", "A4")
    call = take_turn("Q5")

    assert get_sent_texts(call) == ["Q1", "A1", "Q2", "A2", "Q3", "A3", "Q4", "A4", "Q5"]
    assert get_reasons(call)[1] == "other_branch"


def test_messages_outside_the_applications_window_remain_in_the_history():
    record_exchange(build_request(build_user_message("Q1")), "A1")
    record_exchange(
        build_request(
            build_user_message("Q1"), build_assistant_message("A1"), build_user_message("Q2")
        ),
        "A2",
    )
    record_exchange(
        build_request(
            build_user_message("Q2"), build_assistant_message("A2"), build_user_message("Q3")
        ),
        "A3",
    )

    assert get_history_texts() == ["Q1", "A1", "Q2", "A2", "Q3", "A3"]


def test_the_history_follows_the_choice_that_the_application_sent_back():
    record_exchange(build_request(build_user_message("Name it"), n=2), "Rex", "Fido")
    record_exchange(
        build_request(
            build_user_message("Name it"),
            build_assistant_message("Fido"),
            build_user_message("Why?"),
        ),
        "It suits.",
    )

    assert get_history_texts() == ["Name it", "Fido", "Why?", "It suits."]


def test_continue_a_history_stored_by_the_provider():
    api = "openai.responses"
    for question, parameters in [("Q1", {}), ("Q2", {"previous_response_id": "r"})]:
        request = {"model": "gpt-4o", "input": question, **parameters}
        captured = settle_call(muniment.record(request, api=api, **THREAD), f"Re {question}")
    call = take_turn("Q3", api=api)

    assert call.request["input"][0] == build_user_message("Q1")
    assert get_sent_texts(call) == ["Q1", "Re Q1", "Q2", "Re Q2", "Q3"]
    assert get_reasons(captured)[1] == "provider"
    assert is_proven(call)


def test_an_import_with_branches():
    import_messages(
        ("user", "Q1", None),
        ("assistant", "Good", 1),
        ("assistant", "Poor", 1),
        ("user", "Hmm", 3),
        ("user", "Q2", 2),
        ("assistant", "A2", 5),
    )
    call = take_turn("Q3")

    assert get_sent_texts(call) == ["Q1", "Good", "Q2", "A2", "Q3"]
    assert muniment.account(call.id).left_out == [3, 4]
    assert is_proven(call)


@pytest.mark.parametrize("api", ["openai.chat", "anthropic.messages"])
def test_imported_instructions_are_sent_unless_the_turn_has_system_text(api):
    import_messages(("system", "Old rules", None), ("user", "Q1", 1), ("system", "A note", 2))
    kept, replaced = take_turn("Q2", api=api), take_turn("Q3", api=api, system="New rules")

    assert kept.format.get_system_texts(kept.request) == ["Old rules"]
    assert "Old rules" not in str(replaced.request)
    assert "A note" in str(replaced.request)
    assert (get_reasons(kept)[1], get_reasons(replaced)[1]) == (
        "instructions",
        "other_instructions",
    )
    assert all(map(is_proven, [kept, replaced]))


def test_messages_in_another_format_are_converted_to_text(text_tier):
    first = take_turn("Where?", build_response("openai.chat", tools=["a"]))
    second = settle_call(first.answer({"a": "Lost"}), "Sorry.")
    third = take_turn("Why?", "Rain.", api="anthropic.messages")
    fourth = take_turn("Really?")

    assert third.request["messages"] == [
        build_user_message("Where?"),
        build_assistant_message('[Called look_up with {"order": 7}]'),
        build_user_message("[Result: Lost]"),
        build_assistant_message("Sorry."),
        build_user_message("Why?"),
    ]
    assert get_sent_texts(fourth) == ["Where?", "a", "Lost", "Sorry.", "Why?", "Rain.", "Really?"]
    assert all(map(is_proven, [first, second, third, fourth]))


def test_every_recorded_conversation_can_be_continued(json_lines):
    for line in json_lines("exchanges.jsonl"):
        if line["status"] != 200 or "event-stream" in line["content_type"]:
            continue
        api, thread_keys = (
            formats.find_format_by_path(line["path"]).name,
            {**THREAD, "thread": line["name"]},
        )
        recorded = muniment.record(line["request"], api=api, **thread_keys)
        settle_call(recorded, json.loads(line["response"]))
        call = take_turn("And then?", api=api, **thread_keys)

        calls = [part.id for part in get_sent_parts(call) if part.kind == "tool_call"]
        assert set(calls) == {
            part.id for part in get_sent_parts(call) if part.kind == "tool_result"
        }
        assert len(get_sent_texts(call)) > 1 or call.format.get_previous_response_id(
            line["request"]
        )
        assert is_proven(call)


def test_a_reply_converted_to_responses_has_a_type():
    take_turn("Q1", "A1")
    converted = take_turn("Q2", api="openai.responses").request["input"][1]
    assert converted == {"type": "message", "role": "assistant", "content": "A1"}
