import pytest

import muniment
from archive import requests
from lineage.models import Message, Organization, Subject, Thread
from tests.erasure.scenarios import (
    erase,
    find_occurrences,
    get_call_ids,
    get_payload_ids,
    place_hold,
    record_conversation,
    record_side_thread,
    run_upkeep,
)
from tests.sql import run_sql

pytestmark = pytest.mark.usefixtures("commits")


def test_only_the_thread_and_its_side_threads_are_erased(object_store, capture_signal):
    record_conversation("ann", "zq-gone", turns=2)
    record_side_thread("zq-gone", "zq-gone-replay")
    [kept] = record_conversation("ann", "kept")
    subjects = capture_signal(muniment.subject_erased)

    receipt = erase("ann", thread="zq-gone", reason="zq-gone held a card number")

    assert (receipt.scope, receipt.counts["threads"], receipt.counts["calls"]) == ("thread", 2, 3)
    assert find_occurrences("zq-gone", object_store) == subjects == []
    assert get_payload_ids(object_store) == get_call_ids(kept)
    assert erase(thread="zq-gone") == receipt
    record_conversation("ann", "kept", turns=2)
    with pytest.raises(muniment.Erased):
        record_conversation("ann", "zq-gone")


def test_another_subjects_thread_matches_nothing():
    record_conversation("ann")
    record_conversation("bob")

    with pytest.raises(muniment.NothingMatched):
        erase("ann", thread="bob-chat")


def test_imported_history_without_a_subject(disk_store):
    organization = Organization.objects.create(slug="default")
    thread = Thread.objects.create(organization=organization, key="zq-old")
    Message.objects.create(thread=thread, seq=1, role="user", text="zq-old")

    assert erase(thread="zq-old").counts["messages"] == 1
    assert find_occurrences("zq-old", disk_store) == []


def test_imported_history_that_gains_a_subject_while_its_request_waits(disk_store):
    Thread.objects.create(organization=Organization.objects.create(slug="default"), key="zq-old")
    request = requests.receive(thread="zq-old", reason="Asked", by="dpo")
    [call] = record_conversation("ann", "zq-old")
    placed = place_hold("ann")

    with pytest.raises(muniment.OnHold):
        erase(thread="zq-old")
    assert muniment.evidence(call.id).basis == "archived"

    muniment.release(placed, by="counsel")
    assert erase(thread="zq-old").id == request.id
    assert find_occurrences("zq-old", disk_store) == []


@pytest.mark.parametrize(
    "delete",
    [
        lambda: Thread.objects.get(key="ann-chat").delete(),
        lambda: Subject.objects.filter(key="ann").delete(),
        lambda: run_sql("DELETE FROM lineage_thread WHERE key = 'ann-chat'"),
        lambda: run_sql("DELETE FROM lineage_subject WHERE key = 'ann'"),
    ],
    ids=["thread", "subject", "thread in SQL", "subject in SQL"],
)
def test_orm_and_sql_deletions_also_delete_payloads(object_store, delete):
    record_conversation("ann", turns=2)
    record_side_thread("ann-chat", "replay")
    [kept] = record_conversation("bob")

    delete()

    assert run_upkeep() == {}
    assert get_payload_ids(object_store) == get_call_ids(kept)


def test_erasing_a_subject_waits_for_the_objects_of_a_thread_deleted_earlier(
    create_object_store, use_storage
):
    first = create_object_store("disk")
    record_conversation("ann")
    Thread.objects.all().delete()
    create_object_store("disk").root.mkdir()

    with pytest.raises(muniment.Pending, match="not the one"):
        erase("ann")
    use_storage(first.storage)
    erase("ann")
    assert get_payload_ids(first) == []
