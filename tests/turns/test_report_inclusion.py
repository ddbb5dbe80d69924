from datetime import UTC, datetime

import pytest

import muniment
from lineage.models import Message
from tests.chat import build_assistant_message, build_request, build_user_message, record_exchange
from tests.turns.conversation import THREAD, get_reasons, take_turn

pytestmark = pytest.mark.usefixtures("commits")


def test_a_captured_call_with_the_applications_own_window_and_summary():
    prompt = muniment.register_prompt("support", "Be kind.")
    messages = []
    for number in (1, 2, 3):
        messages.append(build_user_message(f"Q{number}"))
        before = record_exchange(build_request(*messages), f"A{number}")
        messages.append(build_assistant_message(f"A{number}"))
    summary = muniment.add_summary("They said hello.", covers=[1, 2], **THREAD)
    call = record_exchange(
        build_request(*messages[4:], build_user_message("Q4")), prompt=prompt, summary=summary
    )

    account, attempt = muniment.account(call.id), muniment.evidence(call.id).attempt
    assert (account.summarized, account.left_out, account.verbatim) == ([1, 2], [3, 4], [5, 6, 7])
    assert (account.reasons[3], account.reasons[8]) == ("not_sent", "later")
    assert (attempt.prompt, attempt.prompt_version, attempt.summary) == (
        prompt,
        "support@1",
        summary,
    )
    assert muniment.account(before.id).compare(account) == [
        (1, "sent", "summary"),
        (2, "sent", "summary"),
        (3, "sent", "not_sent"),
        (4, "sent", "not_sent"),
        (6, "later", "sent"),
        (7, "later", "sent"),
    ]


def test_later_edits_do_not_change_a_report():
    for _ in range(3):
        call = take_turn("Hello", context_window=50, overflow="window")
    before = get_reasons(call)
    muniment.hide(1, **THREAD)
    muniment.edit(2, "New", **THREAD)

    assert before[1] == before[2] == "window"
    assert get_reasons(call) == {**before, 7: "later"}


def test_a_long_thread_takes_a_fixed_number_of_queries(django_assert_max_num_queries):
    thread = muniment.thread(THREAD["thread"], subject=THREAD["subject"])
    Message.objects.bulk_create(
        Message(thread=thread, seq=n + 1, follows=n or None, role=role, text=f"Message {n}")
        for n, role in enumerate(["user", "assistant"] * 2500)
    )
    call = take_turn("Last", context_window=4000, overflow="window")

    with django_assert_max_num_queries(8):
        account = muniment.account(call.id)
    assert len(account.verbatim) == len(call.request["messages"]) > 256
    assert account.left_out + account.verbatim == list(range(1, 5002))


def test_invalid_arguments_are_rejected():
    first, second = take_turn("Hello"), take_turn("Hello", thread="ticket-2")
    with pytest.raises(muniment.InvalidRequest, match="same thread"):
        muniment.account(first.id).compare(muniment.account(second.id))
    with pytest.raises(muniment.Unavailable):
        muniment.account("no such call")
    for covers in ([], [9], ["1"], 1):
        with pytest.raises(muniment.InvalidRequest, match="covers"):
            muniment.add_summary("Text", covers=covers, **THREAD)


def test_the_later_status_does_not_depend_on_timestamps():
    call = take_turn("Q1", "A1")
    thread = muniment.thread(THREAD["thread"], subject=THREAD["subject"])
    past_date = datetime(2001, 1, 1, tzinfo=UTC)
    thread.messages.create(seq=3, role="user", text="Imported", created_at=past_date)
    assert get_reasons(call) == {1: "sent", 2: "later", 3: "later"}
