"""Invalid input is refused with its cause, before anything is written."""

import pytest

import muniment
from lineage.models import Organization, Subject
from tests.chat import build_assistant_message, build_request, build_user_message, record_exchange
from tests.sql import dump_all_rows


def build_nested_list(levels):
    value = 1
    for _ in range(levels):
        value = [value]
    return value


def build_circular_message():
    message = build_user_message("Hi")
    message["self"] = message
    return message


INVALID_REQUESTS = {
    "not a mapping": (lambda: [build_user_message("Hi")], "mapping"),
    "no messages": (lambda: {"model": "gpt-4o"}, "messages"),
    "messages as text": (lambda: {"model": "m", "messages": "Hi"}, "messages"),
    "a generator": (
        lambda: {"model": "m", "messages": iter([build_user_message("Hi")])},
        "messages",
    ),
    "a message as text": (lambda: build_request(build_user_message("Hi"), "Hello"), r"\[1\]"),
    "no role": (lambda: build_request({"content": "Hi"}), "role"),
    "not JSON": (lambda: build_request(build_user_message(b"Hi")), "bytes"),
    "NaN": (lambda: build_request(build_user_message("Hi"), temperature=float("nan")), "JSON"),
    "circular": (lambda: build_request(build_circular_message()), "contains itself"),
    "deep parameter": (
        lambda: build_request(build_user_message("Hi"), vendor=build_nested_list(200)),
        "200 levels",
    ),
    "deep message": (
        lambda: build_request({**build_user_message("Hi"), "vendor": build_nested_list(198)}),
        "200 levels",
    ),
    "very deep": (
        lambda: build_request(build_user_message("Hi"), vendor=build_nested_list(100_000)),
        "200 levels",
    ),
    "too many": (lambda: build_request(*[build_user_message("Hi")] * 20_001), "20,000 items"),
    "too large": (lambda: build_request(build_user_message("x" * 2**26)), "64 MiB"),
}


@pytest.mark.parametrize("tier", ["full", "fingerprint"])
@pytest.mark.parametrize("name", INVALID_REQUESTS)
def test_a_malformed_or_oversized_request_is_refused(commits, set_tier, tier, name):
    set_tier(tier)
    build, cause = INVALID_REQUESTS[name]
    with pytest.raises(muniment.InvalidRequest, match=cause):
        record_exchange(build())
    assert not Organization.objects.exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"thread": ""}, "thread key is empty"),
        ({"thread": "x" * 256}, "255 characters"),
        ({"thread": "a\0b"}, "NUL"),
        ({"subject": "\ud83d"}, "surrogate"),
        ({"subject": None}, "subject key must be a string"),
        ({"org": "../other"}, "slug"),
        ({"api": "openai"}, "openai.chat"),
        ({"labels": {"a\0": "b"}}, "NUL"),
        ({"labels": ["vip"]}, "mapping"),
        ({"promt_version": "7"}, "promt_version"),
        ({"retrieved": ["1"]}, "sequence numbers"),
        ({"assembly_config": {1j}}, "JSON"),
    ],
)
def test_an_invalid_argument_is_refused(commits, options, cause):
    with pytest.raises(muniment.InvalidRequest, match=cause):
        record_exchange(build_request(build_user_message("Hi")), **options)
    assert not Organization.objects.exists()


def test_an_invalid_message_after_a_stored_history_is_refused(commits):
    record_exchange(build_request(build_user_message("Hi")), "Hello")
    before = dump_all_rows()
    with pytest.raises(muniment.InvalidRequest, match=r"\[2\]"):
        record_exchange(
            build_request(build_user_message("Hi"), build_assistant_message("Hello"), 42)
        )
    assert dump_all_rows() == before


def test_a_thread_of_another_subject_is_refused(commits):
    record_exchange(build_request(build_user_message("Hi")))
    with pytest.raises(muniment.InvalidRequest, match="another subject"):
        record_exchange(
            build_request(build_user_message("Hi")), subject="customer-2", labels={"order": "1"}
        )
    assert [(s.key, s.threads.get().labels) for s in Subject.objects.all()] == [("customer-1", {})]


def test_input_at_the_limits_is_recorded(commits, set_tier):
    set_tier("lean")
    request = build_request(
        {**build_user_message("Hi"), "vendor": build_nested_list(197)},
        *[build_user_message("yes")] * 19_999,
        vendor=build_nested_list(199),
    )
    call = record_exchange(request, thread="x" * 255)
    assert muniment.evidence(call.id).request == request
