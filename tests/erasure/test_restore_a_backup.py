"""The journal reapplies erasures that are missing from a restored database."""

import pytest
from django.db import connection, transaction

import muniment
from archive import requests, stores
from archive.models import RightsRequest
from lineage.recording import state
from tests.erasure.scenarios import (
    erase,
    find_occurrences,
    get_call_ids,
    get_payload_ids,
    get_thread_keys,
    place_hold,
    record_conversation,
    run_upkeep,
)
from tests.sql import run_sql

pytestmark = pytest.mark.usefixtures("commits")


def create_backup():
    """Copy every table, and return the function that restores the copy."""
    copies = {}
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            with cursor.copy(f'COPY "{table}" TO STDOUT') as copy:
                copies[table] = b"".join(copy)

    def restore_backup():
        with transaction.atomic(), connection.cursor() as cursor:
            run_sql("SET LOCAL session_replication_role = replica")
            for table, rows in copies.items():
                run_sql(f'DELETE FROM "{table}"')
                with cursor.copy(f'COPY "{table}" FROM STDIN') as copy:
                    copy.write(rows)
        state.clear_state_cache()

    return restore_backup


def test_erasures_are_reapplied_after_a_restore(object_store, capture_signal):
    record_conversation("zq-ann")
    record_conversation("bob", "zq-bobs-secret")
    record_conversation("bob", "kept")
    restore_backup = create_backup()
    record_conversation("zq-ann", "zq-newer-than-the-backup")
    receipt = erase("zq-ann", ground="objection")
    erase(thread="zq-bobs-secret")
    restore_backup()
    assert len(get_thread_keys()) == 3
    signals = capture_signal(muniment.subject_erased)

    assert run_upkeep() == {}

    assert (find_occurrences("zq-", object_store), get_thread_keys(), len(signals)) == (
        [],
        ["kept"],
        1,
    )
    again = requests.about("zq-ann").get()
    assert (again.receipt.id, again.ground, again.reapplied) == (receipt.id, "objection", True)
    with pytest.raises(muniment.Erased):
        record_conversation("zq-ann", "zq-newer-than-the-backup")


def test_a_request_that_was_still_awaiting_approval_in_the_backup():
    record_conversation("ann")
    requests.require_second_person(True, by="dpo")
    request = requests.receive("ann", reason="Asked", by="dpo")
    restore_backup = create_backup()
    requests.approve(request, by="counsel")
    run_upkeep()
    restore_backup()

    assert run_upkeep() == {}
    assert (RightsRequest.objects.get().receipt.approved_by, get_thread_keys()) == ("counsel", [])


def test_a_thread_whose_hold_is_newer_than_the_backup_is_not_erased():
    record_conversation("ann", "gone")
    record_conversation("ann", "held")
    restore_backup = create_backup()
    place_hold(thread="held")
    with pytest.raises(muniment.OnHold):
        erase("ann")
    restore_backup()

    assert run_upkeep() == run_upkeep() == {}
    assert (RightsRequest.objects.get().status, get_thread_keys()) == ("waiting", ["held"])


def test_only_threads_erased_before_a_refusal_are_erased_again():
    record_conversation("ann", "gone")
    record_conversation("ann", "held")
    restore_backup = create_backup()
    place_hold(thread="held")
    with pytest.raises(muniment.OnHold) as raised:
        erase("ann")
    requests.refuse(raised.value.request, refusal="legal_claims", reason="In court", by="dpo")
    restore_backup()

    assert run_upkeep() == {}
    assert (RightsRequest.objects.get().status, get_thread_keys()) == ("refused", ["held"])


@pytest.mark.parametrize("held", [True, False])
def test_an_erasure_that_was_refused_after_the_backup_does_not_resume(held):
    [call] = record_conversation("ann")
    holds = [place_hold("ann")] if held else []
    request = requests.receive("ann", reason="Asked", by="dpo")
    requests.approve(request, by="dpo")
    restore_backup = create_backup()
    requests.refuse(request, refusal="unverified", reason="An impostor", by="dpo")
    restore_backup()

    assert run_upkeep() == {}
    for hold in holds:
        muniment.release(hold, by="counsel")

    assert RightsRequest.objects.get().status == "refused"
    assert muniment.evidence(call.id).basis == "archived"


def test_objects_newer_than_the_backup_are_not_deleted_for_lack_of_a_row(disk_store, advance_clock):
    calls = record_conversation("ann")
    restore_backup = create_backup()
    calls += record_conversation("bob")
    restore_backup()
    advance_clock(days=30)

    assert run_upkeep() == {}
    assert get_payload_ids(disk_store) == get_call_ids(*calls)


def test_an_altered_journal_entry_erases_nothing_and_is_reported(disk_store):
    ann, bob = (muniment.thread(key, subject=key).subject_id for key in ("ann", "bob"))
    restore_backup = create_backup()
    erase("ann")
    restore_backup()
    [(name, entry)] = disk_store.list_objects("erasures/")
    stores.get_store().write(name, entry.replace(str(ann).encode(), str(bob).encode()))

    assert "unknown secret" in run_upkeep()["reapply erasures"]
    assert get_thread_keys() == ["ann", "bob"]
