import gzip
import hashlib
import json
import math
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command
from django.db import transaction

import muniment
from archive.models import Access
from lineage.formats import Usage
from lineage.models import Amendment, Message, Snapshot
from lineage.models.snapshots import MAX_MEMBERS
from lineage.recording.state import clear_state_cache
from tests.chat import (
    build_completion,
    build_request,
    build_system_message,
    build_user_message,
    record_exchange,
)
from tests.sql import dump_all_rows, run_sql

SCHEMA = {"type": "object", "properties": {"z": {"minimum": 1.0}, "a": {"maximum": 10**30}}}
REQUEST = build_request(
    build_system_message("Private instructions"),
    build_user_message("My refund was 82.40 €"),
    tools=[{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}],
    temperature=0.2,
)

pytestmark = pytest.mark.usefixtures("commits")


def get_payload_path(archive_dir):
    (path,) = archive_dir.glob("payloads/*/*/*/*")
    return path


def run_sql_without_triggers(statement):
    with transaction.atomic():
        run_sql("SET LOCAL session_replication_role = replica")
        run_sql(statement)


def test_evidence_has_the_exact_request_and_response(text_tier):
    evidence = muniment.evidence(str(record_exchange(REQUEST, "It is on its way to you.").id))
    assert json.dumps(evidence.request) == json.dumps(REQUEST)
    assert evidence.basis == {"full": "archived", "lean": "rebuilt"}[text_tier]
    assert (evidence.status, evidence.problems) == ("ok", ())
    assert json.dumps(evidence.response) == json.dumps(build_completion("It is on its way to you."))
    assert dump_all_rows().count("It is on its way to you.") == 1


def test_the_standard_library_can_recompute_the_digests_and_read_the_payload(archive_dir):
    evidence = muniment.evidence(record_exchange(REQUEST).id)
    body = json.dumps(REQUEST, separators=(",", ":")).encode()
    messages = json.dumps(REQUEST["messages"], sort_keys=True, separators=(",", ":")).encode()
    assert evidence.digest == hashlib.sha256(body).hexdigest()
    assert evidence.fingerprint == hashlib.sha256(messages).hexdigest()
    assert gzip.decompress(get_payload_path(archive_dir).read_bytes()) == body
    thread = evidence.attempt.thread
    ids = (thread.organization_id, thread.subject_id, thread.id, evidence.id)
    assert get_payload_path(archive_dir).parts[-4:] == tuple(map(str, ids))


@pytest.mark.parametrize("tier", ["full", "lean", "fingerprint"])
def test_a_reconstruction_can_be_checked(set_tier, tier):
    set_tier(tier)
    evidence = muniment.evidence(record_exchange(REQUEST).id)
    assert evidence.matches(json.loads(json.dumps(REQUEST)))
    assert not evidence.matches({**REQUEST, "temperature": 0.3})
    assert not evidence.matches({**REQUEST, "messages": REQUEST["messages"][1:]})
    assert not evidence.matches(json.loads(json.dumps(REQUEST, sort_keys=True)))


def test_the_fingerprint_tier_keeps_no_text(set_tier, archive_dir):
    set_tier("fingerprint")
    call = record_exchange(
        {**REQUEST, "user": "Private name"}, "Private reply", pinned_facts=["Private"]
    )
    with pytest.raises(ValueError, match="Private"), muniment.record(REQUEST, thread=1, subject=1):
        raise ValueError("Private echo")

    assert "Private" not in dump_all_rows()
    assert not list(archive_dir.glob("payloads/*"))
    evidence = muniment.evidence(call.id)
    assert (evidence.basis, evidence.response, evidence.usage.input_tokens) == (None, None, 10)
    with pytest.raises(muniment.Unavailable, match="fingerprint tier"):
        _ = evidence.request


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(b"not gzip at all"), "corrupt"),
        (lambda path: path.write_bytes(path.read_bytes()[:40]), "corrupt"),
        (lambda path: path.write_bytes(gzip.compress(b'{"messages":[]}')), "corrupt"),
    ],
)
def test_a_damaged_object_is_reported_and_the_request_is_rebuilt(archive_dir, damage, problem):
    call = record_exchange(REQUEST)
    damage(get_payload_path(archive_dir))
    evidence = muniment.evidence(call.id)
    assert (evidence.basis, evidence.request) == ("rebuilt", REQUEST)
    assert problem in evidence.problems[0]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE lineage_message SET text = replace(text, '82', '28')",
        "DELETE FROM lineage_message",
        "DELETE FROM lineage_framevalue",
        "DELETE FROM lineage_snapshot",
        "UPDATE lineage_snapshot SET continues_id = id",
        "UPDATE lineage_attempt SET layout = '[]'",
    ],
)
def test_tampered_rows_give_no_request(set_tier, statement):
    set_tier("lean")
    call = record_exchange(REQUEST)
    run_sql_without_triggers(statement)
    evidence = muniment.evidence(call.id)
    assert evidence.basis is None
    with pytest.raises(muniment.Unavailable, match="do not rebuild"):
        _ = evidence.request


@pytest.mark.parametrize("change", ["continues_id = id", "runs = '{1,2000000000}'"])
def test_an_archived_input_is_searched_despite_a_corrupt_snapshot(change):
    call = record_exchange(REQUEST)
    run_sql_without_triggers(f"UPDATE lineage_snapshot SET {change}")
    evidence = muniment.evidence(call.id)
    assert (evidence.basis, evidence.shown("82.40").verdict) == ("archived", "found")
    assert {passage.seq for passage in evidence.passages} == {None}


@pytest.mark.parametrize("cycle_start", range(6))
def test_a_call_after_a_cyclic_chain_starts_a_new_chain(set_tier, cycle_start):
    set_tier("lean")
    messages = [build_user_message(f"Message {index}") for index in range(6 * MAX_MEMBERS)]
    first = record_exchange(build_request(*messages))
    links = Snapshot.objects.order_by("id")
    assert muniment.evidence(first.id).basis == "rebuilt"
    run_sql_without_triggers(
        f"UPDATE lineage_snapshot SET continues_id = '{links[cycle_start].id}'"
        " WHERE continues_id IS NULL"
    )
    clear_state_cache()

    request = build_request(*messages, build_user_message("One more"))
    second = record_exchange(request)

    assert muniment.evidence(first.id).basis is None
    assert muniment.evidence(second.id).request == request


@pytest.mark.parametrize("call_id", [uuid4(), "ticket-1"], ids=["unknown", "malformed"])
def test_an_unknown_call_is_unavailable(call_id):
    with pytest.raises(muniment.Unavailable, match="No call has this id"):
        muniment.evidence(call_id)
    with pytest.raises(muniment.Unavailable, match="No call has this id"):
        muniment.amend(call_id, source="billing", cost=1)


def test_text_that_postgresql_refuses_reads_back_unchanged(text_tier):
    request = build_request(
        build_user_message("a\0b"),
        build_user_message("a\\u0000b"),
        metadata={"k\0": "v"},
        **{"x\0": 1},
    )
    response = build_completion("Cut off \ud83d", score=math.nan, model="m\0", id="\ud83d")
    with muniment.record(request, thread="t", subject="s") as call:
        call.settle(response)
    evidence = muniment.evidence(call.id)
    assert evidence.request == request
    assert json.dumps(evidence.response) == json.dumps(response)
    assert [m.text for m in Message.objects.all()] == ["a\0b", "a\\u0000b", "Cut off \ud83d"]
    assert Message.objects.get(text__contains="\0").seq == 1


def test_amendments_change_the_usage_and_a_repeat_changes_nothing():
    usage = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 800}}
    with muniment.record(REQUEST, thread="t", subject="s") as call:
        call.settle(build_completion("Soon", usage=usage))
    assert muniment.evidence(call.id).usage == Usage(1000, None, 800, None)

    muniment.amend(call.id, source="billing", cache_read_tokens=900, cost="0.02")
    muniment.amend(call.id, source="invoice", cache_read_tokens=950, output_tokens=0)
    muniment.amend(call.id, source="billing", cost="0.02", cache_read_tokens=900)
    evidence = muniment.evidence(call.id)
    assert evidence.usage == Usage(1000, 0, 950, None)
    assert (evidence.response["usage"], Amendment.objects.count()) == (usage, 2)


@pytest.mark.parametrize("facts", [{}, {"input_tokens": -1}, {"output_tokens": "7"}, {"x": {1j}}])
def test_an_invalid_amendment_is_refused(facts):
    call = record_exchange(REQUEST)
    with pytest.raises(muniment.InvalidRequest):
        muniment.amend(call.id, source="billing", **facts)


def test_reading_writes_to_the_access_log():
    call = record_exchange(REQUEST)
    muniment.evidence(call.id, by="nightly-report", purpose="audit")
    entry = Access.objects.get()
    assert (entry.by, entry.purpose, entry.call_id) == ("nightly-report", "audit", call.id)


def test_show_prints_the_input_with_control_characters_escaped(text_tier, capsys):
    request = build_request(build_user_message("82.40 € \x1b[2J \x9b \ud83d"))
    call = record_exchange(request, "Noted.")
    call_command("muniment", "show", str(call.id))
    printed = capsys.readouterr().out
    assert "82.40 €" in printed
    assert "matches its digest" in printed
    assert not {"\x1b", "\x9b"} & set(printed)

    call_command("muniment", "show", str(call.id), "--json")
    shown = json.loads(capsys.readouterr().out)
    assert (shown["request"], shown["response"]) == (request, build_completion("Noted."))


def test_show_fails_without_a_proven_input(set_tier):
    set_tier("lean")
    call = record_exchange(REQUEST)
    with pytest.raises(CommandError, match="No call has this id"):
        call_command("muniment", "show", str(call.id), "--org", "other")
    run_sql_without_triggers("DELETE FROM lineage_message")
    with pytest.raises(CommandError, match="no proven input"):
        call_command("muniment", "show", str(call.id))
