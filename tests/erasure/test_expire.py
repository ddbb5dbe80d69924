import tracemalloc
from functools import partial

import pytest

import muniment
from archive import erasure, retention, stores
from archive.models import Schedule, Stub
from archive.payloads import lifecycle_rule
from lineage.db.pagination import iter_pages
from lineage.models import Attempt, Organization, Subject, Thread
from tests.chat import build_request, build_user_message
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
from tests.sql import assert_refused, open_second_connection, run_sql

pytestmark = pytest.mark.usefixtures("commits")


def sign_schedule(**periods):
    return retention.sign_schedule(by="dpo", **{"payload_days": 90, **periods})


def test_by_default_only_payloads_expire_and_the_text_stays(object_store, advance_clock):
    calls = record_conversation("ann", turns=2)
    advance_clock(days=89)
    assert (run_upkeep(), get_payload_ids(object_store)) == ({}, get_call_ids(*calls))

    advance_clock(days=9000)
    assert (run_upkeep(), get_payload_ids(object_store)) == ({}, [])
    found = muniment.evidence(calls[0].id)
    assert (found.basis, found.problems) == ("rebuilt", ())
    assert found.request == build_request(build_user_message("Question 0 in ann-chat"))
    assert erase("ann").counts["payloads"] == 0


def test_a_thread_in_use_loses_only_its_old_payloads(object_store, advance_clock, monkeypatch):
    record_conversation("ann")
    [recent] = record_conversation("ann")
    with monkeypatch.context() as patch:
        patch.setattr(retention, "_get_cutoff", lambda *_: Attempt.objects.get(number=2).created_at)
        assert sum(retention.expire_payloads()) == 1
    assert (run_upkeep(), get_payload_ids(object_store)) == ({}, get_call_ids(recent))

    advance_clock(days=91)
    assert (run_upkeep(), get_payload_ids(object_store)) == ({}, [])


def test_text_expires_then_stubs_then_the_subject(disk_store, advance_clock):
    [call] = record_conversation(
        "zq-ann", "chat", labels={"title": "Question"}, prompt_version="v7"
    )
    muniment.amend(call.id, source="billing", input_tokens=11, note="Question")
    muniment.amend(call.id, source="audit", input_tokens=12)
    muniment.amend(call.id, source="cache", cache_read_tokens=5)
    before = muniment.evidence(call.id)
    sign_schedule(payload_days=None, text_days=365, stub_days=2000)
    advance_clock(days=364)
    assert (run_upkeep(), get_payload_ids(disk_store)) == ({}, get_call_ids(call))

    advance_clock(days=366)
    assert run_upkeep() == {}
    assert find_occurrences("Question", disk_store) == find_occurrences("Answer", disk_store) == []
    stub, after = Stub.objects.get(), muniment.evidence(call.id)
    assert (stub.model, stub.prompt_version, stub.input_tokens) == ("gpt-4o", "v7", 12)
    assert (after.usage, after.fingerprint, after.status) == (
        before.usage,
        before.fingerprint,
        "ok",
    )
    assert after.matches(before.request)
    assert not after.matches(build_request(build_user_message("Something else")))
    with pytest.raises(muniment.Unavailable, match="expired"):
        _ = after.request

    advance_clock(days=2001)
    assert run_upkeep() == {}
    assert (
        find_occurrences("zq-ann", disk_store) == find_occurrences(before.digest, disk_store) == []
    )
    record_conversation("zq-ann", "chat")


def test_the_newest_schedule_of_each_organization_applies(advance_clock):
    for org in ("north", "south"):
        record_conversation("ann", org, org=org)
        sign_schedule(text_days=10, org=org)
    sign_schedule(text_days=100, org="south")
    advance_clock(days=11)

    assert (run_upkeep(), get_thread_keys()) == ({}, ["south"])


@pytest.mark.parametrize("protect", [muniment.hold, muniment.restrict])
@pytest.mark.parametrize("target", [{"subject": "ann"}, {"thread": "ann-chat"}], ids=str)
def test_nothing_expires_while_it_is_protected(disk_store, advance_clock, protect, target):
    calls = record_conversation("ann") + record_side_thread("ann-chat", "replay")
    protection = protect(**target, reason="A dispute", by="counsel")
    sign_schedule(text_days=100, stub_days=100)
    advance_clock(days=101)
    assert (run_upkeep(), get_payload_ids(disk_store)) == ({}, get_call_ids(*calls))

    muniment.release(protection, by="counsel")
    assert (run_upkeep(), get_payload_ids(disk_store), Subject.objects.count()) == ({}, [], 0)


def test_a_hold_preserves_expired_payloads_that_are_not_yet_deleted(disk_store, advance_clock):
    calls = record_conversation("ann")
    advance_clock(days=91)
    assert sum(retention.expire_payloads()) == 1
    place_hold("ann")

    assert (run_upkeep(), get_payload_ids(disk_store)) == ({}, get_call_ids(*calls))


def test_a_hold_keeps_stubs(advance_clock):
    record_conversation("ann")
    sign_schedule(text_days=10, stub_days=20)
    advance_clock(days=11)
    run_upkeep()
    with pytest.raises(muniment.InvalidRequest, match="Only stubs"):
        place_hold(thread="ann-chat")
    place_hold("ann")
    advance_clock(days=21)

    assert (run_upkeep(), Stub.objects.count()) == ({}, 1)
    assert_refused("on hold", "DELETE FROM archive_stub")
    assert_refused("never change", "UPDATE archive_stub SET model = ''")
    with pytest.raises(muniment.OnHold):
        erase(thread="ann-chat")


@pytest.mark.parametrize("resumed", [False, True])
def test_erasure_deletes_stubs(disk_store, advance_clock, resumed):
    record_conversation("zq-ann", "zq-old")
    record_side_thread("zq-old", "replay")
    record_conversation("zq-ann", "other")
    sign_schedule(text_days=10)
    advance_clock(days=11)
    run_upkeep()
    if resumed:
        record_conversation("zq-ann", "zq-old")

    assert erasure.preview(thread="zq-old").counts["stubs"] == 2
    receipt = erase(thread="zq-old")
    assert (receipt.counts["stubs"], receipt.providers) == (2, {"openai": 2 + resumed})
    assert find_occurrences("zq-old", disk_store) == []
    with pytest.raises(muniment.Erased):
        record_conversation("zq-ann", "zq-old")
    assert erase("zq-ann").counts["stubs"] == 1
    assert find_occurrences("zq-ann", disk_store) == []


def test_a_store_whose_payloads_have_all_expired_blocks_no_erasure(
    create_object_store, advance_clock
):
    create_object_store("disk")
    record_conversation("ann")
    advance_clock(days=91)
    run_upkeep()
    create_object_store("disk")

    assert erase("ann").store == stores.get_store().location


def test_the_lifecycle_rule_covers_one_organizations_payloads_and_nothing_else(lockable_bucket):
    bucket, calls = lockable_bucket, record_conversation("ann", org="north")
    for subject, org in [("bob", "south"), ("erased", "north")]:
        record_conversation(subject, org=org)
    erase("erased", org="north")
    rule = lifecycle_rule(Organization.objects.get(slug="north").id, 90)

    bucket.client.put_bucket_lifecycle_configuration(
        Bucket=bucket.name, LifecycleConfiguration={"Rules": [rule]}
    )
    keys = [version["Key"] for version in bucket.list_versions()]
    assert [key[-36:] for key in keys if key.startswith(rule["Filter"]["Prefix"])] == get_call_ids(
        *calls
    )


def insert_idle_threads(threads):
    run_sql(
        """
        INSERT INTO lineage_thread (id, organization_id, key, created_at, active_at, version)
        SELECT gen_random_uuid(), id, gen_random_uuid(), now(), now() - interval '1 year', id
        FROM lineage_organization, generate_series(1, %s)
        """,
        threads,
    )


def test_an_interrupted_expiry_resumes_in_constant_memory_and_skips_locked_threads(monkeypatch):
    def measure_peak_memory():
        tracemalloc.start()
        sum(retention.expire_text())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    monkeypatch.setattr(retention, "iter_pages", partial(iter_pages, size=100))
    sign_schedule(text_days=30)
    insert_idle_threads(250)
    baseline_peak = measure_peak_memory()
    insert_idle_threads(1200)
    held = [place_hold(thread=thread).thread.key for thread in Thread.objects.order_by("?")[:10]]
    steps = retention.expire_text()
    assert 0 < next(steps) <= 100
    record_conversation("ann")
    del steps

    with open_second_connection() as writer:
        lock = "SELECT key FROM lineage_thread WHERE NOT held AND subject_id IS NULL LIMIT 1"
        [locked_key] = writer.execute(f"{lock} FOR NO KEY UPDATE").fetchone()
        assert measure_peak_memory() < 2 * baseline_peak
    assert get_thread_keys() == sorted([*held, locked_key, "ann-chat"])


def test_an_invalid_schedule_is_refused():
    for periods in [
        {"payload_days": 0},
        {"payload_days": "90"},
        {"text_days": -1},
        {"text_days": 10**12},
        {"stub_days": 10},
        {"text_days": 20, "stub_days": 10},
    ]:
        with pytest.raises(muniment.InvalidRequest):
            sign_schedule(**periods)
    assert not Schedule.objects.exists()


def test_a_schedule_is_signed_and_immutable():
    sign_schedule(text_days=10)
    assert Schedule.get_current(Organization.objects.get()).signed_by == "dpo"

    insert = """
        INSERT INTO archive_schedule (organization_id, signed_at, signed_by, text_days, stub_days)
        SELECT id, now(), %s, %s, %s FROM lineage_organization
    """
    assert_refused("schedule_is_signed", insert, "", 10, 20)
    assert_refused("sound_periods", insert, "dpo", 0, None)
    assert_refused("stubs_outlast_text", insert, "dpo", None, 20)
    assert_refused("never change", "UPDATE archive_schedule SET text_days = 1")
    assert_refused("never deleted", "DELETE FROM archive_schedule")


def test_the_preview_of_a_schedule_counts_what_upkeep_then_expires(advance_clock):
    for subject in ("ann", "bob", "held"):
        record_conversation(subject)
    record_side_thread("ann-chat", "replay")
    place_hold("held")
    advance_clock(days=11)
    schedule = retention.build_schedule(
        Organization.objects.get(), by="dpo", text_days=10, stub_days=20
    )

    assert retention.preview_schedule(schedule) == retention.SchedulePreview(2, 0, False)
    schedule.save()
    assert (run_upkeep(), get_thread_keys()) == ({}, ["held-chat"])
    advance_clock(days=21)
    assert retention.preview_schedule(schedule) == retention.SchedulePreview(0, 0, True)
