import hashlib
import json

import pytest

import muniment
from muniment.models.grants import SUPPORT
from tests.chat import (
    build_assistant_message,
    build_request,
    build_system_message,
    build_user_message,
    record_exchange,
)
from tests.console.pages import get_call_url, get_main_text, get_thread_url
from tests.staff import create_staff_client

REQUEST = build_request(
    build_system_message("Be brief."), build_user_message("Où est mon colis ?"), temperature=0.2
)


def test_the_page_shows_the_proven_input_and_the_outcome(support):
    call = record_exchange(REQUEST, "En route.")
    muniment.amend(call.id, source="billing", cache_read_tokens=7)
    text = get_main_text(support.open(get_call_url(call)))
    assert "Input archived" in text
    assert text.index("Be brief.") < text.index("Où est mon colis ?") < text.index("En route.")
    assert "temperature 0.2" in text
    assert "gpt-4o Alias Model reported gpt-4o-2024-08-06" in text
    assert "Read from cache 7" in text
    assert "by billing" in text


def test_a_pinned_model_is_no_alias(support):
    call = record_exchange({**REQUEST, "model": "gpt-4o-2024-08-06"})
    assert "Alias" not in get_main_text(support.open(get_call_url(call)))


def test_a_missing_payload_is_reported_beside_the_rebuilt_input(support, archive_dir):
    call = record_exchange(REQUEST)
    next(archive_dir.rglob(str(call.id))).unlink()
    text = get_main_text(support.open(get_call_url(call)))
    assert "Input rebuilt" in text
    assert "The archived object is missing." in text


def test_the_json_is_what_the_digest_was_taken_over(support):
    call = record_exchange(REQUEST)
    body = support.open(get_call_url(call, "request")).content
    assert json.loads(body) == REQUEST
    assert hashlib.sha256(body).hexdigest() in get_main_text(support.open(get_call_url(call)))
    assert support.open(get_call_url(call, "response")).json()["id"] == "chatcmpl-1"


@pytest.mark.parametrize("tier", ["full", "fingerprint"])
def test_a_reconstruction_is_checked(commits, set_tier, tier):
    set_tier(tier)
    call, support = record_exchange(REQUEST), create_staff_client(SUPPORT)
    for pasted, verdict in [
        (json.dumps(REQUEST, indent=2, ensure_ascii=False), "This is the input."),
        (json.dumps({**REQUEST, "temperature": 1}), "Only the messages match."),
        (json.dumps(REQUEST["messages"]), "Only the messages match."),
        (json.dumps(build_request(build_user_message("Other"))), "This is not the input."),
        ("NaN", "This is not the input."),
        ("{'model': 1}", "This is not JSON."),
        ("[" * 100_000, "nested too deeply"),
    ]:
        assert verdict in get_main_text(
            support.open(get_call_url(call), {"reconstruction": pasted})
        )


def test_an_absent_phrase_is_traced_to_the_omitted_messages(support):
    record_exchange(build_request(build_user_message("I paid €82.40")), "Noted.")
    call = record_exchange(
        build_request(build_assistant_message("Noted."), build_user_message("About 82,4?")),
        "It was €82.40.",
    )
    text = get_main_text(support.open(get_call_url(call), {"phrase": "€82.40"}))
    assert "Absent." in text
    assert "the figure, written differently About 82,4?" in text
    assert "Left out I paid €82.40 The application did not send it." in text
    assert "It was €82.40. It is this call's own reply." in text


def test_a_diff_shows_what_changed(support):
    tool = {"type": "function", "function": {"name": "refund"}}
    record_exchange(
        build_request(
            build_system_message("Refund up to 100 euros."),
            build_user_message("One"),
            temperature=0,
        ),
        "Two",
    )
    later = record_exchange(
        build_request(
            build_system_message("Refund up to 50 euros."),
            build_assistant_message("Two"),
            build_user_message("Three"),
            tools=[tool],
        )
    )
    page = support.open(get_call_url(later, "diff"))
    comparison = page.context["comparison"]
    assert [passage.text for passage in comparison.dropped] == ["One"]
    assert [passage.text for passage in comparison.added] == ["Two", "Three"]
    assert {change.name for change in comparison.changes} == {"System text", "temperature", "tools"}
    assert b"<del>100 </del>" in page.content
    assert b"<ins>50 </ins>" in page.content


def test_a_retry_is_compared_with_the_last_other_input(support):
    record_exchange(build_request(build_user_message("One")), "Two")
    request = build_request(
        build_user_message("One"), build_assistant_message("Two"), build_user_message("Three")
    )
    with muniment.record(request, thread="ticket-1", subject="customer-1") as failed:
        pass
    retry = record_exchange(request)
    assert support.open(get_call_url(retry, "diff")).context["earlier"].number == 1

    page = support.open(f"{get_call_url(retry, 'diff')}?with={failed.id}")
    assert "The two requests are identical." in get_main_text(page)
    assert page.context["comparison"].changes == []


def test_calls_of_two_threads_are_compared_by_content(support):
    first = record_exchange(build_request(build_user_message("Same"), build_user_message("Old")))
    second = record_exchange(
        build_request(build_user_message("New"), build_user_message("Same")),
        thread="ticket-2",
        subject="customer-2",
    )
    support.open(get_call_url(first))
    page = support.open(f"{get_call_url(second, 'diff')}?with={first.id}")
    comparison = page.context["comparison"]
    assert (comparison.kept_count, comparison.dropped[0].text, comparison.added[0].text) == (
        1,
        "Old",
        "New",
    )


def test_another_organizations_call_cannot_be_compared(support):
    own_call = record_exchange(REQUEST)
    foreign_call = record_exchange(build_request(build_user_message("Theirs")), org="other")
    assert "no such call" in get_main_text(
        support.open(f"{get_call_url(own_call, 'diff')}?with={foreign_call.id}")
    )


def test_real_traffic_in_every_format_can_be_read_and_checked_for_a_phrase(support, json_lines):
    for line in json_lines("exchanges.jsonl"):
        options = {"thread": line["conversation"], "subject": "customer-1", "api": line["api"]}
        with muniment.record(line["request"], **options) as call:
            if "json" in line["content_type"]:
                call.settle(json.loads(line["response"]))
        texts = [each.text for each in muniment.evidence(call.id).passages if each.text]
        phrase = " ".join(texts[-1].split()[:4]).upper()[:500]
        assert "Found." in get_main_text(support.open(get_call_url(call), {"phrase": phrase})), (
            line["name"]
        )
        assert get_call_url(call) in support.open(get_thread_url(call)).content.decode()
