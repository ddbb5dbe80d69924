"""The seal panel of a call, the seals page, and the download of evidence bundles."""

import io
from zipfile import ZipFile

import pytest
from django.template import Context, Template
from django.test import RequestFactory
from django.urls import reverse

import muniment
from archive.models import Access, Disposal, Finding
from archive.seals.sealing import seal_records
from archive.seals.verification import verify_records
from lineage.models import Attempt
from muniment.models.grants import AUDITORS, COMPLIANCE, SUPPORT
from tests.seals.tampering import execute_without_triggers, find_damage, record_dispute
from tests.sql import run_sql
from tests.staff import create_staff_client, create_staff_user

SEALS_URL = "/admin/archive/verification/"


@pytest.fixture
def call(key):
    return record_dispute()[1]


def render_panel(call, user):
    request = RequestFactory().get("/")
    request.user = user
    context = Context({"request": request, "call": Attempt.objects.get(id=call.id)})
    return Template("{% load seals %}{% seal_panel call %}").render(context)


def test_a_calls_panel_shows_the_state_of_its_seals(call, key_file):
    support = create_staff_user(SUPPORT)
    assert render_panel(call, support).count("Not yet sealed") == 2
    seal_records()
    assert render_panel(call, support).count(">Sealed<") == 2
    assert "bundle" in render_panel(call, support)
    assert "bundle" not in render_panel(call, create_staff_user(AUDITORS))
    execute_without_triggers("UPDATE lineage_attempt SET model = 'another'")
    verify_records().save()
    assert "Broken" in render_panel(call, support)
    assert "found damage in this thread" in render_panel(call, support)
    key_file.unlink()
    assert "no signing key" in render_panel(call, support)


def test_the_page_shows_the_last_result_and_an_officer_signs_off(call, key):
    officer, auditor = create_staff_client(COMPLIANCE), create_staff_client(AUDITORS)
    assert "Nothing has been verified" in officer.get(SEALS_URL).text
    seal_records()
    verify_records().save()
    assert "No damage found" in auditor.get(SEALS_URL).text
    assert str(key) in auditor.get(SEALS_URL).text
    assert create_staff_client(SUPPORT).get(SEALS_URL).status_code == 403

    run_sql("DELETE FROM lineage_thread")
    verify_records().save()
    sign_off_url = reverse("admin:archive_verification_sign_off", args=[Finding.objects.get().id])
    assert sign_off_url in officer.get(SEALS_URL).text
    assert "Awaits an officer" in auditor.get(SEALS_URL).text
    assert auditor.post(sign_off_url, {"reason": "intended"}).status_code == 403
    assert officer.post(sign_off_url, {"reason": "erasure"}).context["form"].errors
    assert (
        "Signed off since" in officer.post(sign_off_url, {"reason": "intended"}, follow=True).text
    )
    assert Disposal.objects.get().by == officer.user.username
    assert find_damage() == set()


def test_another_organization_sees_no_findings_totals_or_bundles(call):
    record_dispute("ticket-2", "customer-2")
    record_dispute("ticket-3", "customer-3")
    receipt = muniment.erase("customer-3", reason="Asked", by="ada")
    seal_records()
    run_sql("DELETE FROM lineage_thread WHERE key = 'ticket-2'")
    verify_records().save()
    outsider = create_staff_client(COMPLIANCE, org="other")
    page = outsider.get(SEALS_URL).text
    assert not [word for word in ("Damage found", "Missing", "Calls checked") if word in page]
    for name, id in (
        ("verification_sign_off", Finding.objects.get().id),
        ("call_bundle", call.id),
        ("receipt_bundle", receipt.id),
    ):
        assert outsider.open(reverse(f"admin:archive_{name}", args=[id])).status_code == 404


def test_a_bundle_is_a_logged_export_that_requires_read_permission(call, key_file):
    url, auditor = (
        reverse("admin:archive_call_bundle", args=[call.id]),
        create_staff_client(AUDITORS),
    )
    assert auditor.open(url).status_code == 403
    support = create_staff_client(SUPPORT)
    assert "request.json" in ZipFile(io.BytesIO(support.open(url).content)).namelist()
    assert Access.objects.values_list("action", "purpose").get() == ("export", "dispute")

    receipt = muniment.erase("customer-1", reason="Asked", by="ada")
    url = reverse("admin:archive_receipt_bundle", args=[receipt.id])
    assert auditor.get(url)["Content-Type"] == "application/zip"
    assert support.get(url).status_code == 403
    key_file.unlink()
    assert auditor.get(url).status_code == 503
