from datetime import timedelta

from django.utils import timezone

from archive import retention
from lineage.models import Subject, Thread
from tests.api.clients import HELLO, ApiClient, format_problem


def test_its_owner_can_still_read_its_digest_and_check_a_reconstruction(api_client):
    call = api_client.record_and_settle()
    path = f"calls/{call['id']}"
    Thread.objects.update(active_at=timezone.now() - timedelta(days=10))
    retention.sign_schedule(by="officer", org="acme", payload_days=1, text_days=2)
    assert sum(retention.expire_text()) == 1

    evidence = api_client.get(path).json()
    assert (evidence["basis"], evidence["request"], evidence["response"]) == (None, None, None)
    assert evidence.items() >= call.items()
    assert api_client.post(f"{path}/matches", {"request": HELLO}).json() == {"matches": True}
    assert format_problem(api_client.get(f"{path}/request")).startswith("404 Its text has expired")

    assert format_problem(ApiClient("other").get(path)).startswith("404 No call")
    Subject.objects.update(restricted=True)
    assert format_problem(api_client.get(path)).startswith("403")
    assert format_problem(api_client.post("exports", {"subject": "customer-1"})).startswith("403")
