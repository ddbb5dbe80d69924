from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import muniment
from lineage.models import Message, Thread
from muniment.importing import import_thread
from tests.chat import (
    build_assistant_message,
    build_request,
    build_system_message,
    build_user_message,
    record_exchange,
)

pytestmark = pytest.mark.usefixtures("commits")

HISTORY = [
    build_system_message("Be kind"),
    build_user_message("Hi"),
    build_assistant_message("Hello"),
]
TICKET = {"thread": "ticket-1", "subject": "customer-1"}
OLD_TIMESTAMP = datetime(2024, 5, 1, tzinfo=UTC)


def test_a_later_call_reuses_the_imported_messages_and_has_lineage(text_tier):
    thread = import_thread(iter(HISTORY), **TICKET)
    request = build_request(*HISTORY, build_user_message("And now?"))

    call = record_exchange(request, "Now this.")

    *imported, question, reply = thread.messages.all()
    assert [message.item for message in imported] == HISTORY
    assert imported[-1].snapshot is imported[-1].source is None
    assert [message.seq for message in reply.snapshot.messages()] == [2, 3, 4]
    assert reply.source == question
    assert muniment.evidence(call.id).request == request


def test_objects_and_querysets_are_read_by_their_usual_names():
    rows = [
        SimpleNamespace(pk=index, role=role, content="Hi", created_at=OLD_TIMESTAMP)
        for index, role in enumerate(["human", "bot"])
    ]
    first = import_thread(rows, **TICKET)
    copy = import_thread(first.messages.all(), thread="copy", subject="customer-1")
    values = import_thread(
        first.messages.values("id", "role", "text", "created_at"),
        thread="values",
        subject="customer-1",
    )

    for thread in first, copy, values:
        stored = [(message.item, message.created_at) for message in thread.messages.all()]
        assert stored == [
            (build_user_message("Hi"), OLD_TIMESTAMP),
            (build_assistant_message("Hi"), OLD_TIMESTAMP),
        ]


def test_history_that_was_already_seen_in_calls_is_not_stored_twice():
    record_exchange(build_request(build_user_message("Two")), "2")
    record_exchange(
        build_request(
            build_user_message("Two"), build_assistant_message("2"), build_user_message("Three")
        ),
        "3",
    )
    history = [
        build_user_message("One"),
        build_assistant_message("1"),
        build_user_message("Two"),
        build_assistant_message("2"),
        build_user_message("Three"),
        build_assistant_message("3"),
    ]

    for _ in range(2):
        thread = import_thread(history, **TICKET)

    assert sorted(message.text for message in thread.messages.all()) == sorted(
        message["content"] for message in history
    )


def test_an_import_invalidates_cached_thread_state():
    record_exchange(build_request(build_user_message("Hi")), "Hello")
    history = [
        build_user_message("Hi"),
        build_assistant_message("Hello"),
        build_user_message("Elsewhere"),
        build_assistant_message("Answered"),
    ]
    import_thread(history, **TICKET)

    record_exchange(build_request(*history, build_user_message("Back")), "Welcome")

    assert Message.objects.count() == 6


@pytest.mark.parametrize(
    "invalid",
    [
        {"content": "x"},
        {"role": "user"},
        build_user_message({1, 2}),
        "text",
        build_user_message("x") | {"created_at": "?"},
    ],
)
def test_one_invalid_message_rejects_the_thread(invalid):
    with pytest.raises(muniment.InvalidRequest, match="Message 4"):
        import_thread([*HISTORY, invalid], **TICKET)
    assert not Thread.objects.exists()


def test_a_thread_needs_a_subject_unless_it_is_anonymous():
    with pytest.raises(muniment.InvalidRequest, match="anonymous"):
        import_thread(HISTORY, thread="t")
    assert import_thread(HISTORY, thread="t", anonymous=True).subject is None


def test_concurrent_imports_of_one_history_store_it_once():
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: import_thread(HISTORY, **TICKET), range(6)))
    assert Message.objects.count() == 3


thread_numbers = count()


@settings(max_examples=30)
@given(
    st.lists(
        st.sampled_from(
            [build_user_message("yes"), build_user_message("no"), build_assistant_message("yes")]
        ),
        min_size=1,
    ),
    st.data(),
)
def test_importing_in_steps_is_the_same_as_importing_at_once(messages, data):
    key = f"thread-{next(thread_numbers)}"
    lengths = data.draw(st.lists(st.integers(1, len(messages)), max_size=3))
    for length in [*lengths, len(messages)]:
        thread = import_thread(messages[:length], thread=key, subject="ann")

    stored = [(message.item, message.follows) for message in thread.messages.all()]
    assert stored == [(item, index or None) for index, item in enumerate(messages)]


def test_a_turn_continues_imported_history():
    import_thread(HISTORY, **TICKET)
    with muniment.turn("And now?", **TICKET, model="gpt-4o") as call:
        assert call.request["messages"] == [*HISTORY, build_user_message("And now?")]


def test_a_thread_that_was_made_today_begins_with_its_oldest_message():
    muniment.thread("ticket-1", subject="customer-1")
    assert (
        import_thread(
            [build_user_message("Hi") | {"created_at": OLD_TIMESTAMP}], **TICKET
        ).created_at
        == OLD_TIMESTAMP
    )


def get_next_turn_texts():
    with muniment.turn("Next", **TICKET, model="gpt-4o") as call:
        return [message["content"] for message in call.request["messages"]]


def add_timestamps(messages, start):
    return [
        message | {"created_at": start + timedelta(minutes=index)}
        for index, message in enumerate(messages)
    ]


OLD, LIVE = (
    [build_user_message("Old"), build_assistant_message("Long ago")],
    [build_user_message("Live"), build_assistant_message("Now")],
)


@pytest.mark.parametrize(
    "history",
    [
        add_timestamps(OLD, OLD_TIMESTAMP),
        OLD + LIVE,
        add_timestamps(OLD + LIVE, OLD_TIMESTAMP),
        [LIVE[0], build_assistant_message("Another")],
    ],
)
def test_history_imported_after_a_call_does_not_take_the_current_branch(history):
    record_exchange(build_request(LIVE[0]), "Now")

    import_thread(history, **TICKET)

    assert Message.objects.count() > 2
    assert get_next_turn_texts() == ["Live", "Now", "Next"]


def test_history_that_continues_a_call_is_the_current_branch():
    record_exchange(build_request(LIVE[0]), "Now")
    import_thread(
        add_timestamps(
            [*LIVE, build_user_message("More"), build_assistant_message("Yes")], OLD_TIMESTAMP
        ),
        **TICKET,
    )
    assert get_next_turn_texts() == ["Live", "Now", "More", "Yes", "Next"]


def test_a_later_dump_follows_the_current_branch_and_not_an_older_dump():
    for day, messages in (
        (2, LIVE),
        (1, OLD),
        (3, [build_user_message("More"), build_assistant_message("Yes")]),
    ):
        import_thread(add_timestamps(messages, OLD_TIMESTAMP.replace(day=day)), **TICKET)
    assert get_next_turn_texts() == ["Live", "Now", "More", "Yes", "Next"]
