from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from django.db import IntegrityError

import muniment
from archive import erasure, holds, requests
from archive.models import Hold, Receipt, Restriction, RightsRequest
from lineage.models import Message, Subject, Thread
from tests.erasure.scenarios import (
    erase,
    find_occurrences,
    get_call_ids,
    get_payload_ids,
    get_thread_keys,
    place_hold,
    record_conversation,
    record_side_thread,
    run_upkeep,
)
from tests.sql import assert_refused, open_second_connection, run_sql, wait_until_blocked

pytestmark = pytest.mark.usefixtures("commits")

TARGETS = pytest.mark.parametrize("target", [{"subject": "ann"}, {"thread": "ann-chat"}], ids=str)
INSERT_HOLD = """
    INSERT INTO archive_hold (id, organization_id, {0}_id, reason, owner, placed_by, placed_at)
    SELECT gen_random_uuid(), organization_id, id, 'A dispute', 'counsel', 'counsel', now()
    FROM lineage_{0}
"""


def test_a_held_subject_stays_intact_and_usable_until_the_last_release(disk_store):
    [call] = record_conversation("zq-ann")
    first, second = place_hold("zq-ann"), place_hold("zq-ann", owner="court clerk")

    with pytest.raises(muniment.OnHold) as raised:
        erase("zq-ann")
    assert not isinstance(raised.value, muniment.Pending)
    assert not any(erasure.preview("zq-ann").counts.values())
    muniment.release(first, by="counsel")
    assert (run_upkeep(), RightsRequest.objects.get().status) == ({}, "held")
    assert muniment.evidence(call.id).basis == "archived"
    record_conversation("zq-ann", turns=2)

    muniment.release(second, by="counsel", reason="Settled")
    assert Receipt.objects.get().counts["calls"] == 3
    assert find_occurrences("zq-ann", disk_store) == []


def test_a_held_thread_is_retained_and_the_others_are_erased(object_store, capture_signal):
    kept = record_conversation("ann", "disputed") + record_side_thread("disputed", "replay")
    record_conversation("ann", "zq-other")
    protection, signals = place_hold(thread="replay"), capture_signal(muniment.subject_erased)
    preview = erasure.preview("ann")
    assert (preview.holds, preview.counts["threads"]) == ([protection], 1)

    with pytest.raises(muniment.OnHold, match="on hold: disputed") as raised:
        erase("ann")

    assert isinstance(raised.value, muniment.Pending)
    assert (find_occurrences("zq-other", object_store), get_payload_ids(object_store), signals) == (
        [],
        get_call_ids(*kept),
        [],
    )
    assert muniment.evidence(kept[0].id).basis == "archived"
    record_conversation("ann", "meanwhile")
    assert (run_upkeep(), get_thread_keys()) == ({}, ["disputed", "meanwhile", "replay"])

    run_sql("UPDATE archive_hold SET released_at = now(), released_by = 'counsel'")
    assert run_upkeep() == {}
    assert (
        Receipt.objects.get().counts["threads"],
        get_payload_ids(object_store),
        len(signals),
    ) == (
        4,
        [],
        1,
    )


def test_a_hold_covers_a_side_thread_that_is_made_later(disk_store, advance_clock):
    calls = record_conversation("ann")
    protection = place_hold(thread="ann-chat")
    calls += record_side_thread("ann-chat", "replay")

    assert_refused("on hold", "DELETE FROM lineage_thread WHERE key = 'replay'")
    assert_refused("on hold", "UPDATE lineage_thread SET held = false WHERE key = 'replay'")
    with pytest.raises(muniment.OnHold):
        erase(thread="replay")
    advance_clock(days=91)
    assert (run_upkeep(), get_payload_ids(disk_store)) == ({}, get_call_ids(*calls))

    muniment.release(protection, by="counsel")
    assert get_thread_keys() == ["ann-chat"]


def test_a_hold_stops_the_erasure_of_a_nested_side_thread():
    record_conversation("ann")
    record_side_thread("ann-chat", "child")
    [call] = record_side_thread("child", "grandchild")
    protection = place_hold(thread="ann-chat")

    assert erasure.preview(thread="grandchild").holds == [protection]
    with pytest.raises(muniment.OnHold):
        erase(thread="grandchild")
    assert muniment.evidence(call.id).basis == "archived"

    muniment.release(protection, by="counsel")
    assert get_thread_keys() == ["ann-chat", "child"]


def test_a_restriction_covers_side_threads_at_any_depth():
    record_conversation("ann")
    record_side_thread("ann-chat", "depth-1")
    record_side_thread("depth-1", "depth-2")
    record_side_thread("depth-2", "depth-3")

    restriction = muniment.restrict(thread="ann-chat", reason="A dispute", by="dpo")

    assert not Thread.objects.readable().exists()
    assert all(thread.is_restricted for thread in Thread.objects.all())
    with pytest.raises(muniment.Restricted):
        record_conversation("ann", "depth-3")
    muniment.release(restriction, by="dpo")
    assert Thread.objects.readable().count() == 4


@TARGETS
def test_a_hold_stops_the_erasure_of_one_thread(target):
    [call] = record_conversation("ann")
    protection = place_hold(**target)

    with pytest.raises(muniment.OnHold):
        erase(thread="ann-chat")
    assert muniment.evidence(call.id).basis == "archived"
    muniment.release(protection, by="counsel")
    assert get_thread_keys() == []


@TARGETS
def test_a_hold_placed_after_approval_still_saves_rows_and_objects(disk_store, target):
    [call] = record_conversation("ann")
    requests.approve(requests.receive("ann", reason="Asked", by="dpo"), by="dpo")
    place_hold(**target)

    assert run_upkeep() == {}
    assert muniment.evidence(call.id).basis == "archived"


@TARGETS
def test_a_hold_stops_the_orm_and_raw_sql(target):
    record_conversation("ann")
    stale = Subject.objects.get() if "subject" in target else Thread.objects.get()
    Message.objects.create(thread=Thread.objects.get(), seq=3, role="user", text="Never sent")
    protection = place_hold(**target)

    for operation in (Subject.objects.all().delete, Thread.objects.all().delete, stale.save):
        with pytest.raises(IntegrityError, match="on hold"):
            operation()
    assert_refused("on hold", "DELETE FROM lineage_subject")
    assert_refused("on hold", "DELETE FROM lineage_thread")
    assert_refused("on hold", "DELETE FROM lineage_message WHERE seq = 3")
    assert_refused("on hold", "UPDATE lineage_message SET text = '' WHERE seq = 3")
    assert_refused("on hold", f"UPDATE {stale._meta.db_table} SET held = false")
    assert_refused("deleted only with", "DELETE FROM archive_hold")
    assert_refused("may change", "UPDATE archive_hold SET reason = ''")
    assert_refused("release_is_signed", "UPDATE archive_hold SET released_at = now()")
    assert_refused("never truncated", "TRUNCATE archive_hold")

    muniment.release(protection, by="counsel")
    assert_refused(
        "released already", "UPDATE archive_hold SET released_at = NULL, released_by = ''"
    )
    with pytest.raises(muniment.InvalidRequest, match="no longer in force"):
        muniment.release(protection, by="counsel")
    run_sql("DELETE FROM lineage_subject")
    assert not Hold.objects.exists()


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
@pytest.mark.parametrize("table", ["subject", "thread"])
def test_a_concurrent_delete_waits_for_a_hold_and_then_fails(table, isolation):
    record_conversation("ann")
    with (
        ThreadPoolExecutor() as pool,
        open_second_connection(isolation) as deleter,
        open_second_connection() as holder,
    ):
        holder.execute(INSERT_HOLD.format(table))
        deleting = pool.submit(deleter.execute, "DELETE FROM lineage_thread")
        wait_until_blocked(deleter)
        holder.commit()
        with pytest.raises((psycopg.IntegrityError, psycopg.errors.SerializationFailure)):
            deleting.result()
    assert get_thread_keys() == ["ann-chat"]


@pytest.mark.parametrize("table", ["subject", "thread"])
def test_an_erasure_waits_for_a_hold_that_is_being_placed(disk_store, table):
    [call] = record_conversation("ann")
    request = requests.receive("ann", reason="Asked", by="dpo")
    requests.approve(request, by="dpo")
    with ThreadPoolExecutor() as pool, open_second_connection() as holder:
        holder.execute(INSERT_HOLD.format(table))
        erasing = pool.submit(erasure.carry_out, request)
        while not (erasing.done() or run_sql("SELECT 1 FROM pg_locks WHERE NOT granted")):
            pass
        holder.commit()
        with pytest.raises(muniment.OnHold):
            erasing.result()
    assert muniment.evidence(call.id).basis == "archived"


def test_a_release_cannot_undo_a_hold_that_is_being_placed():
    record_conversation("ann")
    place_hold("ann")
    with (
        ThreadPoolExecutor() as pool,
        open_second_connection() as releasing,
        open_second_connection() as placing,
    ):
        placing.execute(INSERT_HOLD.format("subject"))
        release = "UPDATE archive_hold SET released_at = now(), released_by = 'counsel'"
        released = pool.submit(releasing.execute, release)
        wait_until_blocked(releasing)
        placing.commit()
        released.result()
        releasing.commit()
    assert Subject.objects.get().held


@TARGETS
def test_a_restriction_retains_the_data_but_blocks_new_calls(target):
    record_conversation("ann")
    record_side_thread("ann-chat", "replay")
    protection = muniment.restrict(**target, reason="Accuracy contested", by="dpo")

    for thread in ("ann-chat", "replay"):
        with pytest.raises(muniment.Restricted):
            record_conversation("ann", thread)
    assert_refused("is restricted", f"UPDATE lineage_{next(iter(target))} SET restricted = false")
    assert list(Restriction.objects.for_subject(Subject.objects.get())) == [protection]
    muniment.release(protection, by="dpo")
    record_conversation("ann", turns=2)


def test_a_hold_on_an_unknown_subject_is_an_error():
    record_conversation("ann")

    with pytest.raises(muniment.NothingMatched):
        place_hold("anm")


def test_active_holds_are_found_by_the_key_that_placed_them():
    record_conversation("ann")
    record_side_thread("ann-chat", "replay")
    muniment.release(place_hold("ann"), by="counsel")
    on_subject, on_thread = place_hold("ann"), place_hold(thread="replay")

    assert list(holds.find_active(Hold, "ann")) == [on_subject, on_thread]
    assert list(holds.find_active(Hold, thread="replay")) == [on_thread]
    assert not holds.find_active(Restriction, "ann").exists()
