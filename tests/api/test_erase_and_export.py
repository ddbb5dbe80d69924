import io
import json
import zipfile

from asgiref.sync import async_to_sync
from django.test import AsyncClient

from archive import holds, requests
from archive.models import Hold
from lineage.models import Subject
from tests.api.clients import format_problem
from tests.chat import build_request, build_user_message
from tests.sql import dump_all_rows

TARGET = {"subject": "customer-1", "reason": "A marker in a reason."}


def test_an_erasure_gives_a_receipt_and_leaves_nothing(api_client):
    call = api_client.record_and_settle(
        build_request(build_user_message("A marker in a message.")),
        idempotency_key="a-marker-in-a-key",
    )
    erased = api_client.post(
        "erasures", {**TARGET, "received_on": "2024-01-31"}, idempotency_key="marker"
    ).json()
    assert (erased["status"], erased["due_on"]) == ("completed", "2024-02-29")
    assert erased["receipt"]["requested_by"] == f"key {api_client.key.start}"
    assert api_client.get(f"erasures/{erased['id']}").json() == erased
    assert api_client.post("erasures", TARGET).json() == erased

    assert "marker" not in dump_all_rows()
    assert "customer-1" not in dump_all_rows()
    assert format_problem(api_client.get(f"calls/{call['id']}")).startswith("404")
    assert format_problem(api_client.record()).startswith("410")


def test_a_late_retry_does_not_erase_newer_data(api_client):
    api_client.record_and_settle()
    first = api_client.post("erasures", TARGET, idempotency_key="k1").json()
    api_client.record_and_settle(thread="ticket-2")
    assert api_client.post("erasures", TARGET, idempotency_key="k1").json() == first
    assert Subject.objects.exists()
    assert "another request" in format_problem(
        api_client.post("erasures", {**TARGET, "reason": "x"}, idempotency_key="k1")
    )


def test_a_mistyped_subject_matches_nothing(api_client):
    api_client.record_and_settle()
    for path in ("erasures", "holds"):
        assert "404 Nothing matched" in format_problem(
            api_client.post(path, {**TARGET, "subject": "custmer-1"})
        )


def test_a_hold_stops_an_erasure_until_it_is_released(api_client):
    api_client.record_and_settle()
    hold = api_client.post("holds", TARGET, idempotency_key="k1").json()
    assert api_client.post("holds", TARGET, idempotency_key="k1").json() == hold
    assert Hold.objects.count() == 1

    blocked = api_client.post("erasures", TARGET)
    assert (format_problem(blocked)[:3], blocked.json()["type"]) == ("409", "urn:muniment:on-hold")
    erasure = f"erasures/{blocked.json()['erasure_id']}"
    assert api_client.get(erasure).json()["status"] == "held"
    assert api_client.post(f"holds/{hold['id']}/release").json()["released_at"]
    assert api_client.get(erasure).json()["receipt"]["counts"]["subjects"] == 1


def test_a_key_cannot_release_an_officers_hold_or_act_as_second_approver(api_client):
    api_client.record_and_settle()
    hold = holds.hold("customer-1", reason="In court.", by="officer", org="acme")
    assert format_problem(api_client.post(f"holds/{hold.id}/release")).startswith(
        "403 A person placed"
    )
    holds.release(hold, by="officer")

    requests.require_second_person(True, by="officer", org="acme")
    for _ in range(2):
        waiting = api_client.post("erasures", TARGET)
        assert (waiting.status_code, waiting.json()["status"]) == (202, "waiting")


def test_an_export_streams_under_wsgi_and_asgi(api_client):
    api_client.record_and_settle(build_request(build_user_message("Where is my refund?")))
    body = {"subject": "customer-1"}

    async def export_under_asgi():
        response = await AsyncClient().post(
            "/api/v1/exports", body, "application/json", headers={"Muniment-Key": api_client.secret}
        )
        assert response.is_async
        return b"".join([chunk async for chunk in response])

    for content in (
        api_client.post("exports", body).getvalue(),
        async_to_sync(export_under_asgi)(),
    ):
        data = zipfile.ZipFile(io.BytesIO(content)).read("data.json")
        assert "Where is my refund?" in json.dumps(json.loads(data))

    holds.restrict(thread="ticket-1", reason="Contested.", by="officer", org="acme")
    assert format_problem(api_client.post("exports", body)).startswith("403")


def test_a_retry_is_recognized_after_the_secret_key_is_rotated(api_client, settings):
    api_client.record_and_settle()
    first = api_client.post("erasures", TARGET, idempotency_key="k1").json()
    api_client.record_and_settle(thread="ticket-2")
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "new" * 20
    assert api_client.post("erasures", TARGET, idempotency_key="k1").json() == first
    assert Subject.objects.exists()
