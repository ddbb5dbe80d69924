"""The database rules on prompts, summaries and hidings hold against raw SQL."""

import pytest

import muniment
from lineage.models import Message, Thread
from tests.sql import assert_refused, run_sql
from tests.turns.conversation import THREAD, take_turn

HIDE = (
    "INSERT INTO lineage_hiding (thread_id, seq, revision, created_at) VALUES (%s, %s, %s, now())"
)
SUMMARIZE = (
    "INSERT INTO lineage_summary (thread_id, text, runs, written_by_id, created_at)"
    " VALUES (%s, 'Text', %s, %s, now())"
)


@pytest.fixture
def thread(commits):
    take_turn("Q1", "A1")
    return Thread.objects.get()


def test_rows_are_immutable_and_deleted_only_with_their_thread(thread):
    muniment.register_prompt("support", "Be kind.")
    muniment.add_summary("Text", covers=[1], **THREAD)
    muniment.edit(1, "New", **THREAD)
    for table in ("lineage_prompt", "lineage_summary", "lineage_hiding"):
        assert_refused("never change", f"UPDATE {table} SET created_at = now()")
        assert_refused("deleted", f"DELETE FROM {table}")
        assert_refused("truncated", f"TRUNCATE {table} CASCADE")

    run_sql("DELETE FROM lineage_thread")
    assert not run_sql("SELECT FROM lineage_summary UNION ALL SELECT FROM lineage_hiding")


def test_a_hiding_must_name_a_message_and_its_revision(thread):
    assert_refused("must name a message", HIDE, thread.id, 9, None)
    assert_refused("replaces it", HIDE, thread.id, 1, 2)
    run_sql(HIDE, thread.id, 1, None)
    assert_refused("hidden_once", HIDE, thread.id, 1, None)


def test_a_hiding_cannot_be_backdated(thread):
    run_sql(
        "INSERT INTO lineage_hiding (thread_id, seq, attempt_number, created_at)"
        " VALUES (%s, 1, 1, now())",
        thread.id,
    )
    assert thread.hidings.get().attempt_number == 2


def test_a_summary_covers_messages_of_its_own_thread(thread):
    for runs in ("{}", "{1}", "{2,1}", "{1,3}", "{1,NULL}"):
        assert_refused("of its own thread", SUMMARIZE, thread.id, runs, None)
    assert_refused("side thread", SUMMARIZE, thread.id, "{1,2}", thread.attempts.get().id)


def test_a_message_is_frozen_once_it_is_summarized_or_hidden(thread):
    for seq, statement, values in [(3, SUMMARIZE, ["{3,3}", None]), (4, HIDE, [4, None])]:
        Message.objects.create(thread=thread, seq=seq, role="user", text="Imported")
        run_sql(statement, thread.id, *values)
        assert_refused("changes never", "UPDATE lineage_message SET text = 'x' WHERE seq = %s", seq)
