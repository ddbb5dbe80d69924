from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from django.db import IntegrityError

import muniment
from lineage.models import Message
from tests.chat import build_request, build_user_message, record_exchange
from tests.rules.statements import INSERT_SNAPSHOT, copy_row
from tests.sql import assert_refused, open_second_connection, run_sql, wait_until_blocked

ISOLATION_LEVELS = ["READ COMMITTED", "REPEATABLE READ"]
MODIFYING_STATEMENTS = [
    "UPDATE lineage_message SET text = 'Changed'",
    "DELETE FROM lineage_message",
]


@pytest.fixture
def open_reply(thread):
    """The columns of a reply to a call that is still unsettled."""
    call = muniment.record(
        build_request(build_user_message("One")),
        thread=thread.key,
        subject="customer-1",
        org="default",
    )
    call.begin()
    attempt = thread.attempts.get(id=call.id)
    links = {name: getattr(attempt, name) for name in ("snapshot_id", "source_id")}
    return {"seq": 6, "attempt_id": attempt.id, **links}


def test_a_reply_links_to_its_snapshot_and_source(thread):
    reply = thread.messages.get(seq=4)
    assert reply.source.text == "Three"
    assert [message.seq for message in reply.snapshot.messages()] == [1, 2, 3]


def test_only_an_assistant_message_has_lineage(thread, open_reply):
    with pytest.raises(IntegrityError, match="only_a_reply_has_lineage"):
        copy_row(thread.messages.get(seq=1), **open_reply)
    copy_row(thread.messages.get(seq=2), **open_reply)


def test_lineage_cannot_exist_without_a_call(thread):
    with pytest.raises(IntegrityError, match="only_a_reply_has_lineage"):
        copy_row(thread.messages.get(seq=2), seq=6, attempt_id=None)


def test_a_replys_links_are_its_attempts(thread, other_thread, open_reply):
    for invalid_columns in (
        {"source_id": thread.messages.get(seq=2).id},
        {"source_id": other_thread.messages.first().id},
        {"source_id": None},
        {"snapshot_id": other_thread.snapshots.first().id},
        {"thread_id": other_thread.id, "seq": 999},
    ):
        with pytest.raises(IntegrityError, match="of an open attempt"):
            copy_row(thread.messages.get(seq=2), **{**open_reply, **invalid_columns})


def test_a_settled_call_gains_no_reply(thread):
    with pytest.raises(IntegrityError, match="of an open attempt"):
        copy_row(thread.messages.get(seq=2), seq=6)


def test_a_reply_without_lineage_never_gains_it(thread, open_reply):
    Message.objects.create(thread=thread, seq=7, role="assistant", text="Imported")
    link = "UPDATE lineage_message SET attempt_id = %s, snapshot_id = %s WHERE seq = 7"
    assert_refused("may change", link, open_reply["attempt_id"], open_reply["snapshot_id"])


@pytest.mark.parametrize("statement", MODIFYING_STATEMENTS)
@pytest.mark.parametrize("seq", [1, 4], ids=["referenced", "recorded reply"])
def test_evidence_is_neither_changed_nor_deleted(thread, statement, seq):
    assert_refused("referenced message or recorded reply", f"{statement} WHERE seq = {seq}")


@pytest.mark.parametrize("statement", MODIFYING_STATEMENTS)
def test_a_message_that_nothing_refers_to_may_change(thread, statement):
    run_sql(f"{statement} WHERE seq = 5")
    assert not thread.messages.filter(text="Five").exists()


def test_a_changed_message_is_not_mistaken_for_its_old_text(commits, set_tier):
    set_tier("lean")
    thread = muniment.thread("ticket-1", subject="customer-1")
    other_call = record_exchange(build_request(build_user_message("Hello")), thread="another")
    hello = Message.objects.get(role="user", thread=other_call.recorded.thread.id)
    copy_row(hello, thread_id=thread.id)
    run_sql("UPDATE lineage_message SET text = 'Howdy' WHERE thread_id = %s", thread.id)

    call = record_exchange(build_request(build_user_message("Hello")))
    assert muniment.evidence(call.id).request == build_request(build_user_message("Hello"))
    assert thread.messages.first().item == build_user_message("Howdy")


@pytest.mark.parametrize("isolation", ISOLATION_LEVELS)
@pytest.mark.parametrize("statement", MODIFYING_STATEMENTS)
def test_a_concurrent_change_waits_for_the_referencing_transaction_and_then_fails(
    thread, isolation, statement
):
    with (
        open_second_connection(isolation) as referrer,
        open_second_connection(isolation) as modifier,
        ThreadPoolExecutor() as executor,
    ):
        referrer.execute(INSERT_SNAPSHOT, [thread.id, [5, 5]])
        future = executor.submit(modifier.execute, f"{statement} WHERE seq = 5")
        wait_until_blocked(modifier)
        referrer.commit()
        with pytest.raises((psycopg.IntegrityError, psycopg.errors.SerializationFailure)):
            future.result()
    assert thread.messages.get(seq=5).text == "Five"


@pytest.mark.parametrize("isolation", ISOLATION_LEVELS)
def test_a_reference_waits_for_a_deletion_and_then_fails(thread, isolation):
    with (
        open_second_connection(isolation) as deleter,
        open_second_connection(isolation) as referrer,
        ThreadPoolExecutor() as executor,
    ):
        deleter.execute("DELETE FROM lineage_message WHERE seq = 5")
        future = executor.submit(referrer.execute, INSERT_SNAPSHOT, [thread.id, [5, 5]])
        wait_until_blocked(referrer)
        deleter.commit()
        with pytest.raises((psycopg.IntegrityError, psycopg.errors.SerializationFailure)):
            future.result()


def test_frozen_through_never_decreases(thread):
    assert_refused("stay frozen", "UPDATE lineage_thread SET frozen_through = 0")


def test_no_later_insert_changes_what_a_past_call_rebuilds_to(set_tier, commits):
    set_tier("lean")
    call = record_exchange(build_request(build_user_message("One")))
    attempt = muniment.evidence(call.id).attempt
    copy_row(attempt, number=2, status="sent", forms='{"1": ["{}", "00"]}')
    copy_row(attempt.snapshot, runs=[1, 2])
    assert muniment.evidence(call.id).request == build_request(build_user_message("One"))


def test_frame_values_never_change(thread):
    assert_refused("never change", "UPDATE lineage_framevalue SET written = '1'")
