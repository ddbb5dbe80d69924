import json

import pytest
from django.contrib.auth.models import User
from django.core.files.storage import storages
from django.db import transaction

import muniment
from archive import erasure, requests, stores
from archive.export import export
from archive.models import Access, Receipt, RightsRequest, Sweep
from archive.payloads import get_object_name, get_prefix
from lineage.models import Attempt, Subject, Thread
from tests.chat import build_completion, build_request, build_user_message
from tests.erasure.scenarios import (
    erase,
    find_occurrences,
    get_call_ids,
    get_payload_ids,
    record_conversation,
    run_upkeep,
)

pytestmark = pytest.mark.usefixtures("commits")


def test_the_receipt_lists_deleted_records_and_their_recipients(disk_store):
    first, _ = record_conversation("ann", "one", turns=2)
    record_conversation("ann", "two", provider="azure")
    muniment.amend(first.id, source="billing", cache_read_tokens=1)
    list(export("ann", by="clerk"))
    attempt = Attempt.objects.get(id=first.id)
    preview = erasure.preview("ann")

    receipt = erase("ann", ground="consent_withdrawn", by=User.objects.create(username="olga"))

    assert (receipt.requested_by, receipt.ground) == ("olga", "consent_withdrawn")
    assert receipt.counts == preview.counts
    assert receipt.counts == {
        **{"subjects": 1, "threads": 2, "messages": 6, "calls": 3, "payloads": 3},
        **{"summaries": 0, "amendments": 1, "stubs": 0},
    }
    assert receipt.providers == preview.providers == {"openai": 2, "azure": 1}
    assert [(entry["by"], entry["purpose"]) for entry in receipt.exports] == [("clerk", "rights")]
    assert any("backups" in location for location in receipt.out_of_reach)
    assert (
        find_occurrences(attempt.fingerprint, disk_store)
        == find_occurrences(attempt.digest, disk_store)
        == []
    )
    assert json.loads(json.dumps(Receipt.objects.get().as_json())) == receipt.as_json()
    assert Access.objects.get(action="erase").by == "olga"


def test_an_officer_who_knows_the_key_finds_the_receipt_after_the_secret_changes(settings):
    record_conversation("ann")
    receipt = erase("ann")
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "newer"

    assert requests.about("ann").get().receipt == receipt
    assert erase("ann") == receipt
    assert not requests.about("bob").exists()


@pytest.mark.parametrize("arguments", [{"subject": "anm"}, {"subject": "ann", "org": "other"}])
def test_a_mistyped_subject_matches_nothing(arguments):
    record_conversation("ann")

    with pytest.raises(muniment.NothingMatched, match="Nothing matched"):
        erase(**arguments)
    assert (RightsRequest.objects.count(), Attempt.objects.count()) == (0, 1)


def test_the_same_key_in_another_organization_is_another_person(disk_store):
    record_conversation("ann", org="north")
    [kept] = record_conversation("ann", org="south")
    with pytest.raises(muniment.InvalidRequest, match="Name the organization"):
        erase("ann")

    erase("ann", org="north")

    assert get_payload_ids(disk_store) == get_call_ids(kept)
    record_conversation("ann", org="south", turns=2)


def test_orphaned_objects_and_old_versions_are_deleted(object_store):
    [call] = record_conversation("ann")
    thread = Thread.objects.get()
    path_ids = (thread.organization_id, thread.subject_id)
    stores.get_store().write(get_prefix(*path_ids) + "lost-thread/lost-call", b"ann")
    stores.get_store().write(get_object_name(*path_ids, thread.id, call.id), b"ann")
    storages["muniment"].delete(get_object_name(*path_ids, thread.id, call.id))

    erase("ann")

    assert get_payload_ids(object_store) == []


@pytest.mark.parametrize("tier", ["lean", "fingerprint"])
def test_a_subject_without_payloads_needs_no_archive_yet(disk_store, set_tier, tier):
    set_tier(tier)
    record_conversation("zq-ann")

    assert erase("zq-ann").counts["calls"] == 1
    assert find_occurrences("zq-ann", disk_store) == []


def test_a_late_reply_and_amendment_are_not_stored(object_store):
    with muniment.record(
        build_request(build_user_message("I am zq-ann")), thread="chat", subject="zq-ann"
    ) as call:
        erase("zq-ann")
        call.settle(build_completion("Hello zq-ann"))

    with pytest.raises(muniment.Unavailable):
        muniment.amend(call.id, source="billing", note="zq-ann")
    assert find_occurrences("zq-ann", object_store) == []


@pytest.mark.parametrize("stalled_minutes", [0, 60])
def test_a_payload_written_after_the_receipt_is_swept(
    object_store, monkeypatch, advance_clock, stalled_minutes
):
    store = stores.get_store()
    store.ensure_identity()

    def write_late(*arguments):
        monkeypatch.delattr(store, "write")
        erase("zq-ann")
        advance_clock(minutes=stalled_minutes)
        run_upkeep()
        store.write(*arguments)

    monkeypatch.setitem(vars(store), "write", write_late)
    record_conversation("zq-ann")
    assert len(get_payload_ids(object_store)) == 1

    assert run_upkeep() == {}
    assert find_occurrences("zq-ann", object_store) == []
    advance_clock(minutes=stalled_minutes + 16)
    run_upkeep()
    assert not Sweep.objects.exists()


def test_old_history_is_refused_but_the_person_may_start_again():
    record_conversation("ann", "old")
    first = erase("ann")

    with pytest.raises(muniment.Erased):
        record_conversation("ann", "old")
    assert not Subject.objects.exists()
    [call] = record_conversation("ann", "new")
    assert run_upkeep() == {}
    assert muniment.evidence(call.id).basis == "archived"
    assert erase("ann") != first


@pytest.mark.parametrize(("is_staff", "expected_name"), [(False, "the subject"), (True, "zq-ann")])
def test_a_customer_who_erases_their_own_account_is_not_named(disk_store, is_staff, expected_name):
    account = User.objects.create(username="zq-ann", is_staff=is_staff)
    record_conversation(account.pk)

    receipt = erase(account.pk, by=account)
    account.delete()

    assert receipt.requested_by == receipt.approved_by == expected_name
    assert bool(find_occurrences("zq-ann", disk_store)) == is_staff


def test_an_erasure_persists_when_the_callers_transaction_rolls_back(disk_store):
    record_conversation("zq-ann")
    with transaction.atomic():
        erase("zq-ann")
        transaction.set_rollback(True)

    assert find_occurrences("zq-ann", disk_store) == []


def test_bad_input_erases_nothing():
    record_conversation("ann")

    for arguments in [
        {"reason": " "},
        {"reason": "x" * 10_001},
        {"by": ""},
        {"ground": "whim"},
        {"received_on": "2020-01-01"},
        {"thread": "a\0b"},
    ]:
        with pytest.raises(muniment.InvalidRequest):
            erase("ann", **arguments)
    assert (RightsRequest.objects.count(), Attempt.objects.count()) == (0, 1)
