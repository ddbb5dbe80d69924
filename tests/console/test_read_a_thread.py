import base64
import os

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

import muniment
from archive.models import Access
from lineage.assembly import history
from muniment.models.grants import AUDITORS
from tests.chat import build_assistant_message, build_request, build_user_message, record_exchange
from tests.console.pages import (
    CALL_LIST_URL,
    THREAD_LIST_URL,
    get_call_url,
    get_main_text,
    get_thread_url,
)
from tests.staff import create_staff_client

THREAD_KEYS = {"thread": "ticket-1", "subject": "customer-1"}


def build_attachment(media_type, content):
    url = f"data:{media_type};base64,{base64.b64encode(content).decode()}"
    return build_user_message([{"type": "image_url", "image_url": {"url": url}}])


def record_long_thread(length, **options):
    messages = [
        (build_user_message, build_assistant_message)[seq % 2](f"Message number {seq + 1}.")
        for seq in range(length)
    ]
    return record_exchange(build_request(*messages, build_user_message("And now?")), **options)


def test_failures_edits_deletions_and_branches_are_listed_in_order(support):
    with (
        pytest.raises(TimeoutError),
        muniment.record(build_request(build_user_message("Tuesday?")), **THREAD_KEYS),
    ):
        raise TimeoutError("too slow")
    record_exchange(build_request(build_user_message("Tuesday?")), "Maybe.")
    call = record_exchange(build_request(build_user_message("Tuesday?")), "Yes.")
    history.edit(1, "Thursday?", **THREAD_KEYS)
    history.hide(3, **THREAD_KEYS)

    text = get_main_text(support.open(get_thread_url(call)))
    expected = ["Replaced by #4", "Tuesday?", "Call 1 brought no reply. TimeoutError", "Maybe."]
    expected += ["Branches from #1", "Deleted", "Yes.", "Edit of #1", "Thursday?"]
    offsets = [text.index(each) for each in expected]
    assert offsets == sorted(offsets)


def test_choosing_a_reply_marks_what_it_was_shown(support):
    record_exchange(build_request(build_user_message("One")), "Two")
    call = record_exchange(
        build_request(build_assistant_message("Two"), build_user_message("Three")), "Four"
    )
    record_exchange(
        build_request(
            build_assistant_message("Two"),
            build_user_message("Three"),
            build_assistant_message("Four"),
            build_user_message("Five"),
        ),
        "Six",
    )

    page = support.open(f"{get_thread_url(call)}?call={call.id}")
    marks = [turn.mark.name for turn in page.context["turns"]]
    assert marks == ["left_out", "verbatim", "verbatim", "reply", "later", "later"]
    bars = [row.shown_path.split("v")[0] for row in page.context["chart"].rows]
    assert bars == ["M0.0 0H50.0", "M50.0 12H150.0", "M50.0 24H250.0"]


def test_a_call_of_another_thread_cannot_be_chosen(support):
    call, other = (
        record_exchange(build_request(build_user_message("Hi"))),
        record_exchange(build_request(build_user_message("Hi")), thread="ticket-2"),
    )
    assert support.open(f"{get_thread_url(call)}?call={other.id}").status_code == 404
    assert support.open(f"{get_thread_url(call)}?call=x").status_code == 404


def test_text_is_never_markup_and_nothing_in_it_is_hidden(support):
    remote = {"type": "image_url", "image_url": {"url": "https://example.com/pixel.png"}}
    hostile_text = "<script>alert(1)</script> a\0b \u202eevil"
    call = record_exchange(
        build_request(build_user_message([remote]), build_user_message(hostile_text)),
        "ends \ud83d",
        labels={"<b>": "<i>"},
    )

    for url in (get_thread_url(call), get_call_url(call)):
        page = support.open(url)
        assert "<script>alert(1)</script> a⟨U+0000⟩b ⟨U+202E⟩evil" in get_main_text(page)
        assert "ends ⟨U+D83D⟩" in get_main_text(page)
        for markup in (b"<script>alert", b'="https://example.com', b"<b>", b"<i>"):
            assert markup not in page.content


def test_a_large_image_and_long_texts_stay_out_of_the_page(support):
    image = os.urandom(5 * 2**20)
    call = record_exchange(
        build_request(
            build_attachment("image/png", image), build_user_message("語" * 400_000 + " the end")
        )
    )

    for url in (get_thread_url(call), get_call_url(call)):
        page = support.open(url)
        assert len(page.content) < 500_000
        entries = page.context["turns" if url == get_thread_url(call) else "entries"]
        reads = Access.objects.count()
        assert support.open(entries[0].parts[0].url).content == image
        assert support.open(entries[1].parts[0].url).content.endswith(b" the end")
        assert Access.objects.count() == reads + 2


def test_an_svg_image_is_only_downloaded(support):
    call = record_exchange(
        build_request(build_attachment("image/svg+xml", b"<svg onload='alert(1)'/>"))
    )
    (part,) = support.open(get_thread_url(call)).context["turns"][0].parts
    file = support.open(part.url)
    assert file["Content-Type"] == "application/octet-stream"
    assert file["Content-Disposition"].startswith("attachment")


def test_a_long_thread_opens_at_the_chosen_reply_with_no_more_queries(support):
    short, long = record_long_thread(4), record_long_thread(400, thread="ticket-2")
    support.open(get_thread_url(short))
    counts = []
    for call in (short, long):
        with CaptureQueriesContext(connection) as queries:
            page = support.open(f"{get_thread_url(call)}?call={call.id}")
            support.open(get_call_url(call))
        counts.append(len(queries))
    assert counts[0] == counts[1]
    assert "361–402 of 402" in get_main_text(page)
    assert "Message number 130." in get_main_text(
        support.open(f"{get_thread_url(long)}?message=130")
    )


def test_a_reply_without_lineage_says_what_is_not_known(support):
    call = record_exchange(
        build_request(
            build_user_message("Is it free?"),
            build_assistant_message("It is."),
            build_user_message("Good."),
        )
    )
    messages = get_thread_url(call).replace("change/", "messages/")
    text = get_main_text(support.open(f"{messages}2/"))
    assert "Is it free?" in text
    assert "Which of those turns were sent" in text
    assert support.open(f"{messages}4/").url == get_call_url(call)


def test_an_auditor_sees_metadata_and_no_content(commits):
    call = record_exchange(
        build_request(build_user_message("Secret"), user="Secret"),
        "Secret",
        labels={"order": "Secret"},
    )
    muniment.amend(call.id, source="Secret", note="Secret")
    auditor = create_staff_client(AUDITORS)
    for url in (THREAD_LIST_URL, CALL_LIST_URL, get_thread_url(call), get_call_url(call)):
        assert "ticket-1" in get_main_text(auditor.open(url))
        assert b"Secret" not in auditor.open(url).content
    assert auditor.open(get_call_url(call, "request")).status_code == 403
