"""Each message is stored once, whatever the application does with its history."""

import json

import pytest

import muniment
from lineage.models import Attempt, FrameValue, Message, Snapshot, Thread
from lineage.recording import state
from tests.chat import (
    build_assistant_message,
    build_request,
    build_system_message,
    build_user_message,
    record_exchange,
)
from tests.sql import dump_all_rows

REPLY = "Your refund of 82.40 is on its way."


@pytest.fixture(params=["one process", "a new process each call"])
def record_input(request, commits, set_tier):
    """A function that records a call and returns its input's seqs. Teardown rebuilds each call."""
    set_tier("lean")
    requests = {}

    def record_request(body, *replies, **options):
        if request.param != "one process":
            state.clear_state_cache()
        call = record_exchange(body, *replies, **options)
        requests[call.id] = json.dumps(body)
        return Attempt.objects.get(id=call.id).snapshot.get_seqs()

    yield record_request
    assert {id: json.dumps(muniment.evidence(id).request) for id in requests} == requests


def get_message_texts():
    return list(Message.objects.values_list("text", flat=True))


@pytest.mark.parametrize(
    "echo",
    [
        build_assistant_message(REPLY),
        {"content": REPLY, "role": "assistant"},
        {**build_assistant_message(REPLY), "refusal": None, "annotations": []},
        {**build_assistant_message(REPLY), "tool_calls": None},
        build_assistant_message([{"type": "text", "text": REPLY}]),
        build_assistant_message(
            [{"type": "text", "text": REPLY, "cache_control": {"type": "ephemeral"}}]
        ),
    ],
)
def test_an_echo_is_the_same_message(record_input, echo):
    record_input(build_request(build_user_message("Refund?")), REPLY)
    assert record_input(
        build_request(build_user_message("Refund?"), echo, build_user_message("Thanks"))
    ) == [1, 2, 3]
    assert dump_all_rows().count(REPLY) == 1


@pytest.mark.parametrize("reply", [f"{REPLY}\n", f"\n\n{REPLY}", f" {REPLY}\t "])
def test_a_stripped_echo_is_the_same_message(record_input, reply):
    record_input(build_request(build_user_message("Refund?")), reply)
    assert record_input(
        build_request(
            build_user_message("Refund?"),
            build_assistant_message(REPLY),
            build_user_message("Thanks"),
        )
    ) == [1, 2, 3]
    assert dump_all_rows().count(REPLY) == 1


def test_a_moving_cache_marker_adds_no_message(record_input):
    def build_marked_message(text):
        return build_user_message(
            [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]
        )

    record_input(build_request(build_marked_message("A")), "a")
    record_input(
        build_request(
            build_user_message("A"), build_assistant_message("a"), build_marked_message("B")
        ),
        "b",
    )
    record_input(
        build_request(
            build_marked_message("A"),
            build_assistant_message("a"),
            build_user_message("B"),
            build_assistant_message("b"),
            build_marked_message("C"),
        ),
        "c",
    )
    assert get_message_texts() == list("AaBbCc")


def test_a_repeated_input_is_a_retry_on_the_same_snapshot(record_input):
    record_input(build_request(build_user_message("Hello")), "Hi")
    record_input(build_request(build_user_message("Hello")), "Hi there")
    assert get_message_texts() == ["Hello", "Hi", "Hi there"]
    assert (Snapshot.objects.count(), Attempt.objects.count()) == (1, 2)
    assert [message.follows for message in Message.objects.all()] == [None, 1, 1]


def test_a_repeated_text_is_two_messages(record_input):
    record_input(build_request(build_user_message("yes")), "ok")
    assert record_input(
        build_request(
            build_user_message("yes"), build_assistant_message("ok"), build_user_message("yes")
        ),
        "ok",
    ) == [1, 2, 3]


def test_a_repeated_text_in_a_narrow_window_is_two_messages(record_input):
    record_input(build_request(build_user_message("yes")), "Sure?")
    assert record_input(
        build_request(build_assistant_message("Sure?"), build_user_message("yes"))
    ) == [
        2,
        3,
    ]


def test_an_edited_turn_branches_and_the_old_branch_can_be_resumed(record_input):
    start = [build_user_message("A"), build_assistant_message("a")]
    record_input(build_request(build_user_message("A")), "a")
    record_input(build_request(*start, build_user_message("B")), "b")
    assert record_input(build_request(*start, build_user_message("B, edited")), "e") == [1, 2, 5]
    assert record_input(
        build_request(
            *start, build_user_message("B"), build_assistant_message("b"), build_user_message("C")
        )
    ) == [1, 2, 3, 4, 7]
    assert Message.objects.get(seq=5).follows == 2


def test_a_window_drops_old_messages_and_can_widen_again(record_input):
    history = []
    for turn in range(6):
        history.append(build_user_message(f"Question {turn}"))
        seqs = record_input(build_request(*history[-3:]), f"Answer {turn}")
        history.append(build_assistant_message(f"Answer {turn}"))
    assert seqs == [9, 10, 11]
    assert record_input(build_request(*history)) == list(range(1, 13))


def test_a_tool_loop_keeps_the_user_message_as_its_source(record_input):
    function = {"name": "stock", "arguments": '{"sku":1}'}
    tool_call_message = {
        **build_assistant_message(None),
        "tool_calls": [{"id": "1", "type": "function", "function": function}],
    }
    result = {"role": "tool", "tool_call_id": "1", "content": "7 left"}
    record_input(build_request(build_user_message("In stock?")), tool_call_message)
    assert record_input(
        build_request(build_user_message("In stock?"), tool_call_message, result), "Yes"
    ) == [1, 2, 3]
    assert Message.objects.get(seq=4).source.text == "In stock?"


def test_system_text_is_frame_and_each_distinct_value_is_stored_once(record_input):
    history = []
    for turn, clock in enumerate(["9:00", "9:01", "9:00"]):
        history.append(build_user_message(f"Q{turn}"))
        record_input(
            build_request(
                build_system_message(f"It is {clock}."), *history, tools=[{"name": "stock"}]
            ),
            f"A{turn}",
        )
        history.append(build_assistant_message(f"A{turn}"))
    assert len(get_message_texts()) == 6
    assert FrameValue.objects.count() == 5  # Model, tools, two times, and the response's shape.


def test_any_of_several_choices_can_be_continued(record_input):
    record_input(build_request(build_user_message("Name?"), n=2), "Ada", "Bo")
    assert record_input(
        build_request(
            build_user_message("Name?"), build_assistant_message("Bo"), build_user_message("Why?")
        )
    ) == [1, 3, 4]
    assert [message.follows for message in Message.objects.all()] == [None, 1, 1, 3, 4]


def test_a_request_with_no_user_message_gives_a_reply_with_no_source(record_input):
    assert record_input(build_request(build_system_message("Greet the visitor.")), "Welcome") == []
    reply = Message.objects.get()
    assert (reply.source, reply.snapshot.messages()) == (None, [])
    assert record_input(
        build_request(
            build_system_message("Greet the visitor."),
            build_assistant_message("Welcome"),
            build_user_message("Hi"),
        )
    ) == [1, 2]


def test_a_reply_first_seen_in_a_request_has_no_lineage(record_input):
    record_input(
        build_request(
            build_user_message("A"), build_assistant_message("a"), build_user_message("B")
        )
    )
    seen = Message.objects.get(text="a")
    assert (seen.snapshot, seen.source, seen.attempt) == (None, None, None)


def test_a_long_input_is_a_chain_whose_full_links_are_shared(record_input):
    history = [build_user_message(f"Line {number}") for number in range(600)]
    assert record_input(build_request(*history), "Read") == list(range(1, 601))
    assert record_input(
        build_request(*history, build_assistant_message("Read"), build_user_message("More"))
    ) == list(range(1, 603))
    assert Snapshot.objects.count() == 4
    assert len(Message.objects.last().snapshot.messages()) == 602


def test_injected_context_does_not_make_snapshots_grow(record_input):
    history = []
    for turn in range(30):
        record_input(
            build_request(
                *history, build_system_message(f"Context {turn}"), build_user_message(f"Q{turn}")
            ),
            f"A{turn}",
        )
        history += [build_user_message(f"Q{turn}"), build_assistant_message(f"A{turn}")]
    assert (
        len(get_message_texts()) == 89
    )  # The first context starts its request, so it is in the frame.
    assert Snapshot.objects.count() < 40
    assert max(len(snapshot.runs) for snapshot in Snapshot.objects.all()) == 16


def test_an_inline_image_is_stored_once_however_it_is_echoed(record_input):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 50_000}}
    record_input(build_request(build_user_message([image])), "A cat")
    record_input(
        build_request(
            build_user_message([{**image, "cache_control": {"type": "ephemeral"}}]),
            build_assistant_message("A cat"),
        )
    )
    record_input(
        build_request(
            build_user_message([image]),
            build_assistant_message("A cat"),
            build_user_message("Sure?"),
        )
    )
    assert dump_all_rows().count("QUJD" * 50_000) == 1


def test_what_continues_a_providers_history_is_new_unless_it_is_a_retry(record_input):
    def record_continuation(previous):
        request = {"model": "gpt-4o", "input": "yes", "previous_response_id": previous}
        return record_input(request, api="openai.responses")

    assert [
        record_continuation("resp_1"),
        record_continuation("resp_1"),
        record_continuation("resp_2"),
    ] == [[1], [1], [2]]


def test_a_repeated_text_in_a_providers_conversation_is_two_messages(commits):
    def record_turn(text, is_settled=True):
        request = {"model": "gpt-4o", "input": text, "conversation": "conv_1"}
        with muniment.record(request, thread="t", subject="s", api="openai.responses") as call:
            if is_settled:
                call.settle({"output": [build_assistant_message("ok")]})

    record_turn("yes", is_settled=False)
    for text in ("yes", "yes", "no", "yes"):
        record_turn(text)
    assert get_message_texts() == ["yes", "ok", "yes", "ok", "no", "ok", "yes", "ok"]
    assert [message.follows for message in Message.objects.all()] == [None, *range(1, 8)]


def test_a_thread_that_was_deleted_after_its_state_was_cached_is_recreated(commits):
    history = [build_user_message("A"), build_assistant_message("a"), build_user_message("B")]
    record_exchange(build_request(*history), "b")
    state.clear_state_cache()
    record_exchange(
        build_request(*history, build_assistant_message("b"), build_user_message("C")), "c"
    )
    Thread.objects.all().delete()
    record_exchange(
        build_request(
            build_user_message("B"), build_assistant_message("b"), build_user_message("D")
        ),
        "d",
    )
    assert get_message_texts() == list("BbDd")
