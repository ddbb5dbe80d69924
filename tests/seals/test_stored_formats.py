"""The formats that existing seals and bundles depend on. No expected value here may ever change.

The bundles in released/ were made by release 0.1.0 from its demo. Never regenerate them.
"""

from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import pytest

from archive.models import Disposal, Finding
from archive.seals import disposals
from archive.seals.bundles.verifier import verify_bundle
from archive.seals.kinds import KINDS
from archive.seals.log import LeafEntry
from archive.seals.signing import PublicKey, SigningKey, TreeHead, verify_note

RELEASED_KEY = "muniment/adfd1583e4d83d77+04ee43e7+AZ6HKYREUOrr9ACGPknRWEiYeFJAFkh30zD1681VqqtH"
TIMESTAMP = datetime(2027, 1, 4, 23, 36, 50, tzinfo=UTC)

HOLD_FIELDS = "id organization_id owner placed_at placed_by reason subject_id thread_id"
RELEASE_FIELDS = "id organization_id release_reason released_at released_by subject_id thread_id"
VERSION_1_FIELDS = {
    "input": """
        api assembly_config assembly_revision context_window created_at digest estimated_tokens
        fingerprint id last_seq layout model number organization organization_id pinned_facts
        prompt_id prompt_version provider purpose retrieved snapshot_id source_id store subject
        summary_id thread thread_id tier
    """,
    "outcome": """
        cache_read_tokens cache_write_tokens envelope envelope_shape error id input_tokens
        latency_ms model_reported organization_id output_tokens response_id status thread_id
    """,
    "amendment": """
        attempt_id cache_read_tokens cache_write_tokens created_at id input_tokens organization_id
        output_tokens source thread_id written
    """,
    "hold": HOLD_FIELDS,
    "hold-release": RELEASE_FIELDS,
    "restriction": HOLD_FIELDS,
    "restriction-release": RELEASE_FIELDS,
    "schedule": "id organization_id payload_days signed_at signed_by stub_days text_days",
    "approval-rule": "id organization_id second_person set_at set_by",
    "receipt": """
        approved_by counts exports ground id issued_at organization organization_id out_of_reach
        providers received_on requested_by scope store subject_hash thread_hash
    """,
    "stub": """
        api assembly_revision cache_read_tokens cache_write_tokens context_window created_at digest
        estimated_tokens fingerprint id idle_since input_tokens latency_ms model model_reported
        number organization_id output_tokens prompt_version provider purpose response_id status
        subject_id thread_id thread_key
    """,
    "access": "action at by call_id id organization_id purpose subject_id thread_id",
}


@pytest.mark.parametrize(("name", "field_names"), VERSION_1_FIELDS.items())
def test_version_1_of_a_kind_keeps_its_field_names(name, field_names):
    assert sorted(KINDS[name].versions[0]) == field_names.split()


@pytest.mark.parametrize(("is_late", "timing"), [(False, b"timely"), (True, b"late")])
def test_a_leaf_keeps_its_encoding(is_late, timing):
    entry = LeafEntry("hold", 1, UUID(int=7), UUID(int=8), UUID(int=9), TIMESTAMP, is_late, "ab12")
    expected = (
        b"hold 1 00000000-0000-0000-0000-000000000007 00000000-0000-0000-0000-000000000008"
        b" 00000000-0000-0000-0000-000000000009 2027-01-04T23:36:50+00:00 %s ab12\n" % timing
    )
    assert entry.line == expected
    assert LeafEntry.parse(expected) == entry


def test_a_checkpoint_keeps_its_encoding():
    assert TreeHead("log", 488, bytes(32), TIMESTAMP).text == (
        f"log\n488\n{'A' * 43}=\ncomplete 2027-01-04T23:36:50+00:00\n"
    )


def test_a_disposal_keeps_its_encoding(db, monkeypatch):
    monkeypatch.setattr("django.utils.timezone.now", lambda: TIMESTAMP)
    key = SigningKey.generate()
    leaves = [(index, UUID(int=8), UUID(int=9)) for index in (5, 1, 2)]
    disposals.create_disposals(leaves, "incident", key, "ada")
    assert verify_note(Disposal.objects.get().note, [key.public_key]) == (
        "Muniment disposal 1\n"
        '{"owner":"00000000-0000-0000-0000-000000000009","ground":"incident","by":"ada",'
        '"at":"2027-01-04T23:36:50+00:00","leaves":[1,2,5,5]}\n'
    )


def test_finding_kinds_and_disposal_grounds_keep_their_values():
    kinds = {"altered", "missing", "planted", "rolled back", "unguarded", "not yet sealed"}
    grounds = {"erasure", "expiry", "deletion", "intended", "restore", "incident"}
    assert set(Finding.Kind.values) >= kinds
    assert set(Disposal.Ground.values) >= grounds


@pytest.mark.parametrize(
    ("filename", "kinds"),
    [("0.1.0-call.zip", ["amendment", "input", "outcome"]), ("0.1.0-receipt.zip", ["receipt"])],
)
def test_a_released_bundle_verifies(filename, kinds):
    path = Path(__file__).parent / "released" / filename
    report = verify_bundle(path, [PublicKey.parse(RELEASED_KEY)])
    assert report.findings == []
    assert [entry.kind for entry in report.entries] == kinds
