"""Sealing: what gets a leaf, concurrency, checkpoints, keys and versions."""

import json
import threading
from datetime import UTC, date, datetime, timedelta, timezone
from hashlib import sha256
from unittest.mock import Mock
from uuid import UUID

import pytest
from django.core.management import CommandError
from django.db import connection, transaction
from django.test import override_settings

import muniment
from archive import maintenance, requests, retention, stores
from archive.models import Checkpoint, Disposal, Leaf, Salt
from archive.seals import checkpoint_store, kinds, sealing, signing
from archive.seals.checkpoint_store import CheckpointStore
from archive.seals.disposals import record_disposals
from archive.seals.kinds import build_field_map
from archive.seals.log import SealIntegrityError
from archive.seals.sealing import seal_records
from archive.seals.signing import TreeHead
from archive.seals.verification import verify_records
from lineage.db import pool
from lineage.models import Thread
from tests.chat import build_completion, build_request, build_user_message, record_exchange
from tests.seals.tampering import find_damage, record_dispute
from tests.sql import assert_refused, open_second_connection, run_sql

INSERT_ACCESS = """
    INSERT INTO archive_access (organization_id, by, action, purpose)
    SELECT id, 'ada', 'read', 'audit' FROM lineage_organization
"""


def get_sealed_kinds():
    return sorted(Leaf.objects.values_list("kind", flat=True))


def test_every_kind_of_record_is_sealed_once(key, run_command):
    call = record_exchange(build_request(build_user_message("Hello")))
    record_exchange(
        build_request(build_user_message("Bye")), thread="ticket-2", subject="customer-2"
    )
    muniment.amend(call.id, source="billing", cost=1)
    muniment.release(muniment.hold("customer-1", reason="A claim", by="ada"), by="bo")
    muniment.release(muniment.restrict("customer-1", reason="Contested", by="ada"), by="bo")
    retention.sign_schedule(by="ada", payload_days=30)
    requests.require_second_person(False, by="ada")
    muniment.erase("customer-2", reason="Asked", by="ada")

    result = json.loads(run_command("seal", "--json"))
    assert get_sealed_kinds() == sorted(kinds.KINDS.keys() - {"stub"})
    assert TreeHead.from_note(result["checkpoint"], [key]).size == result["sealed"] == 11
    assert seal_records() == 0
    assert Checkpoint.objects.count() == 1
    assert verify_records().findings == []


def test_an_outcome_is_sealed_once_there_is_one(key):
    with muniment.record(
        build_request(build_user_message("Hello")), thread="t", subject="s"
    ) as call:
        seal_records()
        assert get_sealed_kinds() == ["input"]
        call.settle(build_completion("Hi"))
    assert [finding.kind for finding in verify_records().findings] == ["not yet sealed"]
    seal_records()
    assert get_sealed_kinds() == ["input", "outcome"]
    assert verify_records().findings == []


def test_a_row_that_commits_after_a_later_one_is_still_sealed(key):
    record_exchange(build_request(build_user_message("Hello")))
    with open_second_connection() as slow_connection:
        slow_connection.execute(INSERT_ACCESS)
        run_sql(INSERT_ACCESS)
        assert seal_records() == 3
        slow_connection.commit()
    assert seal_records() == 1
    assert verify_records().findings == []


def test_concurrent_sealers_build_one_tree_across_batches_and_directories(key, monkeypatch):
    monkeypatch.setattr("archive.seals.sealing.BATCH_SIZE", 3)
    monkeypatch.setattr("archive.seals.kinds.SCAN_WINDOW_SIZE", 4)
    for module in ("checkpoint_store", "verification.tree"):
        monkeypatch.setattr(f"archive.seals.{module}.LEAVES_PER_DIRECTORY", 4)
    for number in range(5):
        record_dispute(f"ticket-{number}")
        run_sql(INSERT_ACCESS)
    counts = []
    sealers = [threading.Thread(target=lambda: counts.append(seal_records())) for _ in range(3)]
    for sealer in sealers:
        sealer.start()
    for sealer in sealers:
        sealer.join()
    assert (len(counts), sum(counts)) == (3, 25)
    store = CheckpointStore.from_settings()
    assert {store.get_latest_size(hint) for hint in (None, 0, 9, 25, 999)} == {25}
    assert verify_records().findings == []


def test_a_thread_that_is_being_deleted_is_skipped(key):
    record_dispute()
    record_dispute("ticket-2")
    with transaction.atomic():
        threads = Thread.objects.filter(key="ticket-1")
        record_disposals(threads, "deletion")
        assert seal_records() == 4
        threads.delete()
    assert verify_records().findings == []


def test_a_deletion_waits_for_the_sealer_and_names_its_leaves_but_a_call_does_not_wait(key):
    record_dispute()
    eraser = threading.Thread(
        target=muniment.erase, args=["customer-1"], kwargs={"reason": "Asked", "by": "ada"}
    )
    caller = threading.Thread(
        target=record_exchange, args=[build_request(build_user_message("Hello?"))]
    )
    with sealing.extend_log() as appender:
        ids, _ = kinds.INPUT.find_unsealed_ids(None)
        assert appender.append(kinds.INPUT.load_records(ids)) == 2
        caller.start()
        caller.join()
        assert Thread.objects.get().attempts.count() == 3
        eraser.start()
        while not run_sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
            assert eraser.is_alive()
    eraser.join()
    assert '"leaves":[0,1]' in Disposal.objects.get().note
    assert find_damage() == set()


def test_a_checkpoint_that_was_not_published_is_published_first(key, monkeypatch):
    record_dispute()
    with monkeypatch.context() as patch:
        patch.setattr(CheckpointStore, "publish", Mock(side_effect=stores.StoreError()))
        with pytest.raises(stores.StoreError):
            seal_records()
    assert CheckpointStore.from_settings().get_latest_size() == 0
    assert find_damage() == set()
    assert seal_records() == 0
    assert len(CheckpointStore.from_settings().read_lines(4)) == 4


def test_checkpoints_may_have_a_store_of_their_own(key, settings, tmp_path, archive_dir):
    storage = {"BACKEND": "archive.stores.DiskStorage", "OPTIONS": {"location": tmp_path / "own"}}
    settings.STORAGES = {**settings.STORAGES, checkpoint_store.STORAGE_ALIAS: storage}
    record_dispute()
    seal_records()
    assert (
        TreeHead.from_note((tmp_path / "own/checkpoints/0/4.checkpoint").read_text(), [key]).size
        == 4
    )
    assert not (archive_dir / "checkpoints").exists()


def test_a_new_key_extends_the_same_tree(key, key_file, run_command):
    record_dispute()
    record_dispute("ticket-2", "customer-2")
    seal_records()
    muniment.erase("customer-2", reason="Asked", by="ada")
    old_private_key = signing.load_keyring().signing_key.serialized

    output = run_command("seal", "--new-key")
    new_key = signing.load_keyring().signing_key.public_key
    assert output == run_command("seal", "--public-key") == f"{new_key}\n" != f"{key}\n"
    assert old_private_key not in key_file.read_text()
    assert key_file.stat().st_mode & 0o777 == 0o600
    seal_records()
    assert TreeHead.from_note(Checkpoint.objects.latest("size").note, [new_key]).origin == key.name
    assert verify_records().findings == verify_records([key, new_key]).findings == []


def test_a_machine_with_another_key_reports_the_missing_key(key, key_file):
    record_dispute()
    seal_records()
    key_file.unlink()
    signing.rotate_signing_key()
    record_dispute("ticket-2")
    with pytest.raises(SealIntegrityError, match="key file lacks") as raised:
        seal_records()
    assert str(key) in str(raised.value)
    key_file.write_text(f"{key_file.read_text()}{key}\n")
    assert seal_records() == 4
    assert verify_records().findings == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no signing key"), ("", "one private key"), ("PRIVATE+KEY+a+b+c", "damaged")],
)
def test_without_a_usable_key_sealing_fails_and_erasure_works(
    commits, key_file, run_command, content, cause
):
    if content is not None:
        key_file.write_text(content)
    record_dispute()
    with pytest.raises(CommandError, match=cause):
        run_command("seal")
    assert cause in next(run for run in maintenance.run_once() if run.name == "seal").error
    assert muniment.erase("customer-1", reason="Asked", by="ada").counts["calls"] == 2


def test_the_first_version_of_each_list_of_fields_never_changes():
    lists = {name: sorted(kind.versions[0]) for name, kind in kinds.KINDS.items()}
    assert sha256(json.dumps(lists, sort_keys=True).encode()).hexdigest()[:16] == "d7e612fc50631da1"


def test_sealed_bytes_are_the_same_in_any_time_zone():
    values = {
        "id": 7,
        "organization_id": UUID(int=1),
        "at": datetime(2025, 1, 1, 1, tzinfo=UTC).astimezone(timezone(timedelta(hours=9))),
        "on": date(2025, 1, 1),
        "by": "Zoë",
    }
    assert kinds.ACCESS.build_record(values).sealed_bytes == (
        b'{"at":"2025-01-01T01:00:00+00:00","by":"Zo\\u00eb","id":7,"on":"2025-01-01",'
        b'"organization_id":"00000000-0000-0000-0000-000000000001"}'
    )


def test_seals_verify_when_a_project_changes_its_time_settings(key):
    record_dispute()
    seal_records()
    with override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo"):
        pool.close_pool()
        try:
            muniment.evidence(record_dispute("ticket-2")[0].id)
            assert seal_records() == 5
            assert verify_records().findings == []
        finally:
            connection.close()
            pool.close_pool()
    assert verify_records().findings == []


def test_old_seals_verify_after_a_new_version_and_a_new_column(key, monkeypatch):
    record_dispute()
    seal_records()
    versions = [
        *kinds.INPUT.versions,
        build_field_map("id organization_id thread_id digest idempotency_key"),
    ]
    monkeypatch.setitem(vars(kinds.INPUT), "versions", versions)
    record_dispute("ticket-2")
    seal_records()
    assert set(Leaf.objects.filter(kind="input").values_list("version", flat=True)) == {1, 2}
    run_sql("ALTER TABLE lineage_attempt ADD mood text DEFAULT 'calm'")
    try:
        assert verify_records().findings == []
    finally:
        run_sql("ALTER TABLE lineage_attempt DROP mood")


def test_the_log_is_append_only(key):
    record_dispute()
    record_dispute("ticket-2")
    seal_records()
    Thread.objects.get(key="ticket-2").delete()
    record_dispute("ticket-3")
    verify_records().save()
    columns = {"leaf": "kind", "checkpoint": "note", "disposal": "note", "finding": "problem"}
    for table, column in {**columns, "verification": "calls"}.items():
        assert_refused("never change", f"UPDATE archive_{table} SET {column} = {column}")
        assert_refused("never deleted", f"DELETE FROM archive_{table}")
        assert_refused("never truncated", f"TRUNCATE archive_{table}")
    assert_refused("never change", "UPDATE archive_salt SET value = ''")
    assert_refused("never truncated", "TRUNCATE archive_salt")
    assert len(set(Salt.objects.values_list("value", flat=True))) == 4
