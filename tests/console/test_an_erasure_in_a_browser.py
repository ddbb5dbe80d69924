"""An erasure, from support's request for a hold to the auditor's check, in a real browser."""

import json
from zipfile import ZipFile

from playwright.sync_api import expect

from archive import deletion
from muniment.console import rights_requests
from muniment.models.grants import AUDITORS, COMPLIANCE, SUPPORT
from tests.chat import build_request, build_user_message, record_exchange
from tests.sql import dump_all_rows
from tests.staff import create_staff_user, get_admin_url


def test_two_officers_erase_a_person_around_a_hold(page, sign_in, monkeypatch):
    # One thread at a time, so that the page has to continue the erasure by itself.
    monkeypatch.setattr(rights_requests, "ERASURE_STEP_SECONDS", 0)
    monkeypatch.setattr(deletion, "MAX_BATCH_WEIGHT", 1)
    subject_options = {"subject": "zqx-77", "subject_labels": {"email": "zqx@example.com"}}
    calls = [
        record_exchange(
            build_request(build_user_message("zqx refund")), thread=f"zqx-{n}", **subject_options
        )
        for n in range(3)
    ]

    def click_element(name, role="button"):
        page.get_by_role(role, name=name, exact=True).first.click()

    def expect_text(text):
        expect(page.get_by_role("main")).to_contain_text(text, timeout=30_000)

    sign_in(create_staff_user(SUPPORT, name="agent"))
    page.goto(get_admin_url("lineage_attempt_change", calls[0].id))
    click_element("A dispute or complaint")
    click_element("Ask for a hold", "link")
    page.get_by_label("Reason").fill("zqx has opened a chargeback.")
    click_element("Ask for the hold")
    expect_text("A hold has been asked for")

    sign_in(create_staff_user(COMPLIANCE, name="officer"))
    click_element("Organizations", "link")
    click_element("default", "link")
    click_element("Require a second person")
    click_element("Holds", "link")
    click_element("Place the hold", "link")
    click_element("Place the hold")
    expect_text("Hold on zqx-0")
    click_element("Export")
    with page.expect_download() as download:
        click_element("A legal obligation")
    assert b"zqx refund" in ZipFile(download.value.path()).read("data.json")

    click_element("Subjects", "link")
    click_element("zqx-77", "link")
    click_element("Erase…", "link")
    expect_text("The thread zqx-0 is on hold, and stays.")
    page.get_by_label("Reason or reference").fill("zqx wrote to us.")
    click_element("Send for approval")
    expect_text("Somebody else must approve this.")

    sign_in(create_staff_user(COMPLIANCE, name="deputy"))
    click_element("Requests", "link")
    click_element("Erasure", "link")
    page.get_by_label("To confirm, type zqx-77").fill("zqx-77")
    page.keyboard.press("Enter")
    expect_text("What stays for now")
    click_element("Release", "link")
    page.get_by_label("Reason").fill("The bank has closed the case.")
    click_element("Release and erase")
    expect_text("A subject was erased.")
    expect_text("officer, in an export")
    page.emulate_media(media="print")
    expect(page.get_by_role("navigation", name="Console")).to_be_hidden()
    expect(page.get_by_text("What erasure cannot reach")).to_be_visible()
    page.emulate_media(media="screen")

    sign_in(create_staff_user(AUDITORS, name="auditor"))
    click_element("Receipts", "link")
    page.get_by_label("Key of the subject or thread").fill("zqx-77")
    click_element("Find")
    page.get_by_role("table").get_by_role("link").click()
    with page.expect_download() as download:
        click_element("Download JSON", "link")
    receipt = json.loads(download.value.path().read_text())
    assert (receipt["approved_by"], receipt["counts"]["threads"]) == ("deputy", 3)
    assert "zqx" not in dump_all_rows() + repr(page.context.cookies())
