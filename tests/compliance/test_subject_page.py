"""The list of subjects, a subject's page, and what all compliance lists have in common."""

from django.db import connection
from django.test.utils import CaptureQueriesContext

import muniment
from archive import holds, requests
from lineage.models import Subject
from muniment.console.subjects import SubjectAdmin
from tests.chat import build_request, build_user_message, record_exchange
from tests.staff import get_admin_url, get_page_text


def test_the_page_counts_the_records_and_shows_labels_only_to_readers(support, auditor, subject):
    url = get_admin_url("lineage_subject_change", subject.id)
    assert "2threads 4messages 2calls 2archived requests" in get_page_text(support.get(url))
    assert "ada@example.com" in support.get(url).text
    assert "ada@example.com" not in auditor.get(url).text


def test_paging_continues_even_if_the_last_listed_subject_has_been_erased(officer, monkeypatch):
    monkeypatch.setattr(SubjectAdmin, "list_per_page", 1)
    record_exchange(
        build_request(build_user_message("Hello")), thread="ticket-3", subject="customer-2"
    )
    first = officer.get(get_admin_url("lineage_subject_changelist")).context["cl"]
    muniment.erase(first.result_list[0], reason="Asked.", by="officer")
    second = officer.get(
        get_admin_url("lineage_subject_changelist", before=first.next_key)
    ).context["cl"]
    assert [subject.key for subject in first.result_list + second.result_list] == [
        "customer-2",
        "customer-1",
    ]
    assert (
        officer.get(get_admin_url("lineage_subject_changelist", before="nonsense")).status_code
        == 400
    )


def create_listed_subject(key):
    """Create a subject with `key` as every text, and return the URLs of pages that show it."""
    call = record_exchange(
        build_request(build_user_message("Hi"), model=key),
        thread=key,
        subject=key,
        subject_labels={key: key},
    )
    muniment.evidence(call.id, by=key, purpose="audit")
    hold = muniment.hold(thread=key, reason=key, by=key)
    holds.restrict(key, reason=key, by=key)
    rights_request = requests.receive(key, reason=key, by=key)
    subject = Subject.objects.get(key=key)
    list_names = ["lineage_subject", "muniment_dashboard", "archive_rightsrequest", "archive_hold"]
    return [
        *(
            get_admin_url(f"{name}_changelist")
            for name in [*list_names, "archive_restriction", "archive_access"]
        ),
        get_admin_url("lineage_subject_change", subject.id),
        get_admin_url("archive_rightsrequest_change", rights_request.id),
        get_admin_url("archive_rightsrequest_erase", thread=hold.thread_id),
        get_admin_url("archive_hold_release", hold.id),
    ]


def test_keys_and_reasons_are_escaped(officer):
    urls = create_listed_subject('"><img src=x> \u202e')
    for url in urls:
        body = officer.get(url).text
        assert "&lt;img src=x&gt;" in body, url
        assert "<img src=x" not in body, url
        assert "\u202e" not in body, url
    officer.post(urls[7], {"do": "erase", "key": '"><img src=x> ⟨U+202E⟩'})
    assert requests.about('"><img src=x> \u202e').get().status == "held"


def test_the_query_count_does_not_grow_with_the_rows(officer):
    def count_queries(url):
        with CaptureQueriesContext(connection) as captured:
            officer.get(url)
        return len(captured)

    urls = create_listed_subject("first")
    before = [count_queries(url) for url in urls]
    for number in range(3):
        create_listed_subject(f"another-{number}")
    assert [count_queries(url) for url in urls] == before
