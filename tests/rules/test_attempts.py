import pytest
from django.db import IntegrityError, transaction

import muniment
from lineage.models import Amendment, Attempt, Prompt, Summary
from lineage.models.attempts import SETTLEMENT_COLUMNS
from tests.rules.statements import copy_row
from tests.sql import assert_refused, run_sql


@pytest.fixture
def unsettled_attempt(thread):
    return Attempt.objects.get(id=copy_row(thread.attempts.last(), number=3, status="sent"))


def test_an_attempt_starts_as_sent(thread):
    with pytest.raises(IntegrityError, match="starts as sent"):
        copy_row(thread.attempts.last(), number=3)


def test_an_attempt_is_next_in_its_thread_and_refers_only_to_it(thread, other_thread):
    for invalid_columns in (
        {"number": 4},
        {"organization_id": other_thread.organization_id},
        {"snapshot_id": other_thread.snapshots.first().id},
        {"source_id": other_thread.messages.first().id},
        {"source_id": thread.messages.get(seq=2).id},
        {"source_id": thread.messages.get(seq=5).id},
    ):
        with pytest.raises(IntegrityError, match="next in its thread"):
            copy_row(thread.attempts.last(), **{"number": 3, "status": "sent", **invalid_columns})


def test_an_attempts_frame_is_stored_first(thread):
    with pytest.raises(IntegrityError, match="frame must be stored"):
        copy_row(thread.attempts.last(), number=3, status="sent", frame=bytes(16))


def test_an_attempt_pins_only_its_own_prompts_and_summaries(thread, other_thread):
    prompt = Prompt.objects.create(organization=other_thread.organization, name="a", version=1)
    summary = Summary.objects.create(thread=other_thread, text="Earlier", runs=[1, 2])
    for invalid_columns in ({"prompt_id": prompt.id}, {"summary_id": summary.id}):
        with pytest.raises(IntegrityError, match="belongs elsewhere"):
            copy_row(thread.attempts.last(), number=3, status="sent", **invalid_columns)


def test_the_fingerprint_tier_can_refer_to_no_text(thread):
    with pytest.raises(IntegrityError, match="keeps_what_its_tier_does"):
        copy_row(thread.attempts.last(), number=3, status="sent", tier="fingerprint")


@pytest.mark.parametrize("status", ["ok", "error", "timeout", "incomplete"])
def test_an_attempt_is_settled_once(unsettled_attempt, status):
    settle = "UPDATE lineage_attempt SET status = %s, input_tokens = 7 WHERE number = 3"
    run_sql(settle, status)
    for next_status in ("sent", "ok", status):
        assert_refused("settled, once", settle, next_status)


def test_an_attempt_changes_only_by_being_settled_to_a_known_status(unsettled_attempt):
    assert_refused("settled, once", "UPDATE lineage_attempt SET input_tokens = 7 WHERE number = 3")
    assert_refused("has_a_status", "UPDATE lineage_attempt SET status = 'done' WHERE number = 3")


def test_settling_changes_no_column_that_is_not_listed(unsettled_attempt):
    other_values = {
        "uuid": "gen_random_uuid()",
        "bytea": "'\\x00'",
        "jsonb": "'1'",
        "integer[]": "'{9}'",
        "timestamp with time zone": "now()",
    }
    columns = run_sql(
        "SELECT attname, atttypid::regtype::text FROM pg_attribute"
        " WHERE attrelid = 'lineage_attempt'::regclass AND attnum > 0 AND NOT attisdropped"
    )
    frozen = [(name, kind) for name, kind in columns if name not in SETTLEMENT_COLUMNS]
    assert len(frozen) > 25
    for name, kind in frozen:
        change = f"{name} = {other_values.get(kind, 987)}"
        assert_refused(
            "may change", f"UPDATE lineage_attempt SET status = 'ok', {change} WHERE number = 3"
        )


def test_a_column_added_later_is_frozen(unsettled_attempt):
    with pytest.raises(IntegrityError, match="may change"), transaction.atomic():  # noqa: PT012
        run_sql("ALTER TABLE lineage_attempt ADD COLUMN cost numeric")
        run_sql("UPDATE lineage_attempt SET status = 'ok', cost = 1 WHERE number = 3")


def test_an_unsettled_attempt_cannot_be_deleted(unsettled_attempt):
    assert_refused("whole thread", "DELETE FROM lineage_attempt WHERE status = 'sent'")


def test_amendments_are_append_only_and_stay_in_their_thread(unsettled_attempt, other_thread):
    muniment.amend(unsettled_attempt.id, source="billing", output_tokens=3)
    assert_refused("never change", "UPDATE lineage_amendment SET output_tokens = 4")
    assert_refused("whole thread", "DELETE FROM lineage_amendment")
    with pytest.raises(IntegrityError, match="of its thread"):
        copy_row(Amendment.objects.get(), thread_id=other_thread.id, digest=b"other")
