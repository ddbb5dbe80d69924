"""An officer signs off a retention schedule."""

from datetime import timedelta

import pytest
from django.utils import timezone

import muniment
from archive import retention
from archive.models import Schedule
from lineage.models import Thread
from tests.staff import get_admin_url, get_page_text

URL_NAME = "archive_schedule_changelist"


def test_the_review_counts_what_would_expire_before_signing(officer, thread):
    assert "nobody has signed off" in get_page_text(officer.get(get_admin_url(URL_NAME)))
    Thread.objects.update(active_at=timezone.now() - timedelta(days=400))
    muniment.hold(thread=thread, reason="In court.", by="counsel")
    periods = {"payload_days": 30, "text_days": 365, "stub_days": ""}

    assert "1 thread is already past this period" in get_page_text(
        officer.post(get_admin_url(URL_NAME), periods)
    )
    assert not Schedule.objects.exists()

    page = officer.post(get_admin_url(URL_NAME), {**periods, "do": "sign"}, follow=True)
    assert "Signed off by officer" in get_page_text(page)
    assert list(Schedule.objects.values_list(*periods)) == [(30, 365, None)]

    assert sum(retention.expire_text()) == 1
    for days, expects_warning in {365: True, 500: False}.items():
        review = get_page_text(
            officer.post(get_admin_url(URL_NAME), {**periods, "stub_days": days})
        )
        assert ("stubs of expired calls are past this period" in review) is expects_warning


def test_on_s3_the_page_shows_the_lifecycle_rule_with_a_warning(officer, subject, settings):
    assert "lifecycle" not in officer.get(get_admin_url(URL_NAME)).text
    options = {"bucket_name": "records", "endpoint_url": "http://127.0.0.1:9"}
    options |= {"access_key": "made-up", "secret_key": "made-up", "region_name": "us-east-1"}
    bucket = {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": options}
    settings.STORAGES = {**settings.STORAGES, "muniment": bucket}
    text = get_page_text(officer.get(get_admin_url(URL_NAME)))
    assert "S3 knows nothing of holds" in text
    assert f"payloads/{subject.organization_id}/" in text


@pytest.mark.parametrize(
    ("periods", "expected_error"),
    [
        ({"text_days": 30, "stub_days": 10}, "Stubs cannot expire before the text"),
        ({"stub_days": 10}, "Stubs cannot expire before the text"),
        ({"text_days": 0}, "greater than or equal to 1"),
        ({"payload_days": 10**20}, "less than or equal to"),
    ],
)
def test_invalid_periods_are_refused(officer, periods, expected_error):
    assert expected_error in get_page_text(
        officer.post(get_admin_url(URL_NAME), {**periods, "do": "sign"})
    )
    assert not Schedule.objects.exists()
