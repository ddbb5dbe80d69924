"""Restoring a backup, repairing the log, and signing off what is lost."""

import pytest
from django.core.management import CommandError

import muniment
from archive import maintenance, stores
from archive.models import Checkpoint, Disposal, Leaf, Salt
from archive.seals import recovery
from archive.seals.log import SealIntegrityError
from archive.seals.sealing import seal_records
from archive.seals.verification import leaves, tree, verify_records
from lineage.models import Thread
from tests.chat import build_request, build_user_message, record_exchange
from tests.erasure import s3_servers
from tests.erasure.object_stores import Bucket
from tests.seals.tampering import (
    execute_without_triggers,
    find_damage,
    record_dispute,
    restore_database_on_exit,
    to_damage_set,
)
from tests.sql import run_sql


def test_the_same_tree_is_extended_after_a_restore(key, run_command):
    backed_up_call = record_dispute()[0]
    record_dispute("ticket-2", "customer-2")
    seal_records()
    muniment.evidence(backed_up_call.id)  # In the backup, but sealed only after it.
    with restore_database_on_exit():
        record_dispute("lost")
        muniment.evidence(backed_up_call.id)
        muniment.erase("customer-2", reason="Asked", by="ada")
        seal_records()
        latest_checkpoint = Checkpoint.objects.latest("size")

    assert to_damage_set(tree.LOG_ROLLED_BACK) <= find_damage()
    with pytest.raises(CommandError, match="--recover"):
        run_command("seal")
    assert f"restored: {latest_checkpoint.size - 8}." in run_command("seal", "--recover")
    assert Checkpoint.objects.latest("size").note == latest_checkpoint.note

    assert not any(run.error for run in maintenance.run_once())
    assert Thread.objects.get().key == "ticket-1"
    assert find_damage() == to_damage_set(leaves.RECORD_MISSING, leaves.SALT_MISSING)
    run_command("seal", "--sign-off", "all", "--reason", "restore", "--by", "ada")
    for _ in range(3):
        muniment.evidence(backed_up_call.id)
    seal_records()
    assert verify_records().findings == []


def test_a_thread_deleted_by_sql_is_a_finding_until_it_is_signed_off(key, run_command, capsys):
    first_id = record_dispute()[0].recorded.thread.id
    second_id = record_dispute("ticket-2")[0].recorded.thread.id
    seal_records()
    run_sql("DELETE FROM lineage_thread")
    maintenance.run_once()
    with pytest.raises(CommandError):
        run_command("verify")
    assert f"muniment seal --sign-off {first_id}" in capsys.readouterr().out

    with pytest.raises(CommandError, match="--reason"):
        run_command("seal", "--sign-off", first_id)
    assert "4" in run_command("seal", "--sign-off", first_id, "--reason", "intended", "--by", "Zoë")
    assert [str(finding.owner) for finding in verify_records().findings] == [second_id]
    assert Disposal.objects.values_list("by", "ground").get() == ("Zoë", "intended")
    with pytest.raises(CommandError, match="Nothing matched"):
        run_command("seal", "--sign-off", first_id, "--reason", "intended")


def test_an_erasure_without_the_key_works_and_waits_for_a_sign_off(key, key_file):
    record_dispute()
    seal_records()
    moved_key_file = key_file.rename(key_file.with_name("elsewhere"))
    muniment.erase("customer-1", reason="Asked", by="ada")
    moved_key_file.rename(key_file)
    assert find_damage() == to_damage_set(leaves.RECORD_MISSING)
    assert recovery.sign_off_findings(None, ground="intended", by="ada") == 4
    assert find_damage() == set()


def test_an_alteration_cannot_be_signed_off(key):
    record_dispute()
    seal_records()
    execute_without_triggers("UPDATE lineage_attempt SET model = 'another'")
    assert recovery.sign_off_findings(None, ground="incident", by="ada") == 0
    assert find_damage() == to_damage_set(leaves.RECORD_ALTERED)


def test_a_signed_off_record_that_still_exists_is_sealed_again(key):
    record_dispute()
    seal_records()
    call = record_exchange(build_request(build_user_message("Late")), thread="ticket-2")
    execute_without_triggers(
        "UPDATE lineage_attempt SET created_at = '2020-01-01' WHERE id = %s", call.id
    )
    seal_records()
    assert recovery.sign_off_findings(None, ground="incident", by="ada") == 1
    assert verify_records().findings == []
    execute_without_triggers(
        "UPDATE lineage_attempt SET created_at = '2019-01-01' WHERE id = %s", call.id
    )
    assert find_damage() == to_damage_set(leaves.RECORD_ALTERED)


def test_records_that_reappear_after_their_disposal_are_planted(key):
    record_dispute()
    seal_records()
    with restore_database_on_exit():
        Thread.objects.get().delete()
        disposal = Disposal.objects.get()
    disposal.save(force_insert=True)
    assert find_damage() == to_damage_set(leaves.PRESENT_AFTER_DISPOSAL)


def test_each_copy_of_the_log_is_repaired_from_the_other(key):
    for thread in ("ticket-1", "ticket-2"):
        record_dispute(thread)
        seal_records()
    execute_without_triggers("DELETE FROM archive_leaf WHERE index = 5")
    execute_without_triggers("DELETE FROM archive_checkpoint WHERE size = 8")
    stores.get_store().delete(["checkpoints/0/4.checkpoint", "checkpoints/0/4.leaves"])
    assert to_damage_set(tree.LEAF_MISSING, tree.CHECKPOINT_MISSING) <= find_damage()
    assert recovery.recover_log() == 1
    assert verify_records().findings == []
    assert Leaf.objects.count() == Salt.objects.count() == 8
    assert stores.get_store().read("checkpoints/0/4.leaves").count(b"\n") == 4


def test_a_forged_published_copy_is_never_recovered(key):
    with restore_database_on_exit():
        record_dispute()
        seal_records()
    name = "checkpoints/0/4.leaves"
    stores.get_store().write(name, stores.get_store().read(name).replace(b"timely", b"late"))
    with pytest.raises(SealIntegrityError, match="Neither copy"):
        recovery.recover_log()
    assert not Leaf.objects.exists()


def test_locked_checkpoints_survive_a_rollback_and_block_no_erasure(key, settings, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with s3_servers.run_moto() as client:
        bucket = Bucket(client, lockable=True)
        settings.STORAGES = {**settings.STORAGES, "muniment": bucket.storage}
        record_dispute()
        seal_records()
        bucket.lock("checkpoints/")
        assert muniment.erase("customer-1", reason="Asked", by="ada").counts["payloads"] == 2
        with restore_database_on_exit():
            seal_records()
            assert verify_records().findings == []
            size = Leaf.objects.count()
        # Object lock keeps every version, but lets a delete marker hide it.
        client.delete_object(
            Bucket=bucket.name, Key=f"{bucket.root}checkpoints/0/{size}.checkpoint"
        )
        assert to_damage_set(tree.LOG_ROLLED_BACK) <= find_damage()
        with pytest.raises(SealIntegrityError, match="rolled back"):
            seal_records()
