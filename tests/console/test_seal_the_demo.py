import pytest

from archive.seals import signing
from archive.seals.sealing import seal_records
from archive.seals.verification import verify_records
from lineage.models import Attempt
from muniment import demo
from muniment.demo.scenarios import dispute, seals
from tests.chat import build_request, build_user_message, record_exchange
from tests.seals.tampering import execute_without_triggers


@pytest.mark.parametrize("is_tampered", [False, True])
def test_the_demo_signs_off_only_its_own_backdated_rows(
    commits, settings, tmp_path, monkeypatch, is_tampered
):
    settings.MUNIMENT = {**settings.MUNIMENT, "SIGNING_KEY_FILE": tmp_path / "signing-key"}
    signing.rotate_signing_key()
    record_exchange(build_request(build_user_message("Hello")))
    seal_records()
    if is_tampered:
        call = record_exchange(build_request(build_user_message("I waive my refund.")))
        execute_without_triggers(
            "UPDATE lineage_attempt SET created_at = '2020-01-01' WHERE id = %s", call.id
        )

    monkeypatch.setattr(demo, "SCENARIOS", [dispute, seals])
    demo.create_demo_data()

    assert Attempt.objects.filter(thread__key=dispute.THREAD).exists()
    assert any(finding.is_damage for finding in verify_records().findings) == is_tampered
