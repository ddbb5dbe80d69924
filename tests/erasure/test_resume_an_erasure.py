"""After any failure, an erasure resumes, and issues its receipt only once no data remains."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import psycopg
import pytest

import muniment
from archive import deletion, erasure, requests, stores
from archive.erasure import job
from archive.models import Receipt, RightsRequest
from lineage.models import Subject
from tests.erasure.s3_servers import build_storage_settings, find_free_ports
from tests.erasure.scenarios import (
    erase,
    find_occurrences,
    get_call_ids,
    get_payload_ids,
    get_thread_keys,
    record_conversation,
    run_upkeep,
)

pytestmark = pytest.mark.usefixtures("commits")


class Crash(BaseException):
    pass


@pytest.fixture
def single_thread_batches(monkeypatch):
    monkeypatch.setattr(deletion, "MAX_BATCH_WEIGHT", 1)


def test_the_data_is_unreadable_and_unwritable_as_soon_as_it_is_approved():
    [call] = record_conversation("ann")
    requests.approve(requests.receive("ann", reason="Asked", by="dpo"), by="dpo")

    for operation in [
        lambda: muniment.evidence(call.id),
        lambda: muniment.amend(call.id, source="billing", cost=1),
        lambda: muniment.export("ann", by="dpo"),
        lambda: record_conversation("ann"),
        lambda: record_conversation("ann", "new"),
    ]:
        with pytest.raises(muniment.Erased):
            operation()
    assert run_upkeep() == {}
    assert Receipt.objects.get().counts["calls"] == 1


def test_the_store_fails_the_third_of_five_deletes(object_store, monkeypatch, capture_signal):
    calls, store, signals = (
        record_conversation("zq-ann", turns=5),
        stores.get_store(),
        capture_signal(muniment.subject_erased),
    )

    def delete_entries(entries, original=store._delete_entries):
        deletable = [entry for entry in entries if not entry.name.endswith(str(calls[2].id))]
        return [*(original(deletable) if deletable else []), "InternalError"]

    with monkeypatch.context() as patch:
        patch.setattr(store, "_delete_entries", delete_entries)
        with pytest.raises(muniment.Pending, match="refused to delete 1 of 5") as pending:
            erase("zq-ann")
        assert "InternalError" in run_upkeep()["finish erasures"]

    assert (pending.value.request.status, signals) == ("running", [])
    assert "InternalError" in RightsRequest.objects.get().error
    assert (get_payload_ids(object_store), Receipt.objects.count()) == (get_call_ids(calls[2]), 0)
    with pytest.raises(muniment.Unavailable):
        muniment.evidence(calls[2].id)

    assert run_upkeep() == {}
    assert (Receipt.objects.get().counts["payloads"], len(signals)) == (5, 1)
    assert find_occurrences("zq-ann", object_store) == []


def test_object_lock_keeps_the_erasure_open(lockable_bucket):
    record_conversation("ann")
    lockable_bucket.lock("payloads/")
    with pytest.raises(muniment.Pending, match="refused"):
        erase("ann")

    lockable_bucket.lock("payloads/", "OFF")
    assert erase("ann").counts["payloads"] == 1
    assert get_payload_ids(lockable_bucket) == []


@pytest.mark.parametrize("fault", ["unmounted", "another disk", "another bucket", "unreachable"])
def test_the_wrong_store_never_completes_an_erasure(
    disk_store, create_object_store, use_storage, tmp_path, fault
):
    record_conversation("ann")
    if fault == "unreachable":
        use_storage(build_storage_settings(f"http://127.0.0.1:{find_free_ports(1)[0]}", "bucket"))
        stores.get_store().bulk_client = stores.get_store().request_client  # Fewer retries.
    else:
        create_object_store("moto" if fault == "another bucket" else "disk")
        if fault != "unmounted":
            stores.get_store().ensure_identity()

    with pytest.raises(muniment.Pending):
        erase("ann")
    if fault != "unreachable":
        assert "finish erasures" in run_upkeep()
    assert (len(get_payload_ids(disk_store)), Receipt.objects.count()) == (1, 0)

    use_storage(disk_store.storage)
    assert run_upkeep() == {}
    assert (get_payload_ids(disk_store), Receipt.objects.count()) == ([], 1)


def test_hosts_with_separate_disks_complete_an_erasure_together(create_object_store, use_storage):
    hosts = []
    for thread in ("one", "two"):
        hosts.append(create_object_store("disk"))
        record_conversation("ann", thread)
    with pytest.raises(muniment.Pending, match="not the one"):
        erase("ann")

    for host in hosts:
        assert not Receipt.objects.exists()
        use_storage(host.storage)
        run_upkeep()
    assert [get_payload_ids(host) for host in hosts] == [[], []]
    run_upkeep()
    assert Receipt.objects.get().counts["payloads"] == 2


def test_it_resumes_after_a_crash_before_any_statement_or_file_operation(
    disk_store, monkeypatch, capture_signal
):
    def wrap_with_crash(original):
        def call_or_crash(*arguments, **options):
            if next(steps) == crash_at:
                raise Crash
            return original(*arguments, **options)

        return call_or_crash

    subjects, threads = (
        capture_signal(muniment.subject_erased),
        capture_signal(muniment.thread_erased),
    )
    for crash_at in count():
        subject, steps = f"zq-{crash_at}", count()
        record_conversation(subject, turns=2)
        with suppress(Crash), monkeypatch.context() as patch:
            for owner, name in [(psycopg.Cursor, "execute"), (os, "unlink"), (os, "rename")]:
                patch.setattr(owner, name, wrap_with_crash(getattr(owner, name)))
            erase(subject)
            break
        list(job.resume_open_erasures())
        request = requests.about(subject).first()
        receipt = request.receipt if request else erase(subject)
        assert [receipt.counts[kind] for kind in ("subjects", "threads", "calls")] == [1, 1, 2]
        assert get_payload_ids(disk_store) == []
        assert (subjects[-1]["subject"], threads[-1]["thread"]) == (subject, f"{subject}-chat")

    assert crash_at > 30
    assert find_occurrences("zq-", disk_store) == []


@pytest.mark.usefixtures("single_thread_batches")
def test_concurrent_erasures_share_one_receipt(capture_signal):
    for number in range(6):
        record_conversation("ann", f"thread-{number}")
    signals = capture_signal(muniment.subject_erased)

    with ThreadPoolExecutor(4) as pool:
        receipts = set(pool.map(erase, ["ann"] * 4))

    assert [receipt.counts["threads"] for receipt in receipts] == [6]
    assert {signal_kwargs["subject"] for signal_kwargs in signals} == {"ann"}


def test_calls_that_race_an_erasure_leave_nothing_of_the_erased_threads(disk_store):
    def record_until_erased(thread):
        with pytest.raises(muniment.Erased):
            record_conversation("ann", thread, turns=10_000)

    threads = [f"zq-{number}" for number in range(3)]
    for thread in threads:
        record_conversation("ann", thread)
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(record_until_erased, threads)
        erase("ann")
        list(results)

    assert run_upkeep() == {}
    assert find_occurrences("zq-", disk_store) == []
    assert not Subject.objects.exists()


@pytest.mark.usefixtures("single_thread_batches")
def test_a_time_limited_run_reports_progress():
    for thread in "abc":
        record_conversation("ann", thread)
    request = requests.receive("ann", reason="Asked", by="dpo")
    requests.approve(request, by="dpo")

    with pytest.raises(muniment.Pending, match="under way"):
        erasure.carry_out(request, seconds=0)
    assert erasure.get_progress(request) == (1, 3)
    erasure.carry_out(request)
    assert erasure.get_progress(request) == (3, 3)


@pytest.mark.usefixtures("single_thread_batches")
def test_a_refusal_during_an_erasure_retains_the_remaining_threads_and_payloads(disk_store):
    def refuse_request(**signal_kwargs):
        requests.refuse(RightsRequest.objects.get(), refusal="withdrawn", reason="Oops", by="dpo")

    calls = {thread: record_conversation("ann", thread)[0] for thread in "ab"}
    muniment.thread_erased.connect(refuse_request)
    with pytest.raises(muniment.InvalidRequest, match="refused"):
        erase("ann")
    muniment.thread_erased.disconnect(refuse_request)

    [kept] = get_thread_keys()
    assert get_payload_ids(disk_store) == get_call_ids(calls[kept])
    assert muniment.evidence(calls[kept].id).basis == "archived"
