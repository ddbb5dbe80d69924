"""An officer erases a person from the console, and processes the queue of requests."""

from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.sessions.models import Session

import muniment
from archive import deletion, requests, stores
from archive.models import Access, Receipt, RightsRequest
from archive.models.requests import get_current_date
from lineage.models import Subject, Thread
from muniment.console import rights_requests
from muniment.models.grants import COMPLIANCE, SUPPORT
from tests.chat import build_request, build_user_message, record_exchange
from tests.compliance.tables import get_table_text
from tests.sql import dump_all_rows
from tests.staff import create_staff_client, get_admin_url, get_page_text


def build_erasure_form(do="erase", key="customer-1", **fields):
    defaults = {"ground": "request", "received_on": get_current_date(), "reason": "By email."}
    return {"do": do, "key": key, **defaults, **fields}


def get_erase_url(**target):
    return get_admin_url(
        "archive_rightsrequest_erase", **{name: row.id for name, row in target.items()}
    )


def get_request_url():
    return get_admin_url("archive_rightsrequest_change", RightsRequest.objects.get().id)


def test_the_preview_counts_what_would_go_and_changes_nothing(officer, subject):
    before = dump_all_rows()
    text = get_page_text(officer.get(get_erase_url(subject=subject)))
    assert "Threads2Messages4Calls2Archived requests2" in text
    assert "The provider openai, in 2 calls" in text
    assert dump_all_rows() == before


def test_erasing_ends_at_a_receipt_that_only_the_key_finds(officer, subject):
    page = officer.post(get_erase_url(subject=subject), build_erasure_form(), follow=True)
    receipt = Receipt.objects.get()
    assert "A subject was erased." in get_page_text(page)
    assert "customer-1" not in page.text
    assert not Subject.objects.exists()
    assert Access.objects.get(action="erase").by == "officer"
    assert (
        officer.get(get_admin_url("archive_receipt_json", receipt.id)).json() == receipt.as_json()
    )

    for key, is_found in {"customer-1": True, " customer-1 ": True, "customer-2": False}.items():
        results = officer.post(get_admin_url("archive_receipt_changelist"), {"key": key})
        assert (str(receipt.id) in results.text) is is_found


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"key": "customer-2"}, "does not match"),
        ({"key": ""}, "required"),
        ({"reason": " "}, "required"),
        ({"reason": "a\0b"}, "Null characters"),
        ({"received_on": "0001-01-01"}, "Check the year"),
        ({"received_on": "9000-01-01"}, "in the future"),
    ],
)
def test_invalid_input_is_reported_and_nothing_is_filed(officer, subject, fields, expected_error):
    assert expected_error in get_page_text(
        officer.post(get_erase_url(subject=subject), build_erasure_form(**fields))
    )
    assert not RightsRequest.objects.exists()


def test_one_thread_is_erased_by_typing_its_key(officer, thread):
    officer.post(get_erase_url(thread=thread), build_erasure_form(key="ticket-1"))
    assert Receipt.objects.get().scope == "thread"
    assert Thread.objects.get().key == "ticket-2"


def test_a_logged_request_erases_nothing_until_it_is_approved(officer, subject):
    officer.post(get_erase_url(subject=subject), build_erasure_form(do="file", key=""))
    officer.post(get_request_url(), {"do": "continue"})
    officer.post(get_request_url(), {"do": "erase", "key": "wrong"})
    assert not Subject.objects.get().erasing
    assert officer.get(get_erase_url(subject=subject)).url == get_request_url()

    officer.post(get_request_url(), {"do": "erase", "key": "customer-1"})
    assert Receipt.objects.exists()


def test_the_requester_cannot_be_the_second_person(officer, subject):
    officer.post(
        get_admin_url("lineage_organization_change", subject.organization_id), {"do": "two people"}
    )
    page = officer.post(get_erase_url(subject=subject), build_erasure_form(), follow=True)
    assert "Somebody else must approve this" in get_page_text(page)
    officer.post(get_request_url(), {"do": "erase", "key": "customer-1"})
    assert not Subject.objects.get().erasing

    create_staff_client(COMPLIANCE, name="deputy").post(
        get_request_url(), {"do": "erase", "key": "customer-1"}
    )
    receipt = Receipt.objects.get()
    assert (receipt.requested_by, receipt.approved_by) == ("officer", "deputy")


def test_a_long_erasure_shows_progress_and_continues(officer, subject, monkeypatch):
    monkeypatch.setattr(rights_requests, "ERASURE_STEP_SECONDS", 0)
    monkeypatch.setattr(deletion, "MAX_BATCH_WEIGHT", 1)
    page = officer.post(get_erase_url(subject=subject), build_erasure_form(), follow=True)
    assert "1 of 2 threads" in get_page_text(page)
    assert "data-continue" in page.text
    assert "was erased" in get_page_text(
        officer.post(get_request_url(), {"do": "continue"}, follow=True)
    )


def test_a_failure_is_shown_and_waits_for_a_retry(officer, subject, monkeypatch):
    def raise_store_error(*arguments):
        raise stores.StoreError("The archive is unreachable.")

    with monkeypatch.context() as outage:
        outage.setattr(deletion, "delete_prefixes", raise_store_error)
        page = officer.post(get_erase_url(subject=subject), build_erasure_form(), follow=True)
    assert "The archive is unreachable." in get_page_text(page)
    assert "data-continue" not in page.text
    assert not Receipt.objects.exists()
    assert "was erased" in get_page_text(
        officer.post(get_request_url(), {"do": "continue"}, follow=True)
    )


def test_a_held_thread_stays_until_its_release_finishes_the_erasure(officer, subject, thread):
    hold = muniment.hold(thread=thread, reason="Chargeback.", by="counsel")
    assert "ticket-1 is on hold, and stays" in get_page_text(
        officer.get(get_erase_url(subject=subject))
    )
    assert "Hold on ticket-1" in get_page_text(
        officer.post(get_erase_url(subject=subject), build_erasure_form(), follow=True)
    )
    assert Thread.objects.get() == thread

    release = get_admin_url("archive_hold_release", hold.id)
    assert "An erasure is waiting for this hold" in get_page_text(officer.get(release))
    assert "was erased" in get_page_text(officer.post(release, {"reason": "Settled."}, follow=True))


def test_a_request_is_extended_once_and_refused_with_a_ground(officer, subject):
    rights_request = requests.receive(subject, reason="By letter.", by="officer")
    extension = {"do": "extend", "extension-reason": "Many threads."}
    officer.post(get_request_url(), extension)
    assert RightsRequest.objects.get().due_on > rights_request.due_on
    assert "extended once" in get_page_text(officer.post(get_request_url(), extension))

    refusal = {"do": "refuse", "refusal-refusal": "legal_claims", "refusal-reason": "In court."}
    assert "needed for legal claims" in get_page_text(
        officer.post(get_request_url(), refusal, follow=True)
    )
    officer.post(get_request_url(), {"do": "erase", "key": "customer-1"})
    assert not Subject.objects.get().erasing


def test_the_queue_is_ordered_by_due_date(officer, subject, thread):
    requests.receive(thread=thread, reason="New.", by="officer")
    old = get_current_date() - timedelta(days=40)
    requests.receive(subject, reason="Old.", by="officer", received_on=old, kind="access")
    text = get_table_text(officer.get(get_admin_url("archive_rightsrequest_changelist")))
    assert text.index("Access customer-1") < text.index("overdue") < text.index("Erasure of")


def test_nothing_personal_is_left_in_tables_sessions_or_cookies(commits):
    marked_options = {
        "thread": "zqx-thread",
        "subject": "zqx-person",
        "subject_labels": {"a": "zqx-label"},
    }
    call = record_exchange(build_request(build_user_message("zqx-text")), **marked_options)
    subject, thread = Subject.objects.get(), Thread.objects.get()
    officer, support = create_staff_client(COMPLIANCE), create_staff_client(SUPPORT)
    cookies = []

    def open_page(client, url, data=None):
        page = client.open(url, data)
        assert page.status_code < 500
        cookies.extend(getattr(page.wsgi_request._messages, "_queued_messages", []))
        cookies.append(client.cookies.output())

    open_page(support, get_admin_url("lineage_thread_change", thread.id))
    open_page(support, get_admin_url("lineage_attempt_change", call.id))
    open_page(support, get_admin_url("lineage_thread_change", "zqx-typed"))
    open_page(support, get_admin_url("muniment_search"), {"q": "zqx-text"})
    open_page(
        support, get_admin_url("muniment_holdrequest_ask", thread.id), {"reason": "zqx-asked"}
    )
    open_page(
        officer,
        get_admin_url("archive_hold_place", thread=thread.id),
        {"reason": "zqx", "owner": "legal"},
    )
    open_page(
        officer,
        get_admin_url("archive_hold_release", thread.holds.get().id),
        {"reason": "zqx-released"},
    )
    open_page(officer, get_admin_url("lineage_subject_export", subject.id), {})
    open_page(
        officer,
        get_erase_url(subject=subject),
        build_erasure_form(key="zqx-person", reason="zqx-reason"),
    )
    open_page(officer, get_admin_url("archive_receipt_changelist"), {"key": "zqx-person"})

    assert Receipt.objects.exists()
    sessions = [session.get_decoded() for session in Session.objects.all()]
    assert "muniment_purposes" in repr(sessions)
    assert "zqx" not in repr([dump_all_rows(), sessions, cookies])
    assert not LogEntry.objects.exists()
