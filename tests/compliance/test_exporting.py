"""An officer answers a request for access."""

import io
import warnings
from zipfile import ZipFile

from asgiref.sync import async_to_sync
from django.test import AsyncClient

from archive.models import Access, RightsRequest
from archive.models.requests import get_current_date
from tests.staff import get_admin_url


def read_export_data(body):
    return ZipFile(io.BytesIO(body)).read("data.json").decode()


def test_an_export_asks_why_and_is_logged(officer, subject):
    response = officer.open(
        get_admin_url("lineage_subject_export", subject.id), {}, purpose="legal"
    )
    assert "Where is my refund?" in read_export_data(response.getvalue())
    assert "customer-1" not in response["Content-Disposition"]
    assert list(Access.objects.values_list("action", "by", "purpose")) == [
        ("export", "officer", "legal")
    ]


def test_the_download_completes_a_request_for_access(officer, subject):
    fields = {"received_on": get_current_date(), "reason": "By email."}
    officer.post(get_admin_url("archive_rightsrequest_access", subject=subject.id), fields)
    assert RightsRequest.objects.get().is_open
    officer.post(get_admin_url("lineage_subject_export", subject.id), {"answer": ""}).getvalue()
    assert RightsRequest.objects.get().status == "completed"


def test_under_asgi_it_streams_instead_of_being_collected(officer, subject):
    async def download_export():
        client = AsyncClient()
        client.cookies = officer.cookies
        response = await client.post(
            get_admin_url("lineage_subject_export", subject.id), {"answer": ""}
        )
        return b"".join([chunk async for chunk in response])

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "StreamingHttpResponse must consume")
        assert "Where is my refund?" in read_export_data(async_to_sync(download_export)())
