"""Each kind of tampering by a superuser produces its own finding, and normal use produces none."""

import json
from datetime import timedelta
from hashlib import sha256
from unittest.mock import Mock

import pgtrigger
import pytest
from django.core.management import CommandError
from django.db import connection, transaction
from django.utils import timezone

import muniment
from archive import maintenance, payloads, retention, stores
from archive.models import Disposal, Leaf, Salt, Stub, Verification
from archive.seals import disposals, kinds, log, signing
from archive.seals.log import compute_commitment
from archive.seals.merkle import Tree
from archive.seals.sealing import seal_records
from archive.seals.signing import SigningKey
from archive.seals.verification import calls, findings, leaves, tree, triggers, verify_records
from lineage import serialization
from lineage.db import pool
from lineage.models import Attempt, Subject, Thread
from tests.chat import build_request, build_user_message, record_exchange
from tests.seals.tampering import (
    execute_without_triggers,
    find_damage,
    record_dispute,
    to_damage_set,
)
from tests.sql import dump_all_rows, run_sql


def get_payload_name(call):
    thread = call.recorded.thread
    return payloads.get_object_name(thread.organization_id, thread.subject_id, thread.id, call.id)


def edit_message(call):
    change = "UPDATE lineage_message SET text = 'Are you well?' WHERE thread_id = %s AND seq = 3"
    execute_without_triggers(change, call.recorded.thread.id)


def edit_message_and_digest(call):
    edit_message(call)
    body = serialization.serialize(call.request).replace("Are you sure?", "Are you well?").encode()
    execute_without_triggers(
        "UPDATE lineage_attempt SET digest = %s WHERE id = %s", sha256(body).digest(), call.id
    )
    payloads.write_payload(get_payload_name(call), body)


def edit_message_digest_and_tree(call):
    edit_message_and_digest(call)
    forged_tree = Tree()
    for index, entry, (salt,) in log.read_entries(Leaf.objects.in_range(0, 99), log.SALT_COLUMN):
        (record,) = kinds.KINDS[entry.kind].load_records([entry.record])
        entry = entry._replace(
            commitment=compute_commitment(bytes.fromhex(salt), record.sealed_bytes)
        )
        change = "UPDATE archive_leaf SET commitment = %s, nodes = %s WHERE index = %s"
        execute_without_triggers(
            change, bytes.fromhex(entry.commitment), forged_tree.append(entry.line), index
        )


def edit_displayed_text_only(call):
    form = serialization.serialize(build_user_message("Are you sure?"))
    execute_without_triggers(
        "UPDATE lineage_message SET form = %s, text = 'No' WHERE text = 'Are you sure?'", form
    )


def edit_reply(call):
    execute_without_triggers("UPDATE lineage_message SET text = 'Nay.' WHERE text = 'Yes.'")


def edit_system_prompt(call):
    execute_without_triggers(
        "UPDATE lineage_framevalue SET written = replace(written, 'brief', 'blunt')"
    )


def edit_assembly_config(call):
    execute_without_triggers(
        "UPDATE lineage_framevalue SET written = '{}' WHERE written LIKE '%window%'"
    )


def create_snapshot_cycle(call):
    execute_without_triggers(
        "UPDATE lineage_snapshot SET continues_id = id, runs = '{1,2000000000}'"
    )


def edit_subject_key(call):
    execute_without_triggers(
        "UPDATE lineage_subject SET key = 'customer-9' WHERE key = 'customer-1'"
    )


def delete_call(call):
    execute_without_triggers("DELETE FROM lineage_attempt WHERE id = %s", call.id)


def delete_call_and_leaves(call):
    delete_call(call)
    execute_without_triggers("DELETE FROM archive_leaf WHERE record = %s", call.id)


def delete_salts(call):
    run_sql(
        "DELETE FROM archive_salt USING archive_leaf WHERE index = leaf_id AND record = %s", call.id
    )


def delete_thread(call):
    run_sql("DELETE FROM lineage_thread WHERE id = %s", call.recorded.thread.id)


def create_forged_disposal(call):
    delete_call(call)
    leaf_rows = Leaf.objects.filter(record=call.id).values_list("index", "organization_id", "owner")
    disposals.create_disposals(
        leaf_rows, "erasure", SigningKey.generate(signing.load_keyring().signing_key.name)
    )


def edit_disposal_owner(call):
    Thread.objects.get(key="ticket-2").delete()
    delete_thread(call)
    execute_without_triggers("UPDATE archive_disposal SET owner = %s", call.recorded.thread.id)


def move_salts_to_deleted_thread(call):
    other = Thread.objects.get(key="ticket-2")
    delete_call(call)
    leaf_query = "SELECT index FROM archive_leaf WHERE record = %s"
    execute_without_triggers(
        f"UPDATE archive_salt SET thread_id = %s WHERE leaf_id IN ({leaf_query})", other.id, call.id
    )
    other.delete()


def swap_payload(call):
    other = Attempt.objects.get(thread=call.recorded.thread.id, number=1)
    payloads.write_payload(
        get_payload_name(call),
        payloads.read_payload(get_payload_name(call).replace(str(call.id), str(other.id))),
    )


def delete_payload(call):
    stores.get_store().delete([get_payload_name(call)])


def delete_payload_and_mark_expired(call):
    delete_payload(call)
    thread = call.recorded.thread.id
    run_sql("INSERT INTO archive_payloadexpiry (thread_id, through) VALUES (%s, 2)", thread)


def truncate_log(call):
    delete_thread(call)
    execute_without_triggers("DELETE FROM archive_leaf WHERE index >= 4")
    execute_without_triggers("DELETE FROM archive_checkpoint WHERE size > 4")


def delete_log(call):
    for table in ("salt", "leaf", "checkpoint"):
        execute_without_triggers(f"DELETE FROM archive_{table}")


def insert_leaf(call):
    log.insert_leaves([(8, log.read_entries(Leaf.objects.in_range(0, 1))[0][1], b"")])


def sign_with_another_key(call):
    insert_leaf(call)
    note = SigningKey.generate().sign(f"log\n9\n{'A' * 43}=\n")
    run_sql("INSERT INTO archive_checkpoint VALUES (9, now(), %s, '')", note)


def delete_published_checkpoint(call):
    stores.get_store().delete(["checkpoints/0/4.checkpoint"])


def insert_backdated_call(call):
    planted = record_exchange(build_request(build_user_message("I waive my refund.")))
    execute_without_triggers(
        "UPDATE lineage_attempt SET created_at = '2020-01-01' WHERE id = %s", planted.id
    )


def seal_backdated_call(call):
    insert_backdated_call(call)
    seal_records()


TAMPERINGS = {
    edit_message: [calls.ROWS_ALTERED],
    edit_message_and_digest: [leaves.RECORD_ALTERED],
    edit_message_digest_and_tree: [tree.LEAF_ALTERED],
    edit_displayed_text_only: [calls.TEXT_ALTERED],
    edit_reply: [leaves.RECORD_ALTERED],
    edit_system_prompt: [calls.ROWS_ALTERED],
    edit_assembly_config: [calls.PROVENANCE_ALTERED],
    create_snapshot_cycle: [calls.ROWS_ALTERED],
    edit_subject_key: [leaves.RECORD_ALTERED],
    delete_call: [leaves.RECORD_MISSING],
    delete_call_and_leaves: [tree.LEAF_MISSING],
    delete_salts: [leaves.SALT_MISSING],
    delete_thread: [leaves.RECORD_MISSING],
    create_forged_disposal: [leaves.DISPOSAL_FORGED, leaves.RECORD_MISSING],
    edit_disposal_owner: [leaves.RECORD_MISSING],
    move_salts_to_deleted_thread: [leaves.RECORD_MISSING],
    swap_payload: [calls.PAYLOAD_ALTERED],
    delete_payload: [calls.PAYLOAD_MISSING],
    delete_payload_and_mark_expired: [calls.PAYLOAD_MISSING],
    truncate_log: [tree.LOG_ROLLED_BACK],
    delete_log: [tree.LOG_ROLLED_BACK],
    insert_leaf: [tree.LEAF_UNSIGNED],
    sign_with_another_key: [tree.CHECKPOINT_FORGED, tree.LEAF_UNSIGNED],
    delete_published_checkpoint: [tree.COPY_MISSING],
    insert_backdated_call: [leaves.RECORD_BACKDATED],
    seal_backdated_call: [leaves.SEALED_LATE],
}
TAMPERINGS_THAT_BLOCK_SEALING = {
    *(edit_message_digest_and_tree, delete_call_and_leaves, truncate_log, delete_log),
    *(insert_leaf, sign_with_another_key),
}


@pytest.fixture
def call(key):
    """The last call of two sealed conversations, which have a checkpoint each."""
    record_dispute("ticket-2", "customer-2")
    seal_records()
    call = record_dispute(assembly_config={"window": 8})[1]
    seal_records()
    return call


@pytest.mark.parametrize("tampering", TAMPERINGS, ids=lambda tampering: tampering.__name__)
def test_a_tampering_gives_its_finding_and_sealing_does_not_hide_it(call, tampering):
    tampering(call)
    assert find_damage() == to_damage_set(*TAMPERINGS[tampering])
    if tampering in TAMPERINGS_THAT_BLOCK_SEALING:
        with pytest.raises(log.SealIntegrityError, match="Nothing was sealed"):
            seal_records()
    elif seal_records():
        assert find_damage()


def test_the_command_names_the_call_and_fails(call, run_command, capsys):
    assert run_command("verify") == "Checked 8 leaves, 4 calls and 4 objects.\nNo damage found.\n"
    delete_call_and_leaves(call)
    with pytest.raises(CommandError, match="damaged"):
        run_command("verify", "--json")
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert (finding["kind"], finding["first"]) == ("missing", f"the input of call {call.id}")
    assert Verification.objects.latest().findings.get().count == 2


def test_any_change_to_any_sealed_column_is_a_finding(key):
    call = record_exchange(build_request(build_user_message("Hello")))
    muniment.amend(call.id, source="billing", cost=1)
    muniment.release(muniment.hold("customer-1", reason="A claim", by="ada"), by="bo")
    retention.sign_schedule(by="ada", payload_days=30)
    record_exchange(
        build_request(build_user_message("Bye")), thread="ticket-2", subject="customer-2"
    )
    muniment.erase("customer-2", reason="Asked", by="ada")
    seal_records()
    changes = {
        "lineage_attempt": [
            "model = 'x'",
            "input_tokens = 1",
            "envelope = '1'",
            "status = 'error'",
        ],
        "lineage_amendment": ["written = '{}'"],
        "archive_hold": ["reason = 'x'", "released_by = 'x'"],
        "archive_schedule": ["signed_at = signed_at + interval '1 us'"],
        "archive_receipt": ["counts = '{}'"],
        "archive_access": ["by = 'x'"],
    }
    for table, change in [(name, sql) for name in changes for sql in changes[name]]:
        with transaction.atomic():
            execute_without_triggers(f"UPDATE {table} SET {change}")
            assert find_damage() == to_damage_set(leaves.RECORD_ALTERED), change
            transaction.set_rollback(True)


def test_a_trigger_that_is_disabled_dropped_or_replaced_is_a_finding_until_it_is_reinstalled(key):
    (name,) = run_sql("SELECT tgname FROM pg_trigger WHERE tgname LIKE '%referenced_never%'")[0]
    no_op_body = "RETURNS trigger AS 'BEGIN RETURN NEW; END' LANGUAGE plpgsql"
    for change, problem in {
        "ALTER TABLE lineage_message DISABLE TRIGGER USER": triggers.TRIGGER_DISABLED,
        f"ALTER TABLE lineage_message ENABLE REPLICA TRIGGER {name}": triggers.TRIGGER_DISABLED,
        f"DROP TRIGGER {name} ON lineage_message": triggers.TRIGGER_MISSING,
        f"CREATE OR REPLACE FUNCTION {name}() {no_op_body}": triggers.TRIGGER_REPLACED,
    }.items():
        run_sql(change)
        try:
            assert find_damage() == to_damage_set(problem), change
        finally:
            pgtrigger.install()
        assert find_damage() == set()


def test_an_auditor_needs_only_the_public_key_and_read_access(call, key, key_file, run_command):
    key_file.unlink()
    database = connection.settings_dict["NAME"]
    run_sql(f"ALTER DATABASE {database} SET default_transaction_read_only = on")
    pool.close_pool()
    try:
        output = run_command("verify", "--key", key)
    finally:
        run_sql(f"ALTER DATABASE {database} RESET default_transaction_read_only")
        pool.close_pool()
    assert "No damage found.\nThe console will not show this result" in output


def test_findings_past_the_limit_are_counted(call, monkeypatch):
    monkeypatch.setattr(findings, "MAX_LISTED_FINDINGS", 1)
    run_sql("DELETE FROM lineage_thread")
    report = verify_records()
    assert (report.findings[0].count, report.verification.unlisted) == (4, 4)


@pytest.mark.parametrize("tier", ["full", "lean", "fingerprint"])
def test_erasure_and_deletion_verify_clean_and_leave_no_guessable_value(
    key, set_tier, tier, archive_dir
):
    set_tier(tier)
    for number in range(4):
        record_dispute(f"ticket-{number}", f"customer-{number}")
    muniment.release(muniment.hold("customer-0", reason="A claim", by="ada"), by="ada")
    seal_records()
    record_dispute("never-sealed", "customer-0")
    sensitive_values = [*Salt.objects.values_list("value", flat=True)]
    sensitive_values += [
        value for pair in Attempt.objects.values_list("digest", "fingerprint") for value in pair
    ]

    muniment.erase("customer-0", reason="Asked", by="ada")
    muniment.erase(thread="ticket-1", reason="Asked", by="ada")
    Thread.objects.get(key="ticket-2").delete()
    Subject.objects.all().delete()
    maintenance.run_once()
    assert verify_records().findings == []
    assert set(Disposal.objects.values_list("ground", flat=True)) == {"erasure", "deletion"}
    published = "".join(path.read_text() for path in archive_dir.glob("checkpoints/*/*"))
    remaining_data = dump_all_rows() + published
    assert not [
        value
        for value in [*sensitive_values, "customer-", "ticket-", "82.40"]
        if value in remaining_data
    ]


def test_each_stage_of_expiry_verifies_clean(call, monkeypatch):
    retention.sign_schedule(by="ada", payload_days=10, text_days=20, stub_days=30)
    today = timezone.now()
    for days, objects, stubs in ((11, 0, 0), (21, 0, 4), (31, 0, 0)):
        monkeypatch.setattr(timezone, "now", lambda days=days: today + timedelta(days=days))
        assert not any(run.error for _ in range(2) for run in maintenance.run_once())
        report = verify_records()
        assert report.findings == []
        assert (report.verification.objects_read, Stub.objects.count()) == (objects, stubs)
    assert Leaf.objects.filter(kind="stub").count() == 4
    assert Salt.objects.get().leaf.kind == "schedule"


def test_a_call_made_while_the_store_was_down_is_no_finding(key, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(payloads, "write_payload", Mock(side_effect=stores.StoreError("Down")))
        record_dispute()
    seal_records()
    assert verify_records().findings == []


def test_text_with_special_characters_verifies_clean(key):
    text = "NUL \0, a lone \ud800, \uffff, «0:3» and §"
    call = record_exchange(
        build_request(
            build_user_message(text), build_user_message([{"type": "text", "text": text}])
        ),
        text,
        "",
    )
    muniment.amend(call.id, source="billing", note=text)
    seal_records()
    assert verify_records().findings == []


def test_real_conversations_verify_clean(key, json_lines):
    for number, conversation in enumerate(json_lines("agent.jsonl")[:3]):
        messages = conversation["messages"]
        for turn in (i for i, message in enumerate(messages) if message["role"] == "assistant"):
            record_exchange(build_request(*messages[:turn]), messages[turn], thread=f"t{number}")
    seal_records()
    report = verify_records()
    assert report.findings == []
    assert report.verification.calls == Attempt.objects.count() > 3
