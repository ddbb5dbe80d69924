from datetime import date, timedelta

import pytest

import muniment
from archive import erasure, requests
from archive.models import RightsRequest
from archive.models.requests import get_current_date, get_due_date
from tests.erasure.scenarios import erase, get_thread_keys, record_conversation, run_upkeep
from tests.sql import assert_refused


@pytest.fixture
def subject_ann(commits):
    record_conversation("ann")


def receive_request(**options):
    return requests.receive("ann", reason="Asked by letter", by="dpo", **options)


@pytest.mark.parametrize(
    ("received", "due", "extended"),
    [
        ("2026-03-05", "2026-04-05", "2026-06-05"),
        ("2026-01-31", "2026-02-28", "2026-04-30"),
        ("2024-01-30", "2024-02-29", "2024-04-30"),
        ("2025-12-31", "2026-01-31", "2026-03-31"),
    ],
)
def test_a_request_is_due_in_one_calendar_month_or_three(received, due, extended):
    received = date.fromisoformat(received)
    assert (str(get_due_date(received)), str(get_due_date(received, extended=True))) == (
        due,
        extended,
    )


def test_a_request_is_extended_once(subject_ann):
    request = receive_request(received_on=get_current_date() - timedelta(days=3))
    requests.extend(request, reason="Many systems to search", by="dpo")

    assert RightsRequest.objects.get().due_on == get_due_date(request.received_on, extended=True)
    assert [reason.kind for reason in request.reasons.all()] == ["request", "extension"]
    with pytest.raises(muniment.InvalidRequest, match="once"):
        requests.extend(request, reason="Still searching", by="dpo")


def test_an_overdue_request_cannot_be_extended_nor_a_future_one_filed(subject_ann):
    with pytest.raises(muniment.InvalidRequest, match="future"):
        receive_request(received_on=get_current_date() + timedelta(days=1))
    request = receive_request(received_on=get_current_date() - timedelta(days=40))

    assert request.overdue
    with pytest.raises(muniment.InvalidRequest, match="before it is due"):
        requests.extend(request, reason="Forgot", by="dpo")


def test_a_filed_request_erases_nothing_and_can_be_refused(subject_ann):
    request = receive_request()
    assert (receive_request(), run_upkeep()) == (request, {})

    requests.refuse(request, refusal="unverified", reason="No answer to our check", by="counsel")

    request = RightsRequest.objects.get()
    assert (request.status, request.refusal, request.refused_by) == (
        "refused",
        "unverified",
        "counsel",
    )
    assert request.reasons.last().text == "No answer to our check"
    with pytest.raises(muniment.InvalidRequest):
        requests.approve(request, by="dpo")
    record_conversation("ann", turns=2)


def test_a_second_person_must_approve_if_the_organization_requires_it(subject_ann):
    requests.require_second_person(True, by="counsel")
    assert erasure.preview("ann").needs_second_person
    with pytest.raises(muniment.Pending, match="second person") as pending:
        erase("ann", by="dpo")
    request = pending.value.request

    requests.require_second_person(False, by="dpo")
    with pytest.raises(muniment.Pending):
        erase("ann", by="dpo")
    with pytest.raises(muniment.Pending):
        erasure.carry_out(request)
    with pytest.raises(muniment.InvalidRequest, match="other than the requester"):
        requests.approve(request, by="DPO")
    update = "UPDATE archive_rightsrequest SET "
    assert_refused("request_is_approved", update + "status = 'running'")
    assert_refused("request_is_approved", update + "status = 'running', approved_by = 'Dpo'")
    assert_refused("needs a second person", update + "needs_second_person = false")
    assert (run_upkeep(), get_thread_keys()) == ({}, ["ann-chat"])

    requests.approve(request, by="counsel")
    receipt = erasure.carry_out(request)
    assert (receipt.requested_by, receipt.approved_by, get_thread_keys()) == ("dpo", "counsel", [])


def test_the_approval_rule_applies_to_a_request_filed_before_it(subject_ann):
    request = receive_request()
    requests.require_second_person(True, by="counsel")

    with pytest.raises(muniment.InvalidRequest, match="other than the requester"):
        requests.approve(request, by="dpo")


def test_a_request_for_access_erases_nothing_and_is_answered_by_an_export(subject_ann):
    request = receive_request(kind="access")
    for operation in (erasure.carry_out, lambda request: requests.approve(request, by="dpo")):
        with pytest.raises(muniment.InvalidRequest):
            operation(request)
    assert_refused(
        "only_an_erasure_runs",
        "UPDATE archive_rightsrequest SET status = 'running', approved_by = 'x'",
    )
    list(muniment.export("ann", by="clerk", purpose="dispute"))
    assert RightsRequest.objects.get().is_open

    list(muniment.export("ann", by="clerk"))
    assert (RightsRequest.objects.get().status, get_thread_keys()) == ("completed", ["ann-chat"])


def test_raw_sql_cannot_rewrite_the_record_of_a_request(subject_ann):
    requests.require_second_person(False, by="dpo")
    requests.approve(receive_request(), by="dpo")
    assert_refused("may change", "UPDATE archive_rightsrequest SET subject_id = gen_random_uuid()")
    assert_refused("refusal_is_explained", "UPDATE archive_rightsrequest SET status = 'refused'")
    assert_refused("being erased", "UPDATE lineage_subject SET erasing = false")
    assert_refused("never change", "UPDATE archive_reason SET text = ''")
    run_upkeep()

    assert_refused("closed request", "UPDATE archive_rightsrequest SET counts = '{}'")
    assert_refused("may change", "UPDATE archive_sweep SET thread_id = gen_random_uuid()")
    for table in ("receipt", "erasedthread", "approvalrule"):
        assert_refused("never change", f"UPDATE archive_{table} SET id = id")
    for table in ("rightsrequest", "receipt", "erasedthread", "approvalrule"):
        assert_refused("never deleted", f"DELETE FROM archive_{table}")
        assert_refused("never truncated", f"TRUNCATE archive_{table} CASCADE")


def test_open_requests_are_summarized_by_due_date(subject_ann):
    requests.refuse(receive_request(), refusal="withdrawn", reason="Withdrawn", by="dpo")
    overdue = receive_request(received_on=get_current_date() - timedelta(days=40))
    receive_request(kind="access")
    receive_request(thread="ann-chat")

    assert RightsRequest.objects.erasures().summarize_due_dates() == (2, 1, overdue.due_on)
    assert list(RightsRequest.objects.overdue()) == [overdue]
    assert RightsRequest.objects.closed().count() == 1


def test_filing_an_erasure_again_returns_the_same_request_even_after_it_completes(subject_ann):
    def receive_erasure(subject):
        return requests.receive_or_find_erasure(subject, reason="Asked", by="dpo")

    request = receive_erasure("ann")
    assert receive_erasure("ann") == request == erase("ann").erasure == receive_erasure("ann")
    with pytest.raises(muniment.NothingMatched):
        receive_erasure("bob")
