import json
from datetime import timedelta

from django.utils import timezone

import muniment
from archive import retention
from archive.models import Access
from lineage.models import Subject, Thread
from muniment.console import call_filters, message_scan
from muniment.console.calls import CallAdmin
from muniment.models.grants import AUDITORS
from tests.chat import build_request, build_user_message, record_exchange
from tests.console.pages import (
    CALL_LIST_URL,
    SEARCH_URL,
    THREAD_LIST_URL,
    get_call_url,
    get_main_text,
    get_thread_url,
)
from tests.sql import dump_all_rows
from tests.staff import create_staff_client


def get_hits(page):
    return [(message.thread.key, message.seq) for message, _ in page.context["hits"]]


def format_day(offset):
    return (timezone.localdate() + timedelta(days=offset)).isoformat()


def test_search_finds_rows_by_key_label_or_id(support):
    labels = {"labels": {"order": "LH-20931"}, "subject_labels": {"email": "Zoë@Example.com"}}
    call = record_exchange(build_request(build_user_message("Hi")), **labels)
    for query, expected in [
        ("customer-1", "Subjects customer-1 in default ticket-1"),
        (" zoë@example.COM ", "Subjects customer-1"),
        ("TICKET-1", "Threads ticket-1"),
        ("20931", "Threads ticket-1"),
        (call.recorded.thread.id, "Threads ticket-1"),
        (str(call.id), "Call 1 of ticket-1"),
        ("chatcmpl-1", "Call 1 of ticket-1"),
    ]:
        assert expected in get_main_text(support.open(SEARCH_URL, {"q": query}))
    assert "Threads ticket-1" in get_main_text(
        support.open(SEARCH_URL, {"q": "ticket-1", "since": format_day(-30)})
    )
    for query in ("email", "%", "_"):
        assert "No key, label or id matches." in get_main_text(
            support.open(SEARCH_URL, {"q": query})
        )


def test_the_purpose_prompt_does_not_resend_a_phrase_with_nul(support):
    record_exchange(build_request(build_user_message("a\0b")))
    prompts = [support.post(SEARCH_URL, {"q": query}).context["form"] for query in ("ab", "a\0b")]
    assert [prompt.initial["resend"] for prompt in prompts] == [True, False]


def test_an_expired_call_is_found_by_its_id(support):
    call = record_exchange(build_request(build_user_message("Hi")))
    Thread.objects.update(active_at=timezone.now() - timedelta(days=10))
    retention.sign_schedule(by="officer", payload_days=1, text_days=2)
    assert sum(retention.expire_text()) == 1
    text = get_main_text(support.open(SEARCH_URL, {"q": str(call.id)}))
    assert "The text of this call has expired. It was call 1 of ticket-1" in text


def test_labels_are_searched_only_by_those_who_may_read_them(support):
    record_exchange(
        build_request(build_user_message("Hi")),
        labels={"order": "LH-1"},
        subject_labels={"email": "a@example.com"},
    )
    assert "Nothing matches" in get_main_text(
        create_staff_client(AUDITORS).open(SEARCH_URL, {"q": "LH-1"})
    )
    Subject.objects.update(restricted=True)
    for query in ("LH-1", "a@example.com", "Hi"):
        assert "ticket-1" not in get_main_text(support.open(SEARCH_URL, {"q": query}))


def test_a_phrase_is_found_in_any_case_or_script_and_in_tool_calls(support):
    function = {"name": "ship", "arguments": json.dumps({"to": "Київ"})}
    reply = {"role": "assistant", "tool_calls": [{"id": "c", "function": function}]}
    record_exchange(
        build_request(build_user_message("Доставка в КИЇВ"), build_user_message("a\0b")), reply
    )
    record_exchange(build_request(build_user_message("київ")), org="other")

    page = support.open(SEARCH_URL, {"q": "київ"})
    assert get_hits(page) == [("ticket-1", 1), ("ticket-1", 3)]
    assert f"Searched all 3 messages that you may read from {format_day(-30)}." in get_main_text(
        page
    )
    assert get_hits(support.open(SEARCH_URL, {"q": "A\0B"})) == [("ticket-1", 2)]


def test_a_phrase_is_searched_within_a_subject_a_thread_or_dates(support):
    call = record_exchange(build_request(build_user_message("lamp")))
    record_exchange(build_request(build_user_message("lamp")), thread="ticket-2")
    record_exchange(
        build_request(build_user_message("lamp")), thread="ticket-3", subject="customer-2"
    )

    def search_thread_keys(**scope):
        return sorted(key for key, _ in get_hits(support.open(SEARCH_URL, {"q": "lamp", **scope})))

    assert search_thread_keys(thread=call.recorded.thread.id) == ["ticket-1"]
    assert search_thread_keys(subject=call.recorded.thread.subject_id) == ["ticket-1", "ticket-2"]
    assert len(search_thread_keys(since=format_day(0), until=format_day(0))) == 3
    assert search_thread_keys(until=format_day(-1)) == search_thread_keys(since=format_day(1)) == []


def test_searching_further_misses_and_repeats_nothing(support, monkeypatch):
    for name, limit in {"FIRST_PASS_MESSAGES": 1, "LATER_PASS_MESSAGES": 20, "MAX_HITS": 2}.items():
        monkeypatch.setattr(message_scan, name, limit)
    for number in range(4):
        record_exchange(
            build_request(build_user_message("lamp"), build_user_message("a lamp")),
            "the lamp",
            thread=f"ticket-{number}",
        )

    form_data = {"q": "lamp", "since": format_day(-1)}
    page = support.open(SEARCH_URL, form_data)
    assert "Searched 2 messages" in get_main_text(page)
    results = get_hits(page)
    while progress := page.context["progress"]:
        page = support.open(SEARCH_URL, form_data | progress.initial)
        results += get_hits(page)
    assert sorted(results) == [
        (f"ticket-{number}", seq) for number in range(4) for seq in (1, 2, 3)
    ]
    assert "Searched all 12 messages" in get_main_text(page)


def test_a_search_is_logged_and_its_phrase_is_kept_nowhere(support):
    call = record_exchange(build_request(build_user_message("a Needle")))
    page = support.open(SEARCH_URL, {"q": "nEEdle"})
    assert get_hits(page) == [("ticket-1", 1)]
    assert Access.objects.filter(action="search", thread_id=call.recorded.thread.id).exists()
    assert page.content.count(b"nEEdle") == 1  # In the box, and in no link.
    assert "nEEdle" not in f"{dump_all_rows()}{dict(support.session)}"


def test_calls_are_filtered_by_status_model_date_and_utilisation(support):
    ok = record_exchange(build_request(build_user_message("Hi")), context_window=20)
    unsettled = muniment.record(
        {**build_request(build_user_message("Hi")), "model": "o3"}, thread="t", subject="s"
    )
    unsettled.begin()
    record_exchange(build_request(build_user_message("Hi")), org="other")

    def list_call_ids(query):
        return [
            call.id for call in support.open(f"{CALL_LIST_URL}?{query}").context["cl"].result_list
        ]

    assert (
        list_call_ids("")
        == list_call_ids(f"since={format_day(0)}&until={format_day(0)}")
        == [unsettled.id, ok.id]
    )
    assert list_call_ids("status=sent") == list_call_ids("model=o3") == [unsettled.id]
    assert list_call_ids("utilisation_from=50&utilisation_to=60") == [ok.id]
    assert list_call_ids(f"thread={ok.recorded.thread.id}") == [ok.id]
    assert list_call_ids(f"until={format_day(-1)}") == list_call_ids("organization=other") == []
    assert "Enter a valid date" in get_main_text(support.open(f"{CALL_LIST_URL}?since=soon"))


def test_a_list_pages_through_every_organization_in_order(commits, admin_client, monkeypatch):
    monkeypatch.setattr(CallAdmin, "list_per_page", 2)
    calls = [
        record_exchange(build_request(build_user_message("Hi")), org=org).id for org in "aabab"
    ]
    listed, query = [], "?"
    while query:
        rows = admin_client.get(CALL_LIST_URL + query).context["cl"]
        listed += [call.id for call in rows.result_list]
        query = rows.older
    assert listed == calls[::-1]


def test_a_filter_without_an_index_says_how_far_back_it_looked(support, monkeypatch):
    monkeypatch.setattr(call_filters, "MAX_EXAMINED_CALLS", 1)
    calls = [
        record_exchange({**build_request(build_user_message("Hi")), "model": model}).id
        for model in "ababa"
    ]
    results, query = [], "?model=a"
    while query:
        page = support.open(CALL_LIST_URL + query)
        results.append([call.id for call in page.context["cl"].result_list])
        query = page.context["cl"].beyond_horizon
        assert ("Look further back" in get_main_text(page)) == bool(query)
    assert results == [[calls[4]], [calls[2]], [calls[0]]]


def test_invalid_parameters_never_cause_a_server_error(support):
    call = record_exchange(build_request(build_user_message("Hi")))
    huge = "9" * 30
    for url in (
        CALL_LIST_URL,
        THREAD_LIST_URL,
        SEARCH_URL,
        get_thread_url(call),
        get_call_url(call),
        get_call_url(call, "diff"),
    ):
        for value in ("-1", huge, "²", "9999-12-31"):
            names = ["p", "page", "message", "with", "since", "until", "slower_than", "subject"]
            for query in (f"{name}={value}" for name in names):
                assert support.open(f"{url}?{query}").status_code < 500, query
    for form in ({"q": " "}, {"q": "x" * 501}, {"q": "x", "until": "0001-01-01"}):
        assert "errorlist" in support.open(SEARCH_URL, form).content.decode()


def test_an_empty_list_explains_how_to_record_data(support):
    assert "muniment.wrap" in get_main_text(support.open(THREAD_LIST_URL))
