import pytest
from django.db import IntegrityError, transaction

from lineage.db.connections import independent_connection
from lineage.models import Snapshot
from lineage.models.snapshots import fetch_snapshot_ranges, fetch_snapshot_seqs
from tests.rules.statements import INSERT_SNAPSHOT, copy_row
from tests.sql import assert_refused, run_sql


def test_a_snapshot_lists_its_messages_in_order(thread):
    run_sql(INSERT_SNAPSHOT, thread.id, [4, 5, 1, 1])
    snapshot = Snapshot.objects.get(attempts=None)
    assert [message.text for message in snapshot.messages()] == ["Four", "Five", "One"]


def test_at_most_256_members(other_thread):
    run_sql(INSERT_SNAPSHOT, other_thread.id, [1, 200, 245, 300])
    assert_refused("at most 256", INSERT_SNAPSHOT, other_thread.id, [1, 200, 244, 300])
    assert_refused("at most 256", INSERT_SNAPSHOT, other_thread.id, [1, 2**31 - 1])


@pytest.mark.parametrize("runs", ["{1}", "{1,2,3}", "{2,1}", "{1,NULL}", "{{1,2}}", "[2:3]={1,2}"])
def test_a_partial_run_is_refused(thread, runs):
    assert_refused("a first and a last member", INSERT_SNAPSHOT, thread.id, runs)


@pytest.mark.parametrize("runs", [[1, 6], [0, 1], [200, 200]])
def test_members_exist_in_its_own_thread(thread, other_thread, runs):
    assert_refused("message of the same thread", INSERT_SNAPSHOT, thread.id, runs)


def test_a_chain_stays_in_one_thread(thread, other_thread):
    snapshot, other_snapshot = thread.snapshots.first(), other_thread.snapshots.first()
    copy_row(snapshot, continues_id=snapshot.id)
    with pytest.raises(IntegrityError, match="one thread"):
        copy_row(snapshot, continues_id=other_snapshot.id)


@pytest.mark.parametrize("change", ["runs = runs || '{5,5}'", "runs = '{}'", "continues_id = id"])
def test_no_member_is_added_or_changed_later(thread, change):
    assert_refused("never change", f"UPDATE lineage_snapshot SET {change}")


def test_a_temporary_table_cannot_shadow_the_messages(thread):
    with pytest.raises(IntegrityError, match="same thread"), transaction.atomic():  # noqa: PT012
        run_sql("CREATE TEMP TABLE lineage_message AS SELECT %s::uuid thread_id, 9 seq", thread.id)
        run_sql(INSERT_SNAPSHOT, thread.id, [9, 9])


def test_no_setting_disables_a_trigger(thread):
    names = run_sql("SELECT array_agg(tgname)::text FROM pg_trigger")[0][0]
    with pytest.raises(IntegrityError, match="never change"), transaction.atomic():  # noqa: PT012
        run_sql("SELECT set_config('pgtrigger.ignore', %s, true)", names)
        run_sql("UPDATE lineage_snapshot SET runs = '{}'")


def test_snapshot_chains_are_expanded_in_one_query(thread, other_thread, django_assert_num_queries):
    short_id = copy_row(thread.snapshots.first(), runs=[4, 5, 1, 1])
    empty_id = copy_row(thread.snapshots.first(), runs=[])
    long_id = other_thread.attempts.get().snapshot_id
    with django_assert_num_queries(1):
        ranges = fetch_snapshot_ranges([long_id, short_id, str(short_id), empty_id, None])
    assert ranges == {short_id: [(4, 5), (1, 1)], long_id: [(1, 256), (257, 300)]}
    with independent_connection() as connection:
        assert fetch_snapshot_seqs(short_id, connection) == [4, 5, 1]
