"""`evidence.shown`, and the phrase matcher behind it."""

import base64
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import muniment
from archive.search.phrases import Phrase, fold_text
from tests.chat import (
    build_assistant_message,
    build_request,
    build_system_message,
    build_user_message,
    record_exchange,
)


def check_phrase(request, phrase, **options):
    with muniment.record(request, thread="ticket-1", subject="customer-1", **options) as call:
        pass
    return muniment.evidence(call.id).shown(phrase)


@pytest.mark.parametrize(
    ("text", "phrase", "match"),
    [
        ("I paid €82.40.", "82.40", "82.40"),
        ("I paid €\u00a082.40", "€82.40", "€\u00a082.40"),
        ("a  cracked\n base", "CRACKED BASE", "cracked\n base"),
        ("Hauptstraße 5", "HAUPTSTRASSE", "Hauptstraße"),
        ("au cafe\u0301 noir", "CAFÉ", "cafe\u0301"),
        ("İSTANBUL'da", "istanbul", "İSTANBUL"),
        ("ΟΔΟΣ 3", "οδος", "ΟΔΟΣ"),
        ("金額は８２．４０円", "82.40", "８２．４０"),
        ("我的订单 号是", "订单号", "订单 号"),
        ("I don’t know", "don't", "don’t"),
        ("re\u00adfund now", "refund", "re\u00adfund"),
        ("IBAN DE89 3704 0044.", "de8937040044", "DE89 3704 0044"),
        ('{"note": "\\u20ac82.40\\ndue"}', "€82.40 due", "€82.40\ndue"),
        ("182.40 less 82.40", "82.40", "82.40"),
        ("a\0b", "A\0B", "a\0b"),
    ],
)
def test_a_phrase_is_found_however_it_is_written(text, phrase, match):
    assert Phrase(phrase).find(text).match == match


@pytest.mark.parametrize(
    ("text", "phrase", "near"),
    [
        ("It is 82.40 EUR", "€82.40", "82.40"),
        ("Es sind 82,40 €", "82.40", "82,40"),
        ('{"amount": 82.4}', "82.40", "82.4"),
        ("total 1.082,40", "$1,082.40", "1.082,40"),
        ("total 182.40", "82.40", "82.40"),
        ("the car tax", "art", "ar t"),
        ("au café", "cafe", "café"),
        ("it has a craked base, sadly", "cracked base", "craked base"),
    ],
)
def test_similar_text_is_a_near_match(text, phrase, near):
    assert Phrase(phrase).find(text) is None
    assert near in Phrase(phrase).find_near_match(text)[1].match


def test_a_match_deep_in_a_long_text_is_quoted_whole():
    text = "Maße " * 3000 + "Fuß" + " " * 3000 + "weg!" + "x" * 3000
    excerpt = Phrase("fuss weg").find(text)
    assert (excerpt.before[-5:], excerpt.match.split(), excerpt.after[0]) == (
        "Maße ",
        ["Fuß", "weg"],
        "!",
    )


def test_another_figure_is_not_near():
    assert Phrase("82.40").find_near_match("I can refund 64.00, or 82.45") is None


@given(st.text(), st.text(min_size=1), st.text(), st.sampled_from(["NFC", "NFD"]))
def test_any_words_of_a_text_are_found_in_it(before, middle, after, form):
    if fold_text(middle) and not unicodedata.combining(fold_text(middle)[0]):
        text = unicodedata.normalize(form, f"{before} | {middle} | {after}")
        assert fold_text(Phrase(middle).find(text).match) == fold_text(middle)


def test_each_match_has_its_location(commits, text_tier):
    arguments = json.dumps({"amount": "€82.40"})
    call = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": arguments}}
    tool = {"type": "function", "function": {"name": "refund", "description": "Up to €82.40"}}
    request = build_request(
        build_system_message("Never pay over €82.40"),
        build_user_message("Hello"),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": json.dumps({"paid": arguments})},
        build_user_message([{"type": "text", "text": "Was it €82.40?"}]),
        tools=[tool],
    )
    result = check_phrase(request, "€82.40")
    assert result.verdict == "found"
    assert [(match.where, match.seq) for match in result.places] == [
        ("the system text", None),
        ("message 2", 2),
        ("message 3", 3),
        ("message 4", 4),
        ("the tools parameter", None),
    ]


@pytest.mark.parametrize(
    ("api", "request_"),
    [
        (
            "anthropic.messages",
            {"system": "Cap: 82.40", "messages": [build_user_message("Hi")], "max_tokens": 9},
        ),
        ("openai.responses", {"instructions": "Cap: 82.40", "input": "Hi"}),
    ],
)
def test_system_text_is_searched_in_every_format(commits, api, request_):
    result = check_phrase({"model": "m", **request_}, "82.40", api=api)
    assert [match.where for match in result.places] == ["the system text"]


def test_the_reply_and_dropped_history_are_not_input(commits):
    record_exchange(build_request(build_user_message("I paid 82.40")), "Noted.")
    later = record_exchange(
        build_request(build_assistant_message("Noted."), build_user_message("How much?")), "82.40"
    )
    result = muniment.evidence(later.id).shown("82.40")
    assert (result.verdict, result.places, result.near) == ("absent", (), ())


def test_provider_parameters_are_not_input(commits):
    request = build_request(build_user_message("Hi"), metadata={"amount": "8240"}, max_tokens=8240)
    result = check_phrase(request, "8240")
    assert result.verdict == "absent"
    assert [match.where for match in result.near] == ["the metadata parameter"]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": "https://example.com/receipt.png"}},
        {"type": "file", "file": {"file_id": "file-1"}},
        {"type": "input_audio", "input_audio": {"data": "8240" * 100, "format": "wav"}},
        {"type": "vendor_blob", "bytes": base64.b64encode(b"\0" * 300).decode()},
    ],
)
def test_the_verdict_is_never_absent_beside_a_file(commits, part):
    request = build_request(build_user_message([part, {"type": "text", "text": "My receipt"}]))
    result = check_phrase(request, "8240")
    assert (result.verdict, result.near) == ("unknown", ())
    assert any("message 1" in cause for cause in result.unsearched)
    assert check_phrase(request, "my receipt").verdict == "found"


def test_the_verdict_is_never_absent_while_the_provider_holds_the_history(commits):
    options = {"thread": "ticket-1", "subject": "customer-1", "api": "openai.responses"}
    with muniment.record({"model": "m", "input": "I paid 82.40"}, **options) as first:
        first.settle({"id": "resp_1", "output": []})
    request = {"model": "m", "input": "How much?", "previous_response_id": "resp_1"}
    with muniment.record(request, **options) as second:
        pass
    evidence = muniment.evidence(second.id)
    assert evidence.shown("82.40").verdict == "unknown"
    assert evidence.continues.id == first.id


def test_the_verdict_is_unknown_without_text(commits, set_tier):
    set_tier("fingerprint")
    assert check_phrase(build_request(build_user_message("82.40")), "82.40").verdict == "unknown"


@pytest.mark.parametrize("phrase", ["", " \n", "\u200b", None])
def test_a_blank_phrase_is_rejected(commits, phrase):
    with pytest.raises(muniment.InvalidRequest, match="must be a string"):
        check_phrase(build_request(build_user_message("Hi")), phrase)
