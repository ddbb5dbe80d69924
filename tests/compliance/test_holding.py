"""Support asks for a hold; an officer places, declines and releases holds and restrictions."""

import muniment
from archive.models import Hold
from lineage.models import Subject, Thread
from muniment.models.grants import COMPLIANCE, grant
from muniment.models.hold_requests import HoldRequest
from tests.chat import build_request, build_user_message, record_exchange
from tests.sql import run_sql
from tests.staff import get_admin_url, get_page_text


def test_support_asks_and_the_officer_places_it(support, officer, thread):
    ask_url = get_admin_url("muniment_holdrequest_ask", thread.id)
    support.post(ask_url, {"reason": "Chargeback opened."})
    assert "has been asked for" in get_page_text(
        support.post(ask_url, {"reason": "Again."}, follow=True)
    )
    assert not Thread.objects.get(id=thread.id).held

    assert "Chargeback opened." in get_page_text(
        officer.get(get_admin_url("archive_hold_changelist"))
    )
    assert "1hold asked for" in get_page_text(
        officer.get(get_admin_url("muniment_dashboard_changelist"))
    )
    preview = officer.get(get_admin_url("archive_rightsrequest_erase", subject=thread.subject_id))
    assert "Support has asked for a hold on ticket-1" in get_page_text(preview)

    place_url = officer.get(ask_url).url
    assert "Chargeback opened." in officer.get(place_url).text
    officer.post(place_url, {"reason": "Chargeback opened.", "owner": "counsel"})
    assert (Hold.objects.get().owner, HoldRequest.objects.get().outcome) == ("counsel", "placed")
    assert "This thread is on hold" in get_page_text(support.get(ask_url))


def test_support_sees_a_declined_request_and_may_ask_again(support, officer, thread):
    ask_url = get_admin_url("muniment_holdrequest_ask", thread.id)
    support.post(ask_url, {"reason": "Just in case."})
    decline_url = get_admin_url("muniment_holdrequest_decline", HoldRequest.objects.get().id)
    assert support.post(decline_url).status_code == 403
    officer.post(decline_url)
    assert "officer declined an earlier request" in get_page_text(support.get(ask_url))
    support.post(ask_url, {"reason": "Now it is in court."})
    assert [each.outcome for each in HoldRequest.objects.all()] == ["declined", "waiting"]


def test_a_hold_cannot_be_requested_for_a_thread_that_is_being_erased(support, thread):
    Subject.objects.update(erasing=True)
    url = get_admin_url("muniment_holdrequest_ask", thread.id)
    assert support.post(url, {"reason": "Too late."}).status_code == 410
    assert not HoldRequest.objects.exists()


def test_a_reason_is_listed_only_in_the_organization_where_the_user_is_an_officer(auditor, thread):
    record_exchange(build_request(build_user_message("Hello")), org="other")
    muniment.hold(thread=thread, reason="Audited reason.", by="counsel")
    other_hold = muniment.hold("customer-1", reason="Own reason.", by="counsel", org="other")
    grant(auditor.user, COMPLIANCE, other_hold.organization)
    page = auditor.get(get_admin_url("archive_hold_changelist"))
    assert len(page.context["cl"].result_list) == 2
    assert "Own reason." in page.text
    assert "Audited reason." not in page.text
    assert page.text.count("/release/") == 1


def test_a_request_for_a_hold_is_deleted_with_its_thread_in_sql(support, thread):
    support.post(get_admin_url("muniment_holdrequest_ask", thread.id), {"reason": "Personal."})
    assert HoldRequest.objects.exists()
    run_sql("DELETE FROM lineage_thread WHERE id = %s", thread.id)
    assert not HoldRequest.objects.exists()


def test_a_restriction_blocks_support_until_it_is_released(support, officer, subject, thread):
    fields = {"reason": "Accuracy contested.", "owner": "officer"}
    officer.post(get_admin_url("archive_restriction_place", subject=subject.id), fields)
    assert "Accuracy contested." in get_page_text(
        officer.get(get_admin_url("archive_restriction_changelist"))
    )
    thread_url = get_admin_url("lineage_thread_change", thread.id)
    assert "refund" not in support.open(thread_url).text
    assert (
        "ada@example.com"
        not in support.get(get_admin_url("lineage_subject_change", subject.id)).text
    )
    assert "refund" in officer.open(thread_url).text

    release_url = get_admin_url("archive_restriction_release", subject.restrictions.get().id)
    officer.post(release_url, {"reason": "Checked."})
    assert not Subject.objects.get().restricted
    assert "refund" in support.open(thread_url).text
    assert "no longer in force" in get_page_text(officer.post(release_url, {"reason": "Twice."}))
