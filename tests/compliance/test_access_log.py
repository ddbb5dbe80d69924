"""Each read is logged with its purpose, and nobody can change the log."""

import pytest
from django.contrib.auth.models import User
from django.db import transaction

import muniment
from archive.access_log import AccessTarget, log_bulk_access
from archive.models import Access
from lineage.models import Organization, Subject, Thread
from muniment.console.access_log import AccessAdmin
from muniment.models.grants import AUDITORS, SUPPORT, grant
from tests.chat import build_request, build_user_message, record_exchange
from tests.compliance.tables import get_table_text
from tests.sql import assert_refused, run_sql
from tests.staff import StaffClient, create_staff_client, get_admin_url, get_page_text

PURPOSE_PROMPT = "Why do you need it?"


@pytest.fixture
def thread_url(thread):
    return get_admin_url("lineage_thread_change", thread.id)


def test_the_purpose_is_asked_once_per_subject_and_login(support, subject, thread, thread_url):
    prompt_page = support.get(thread_url)
    assert PURPOSE_PROMPT in get_page_text(prompt_page)
    assert "refund" not in prompt_page.text
    assert not Access.objects.exists()

    assert "refund" in support.open(thread_url, purpose="support").text
    sibling = subject.threads.get(key="ticket-2")
    assert "refund" in support.get(get_admin_url("lineage_thread_change", sibling.id)).text
    assert list(Access.objects.order_by("id").values_list("by", "purpose", "thread_id")) == [
        ("agent", "support", thread.id),
        ("agent", "support", sibling.id),
    ]

    record_exchange(
        build_request(build_user_message("Hello")), thread="ticket-3", subject="customer-2"
    )
    other_thread = Thread.objects.get(key="ticket-3")
    assert PURPOSE_PROMPT in get_page_text(
        support.get(get_admin_url("lineage_thread_change", other_thread.id))
    )
    assert PURPOSE_PROMPT in get_page_text(
        StaffClient(User.objects.get(username="agent")).get(thread_url)
    )


@pytest.mark.parametrize("purpose", ["application", "curiosity", ""])
def test_only_a_listed_purpose_opens_anything(support, thread_url, purpose):
    assert PURPOSE_PROMPT in get_page_text(support.open(thread_url, purpose=purpose))


def build_content_requests(thread):
    return [
        (get_admin_url("lineage_thread_change", thread.id), None),
        (get_admin_url("lineage_attempt_change", thread.attempts.get().id), None),
        (get_admin_url("muniment_search"), {"q": "is my", "subject": thread.subject_id}),
        (get_admin_url("lineage_subject_export", thread.subject_id), {}),
    ]


def test_if_the_log_cannot_be_written_nothing_is_read(officer, thread):
    run_sql("ALTER TABLE archive_access ADD CONSTRAINT out_of_order CHECK (false)")
    try:
        pages = [officer.open(*page) for page in build_content_requests(thread)]
    finally:
        run_sql("ALTER TABLE archive_access DROP CONSTRAINT out_of_order")
    for page in pages:
        assert page.status_code == 503
        assert "The access log cannot be written" in get_page_text(page)
        assert "refund" not in page.text


def test_not_even_an_officer_reads_a_subject_being_erased(officer, thread):
    Subject.objects.update(erasing=True)
    for page in build_content_requests(thread):
        assert "refund" not in officer.open(*page).text
    assert "ada@example.com" not in officer.get(get_admin_url("lineage_subject_changelist")).text


def test_an_entry_survives_the_callers_rollback(subject, thread):
    with transaction.atomic():
        log_bulk_access(
            "search", [AccessTarget(subject.organization_id, subject.id)], by="a", purpose="audit"
        )
        muniment.evidence(thread.attempts.get().id)
        transaction.set_rollback(True)
    assert Access.objects.count() == 2


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("UPDATE archive_access SET by = 'somebody else'", "never change"),
        ("DELETE FROM archive_access", "never deleted"),
        ("TRUNCATE archive_access", "never truncated"),
    ],
)
def test_sql_cannot_change_or_delete_an_entry(thread, statement, reason):
    muniment.evidence(thread.attempts.get().id)
    assert_refused(reason, statement)
    assert Access.objects.get().by == "application"


def get_changelist(client, **filters):
    return client.get(get_admin_url("archive_access_changelist", **filters)).context["cl"]


def test_an_auditor_filters_and_pages_the_log(auditor, support, thread, thread_url, monkeypatch):
    support.open(thread_url)
    muniment.evidence(thread.attempts.get().id)
    create_staff_client(SUPPORT, name="other").open(thread_url, purpose="quality")
    for filters, names in [
        ({"by": "agent"}, ["agent"]),
        ({"purpose": "quality"}, ["other"]),
        ({"thread_id": thread.id}, ["other", "application", "agent"]),
        ({"until": "2001-01-01"}, []),
        ({"subject_id": "not an id"}, []),
    ]:
        assert [entry.by for entry in get_changelist(auditor, **filters).result_list] == names

    monkeypatch.setattr(AccessAdmin, "list_per_page", 2)
    second_page = get_changelist(auditor, before=get_changelist(auditor).next_key)
    assert ([entry.by for entry in second_page.result_list], second_page.next_key) == (
        ["agent"],
        None,
    )


def test_after_an_erasure_an_entry_keeps_the_actor_but_not_the_subjects_key(
    auditor, support, thread_url
):
    support.open(thread_url)
    muniment.erase("customer-1", reason="Asked.", by="officer")
    page = auditor.get(get_admin_url("archive_access_changelist"))
    assert "agent Read A dispute or complaint No longer stored" in get_table_text(page)
    assert "customer-1" not in get_page_text(page)


def test_the_log_shows_one_organization_at_a_time(auditor, thread):
    other_call = record_exchange(build_request(build_user_message("Hello")), org="other")
    muniment.evidence(other_call.id, by="them", purpose="audit")
    muniment.evidence(thread.attempts.get().id, by="us", purpose="audit")
    assert (
        auditor.get(get_admin_url("archive_access_changelist", organization="other")).status_code
        == 404
    )

    grant(auditor.user, AUDITORS, Organization.objects.get(slug="other"))
    other_subject = Subject.objects.get(organization__slug="other")
    for filters, name in [
        ({}, "us"),
        ({"organization": "other"}, "them"),
        ({"subject_id": other_subject.id}, "them"),
    ]:
        assert [entry.by for entry in get_changelist(auditor, **filters).result_list] == [name]
    assert (
        get_changelist(auditor, organization="other", by="x").unfiltered_query_string
        == "?organization=other"
    )
