import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from lineage.models import Amendment, Attempt, Message, Subject
from tests.api.clients import HELLO, ApiClient, format_problem
from tests.chat import build_assistant_message, build_completion, build_request, build_user_message
from tests.sql import dump_all_rows


def test_a_call_is_recorded_settled_and_proven(text_tier, api_client):
    request = build_request(
        build_user_message("nul \0, \\u0000, \ud83d"), z=1.0, a={"2": 10**30, "\ud800": None}
    )
    recorded = api_client.record(request, assembly_revision="abc123", labels={"order": 4812})
    assert (recorded.status_code, recorded.json()["status"]) == (201, "sent")
    call = f"calls/{recorded.json()['id']}"

    response = build_completion("half \ud83d")
    assert api_client.post(f"{call}/settle", {"response": response}).json()["status"] == "ok"

    evidence = api_client.get(call).json()
    assert json.dumps(evidence["request"]) == json.dumps(request)
    assert evidence["response"] == response
    assert evidence["basis"] == {"full": "archived", "lean": "rebuilt"}[text_tier]
    assert evidence["assembly_revision"] == "abc123"
    assert (
        hashlib.sha256(api_client.get(f"{call}/request").content).hexdigest() == evidence["digest"]
    )
    messages = api_client.get(f"threads/{evidence['thread_id']}/messages").json()["items"]
    assert [message["text"] for message in messages] == ["nul \0, \\u0000, \ud83d", "half \ud83d"]


def test_shown_reports_whether_the_input_had_a_phrase(api_client):
    call = api_client.record_and_settle(build_request(build_user_message("I paid €82.40")))
    path = f"calls/{call['id']}/shown"
    result = api_client.post(path, {"phrase": "82.40"}).json()
    assert (result["verdict"], result["places"][0]["seq"]) == ("found", 1)
    assert api_client.post(path, {"phrase": "refund"}).json()["verdict"] == "absent"


def test_history_that_is_sent_again_is_stored_once(api_client):
    api_client.record_and_settle(build_request(build_user_message("One")), "Two")
    api_client.record_and_settle(
        build_request(
            build_user_message("One"), build_assistant_message("Two"), build_user_message("Three")
        ),
        "Four",
    )
    assert [message.text for message in Message.objects.all()] == ["One", "Two", "Three", "Four"]


def test_real_requests_round_trip_exactly(api_client, json_lines):
    for number, exchange in enumerate(json_lines("exchanges.jsonl")):
        recorded = api_client.record(exchange["request"], api=exchange["api"], thread=f"t{number}")
        assert recorded.status_code == 201, (exchange["name"], recorded.json())
        proven = api_client.get(f"calls/{recorded.json()['id']}/request").json()
        assert json.dumps(proven) == json.dumps(exchange["request"])


def test_the_fingerprint_tier_checks_a_reconstruction(set_tier, commits):
    set_tier("fingerprint")
    api_client = ApiClient("acme")
    call = f"calls/{api_client.record_and_settle()['id']}"
    assert api_client.get(call).json()["request"] is None
    assert format_problem(api_client.get(f"{call}/request")).startswith(
        "404 The fingerprint tier keeps no text"
    )
    assert api_client.post(f"{call}/matches", {"request": HELLO}).json() == {"matches": True}
    assert api_client.post(
        f"{call}/matches", {"request": build_request(build_user_message("Hi"))}
    ).json() == {"matches": False}


def test_a_truncated_stream_stores_the_events_received(api_client):
    call = f"calls/{api_client.record().json()['id']}"
    events = [{"choices": [{"index": 0, "delta": {"content": word}}]} for word in ("Re", "fund")]
    assert api_client.post(f"{call}/settle", {"events": events}).json()["status"] == "incomplete"
    assert Message.objects.last().text == "Refund"
    assert api_client.get(call).json()["usage"]["output_tokens"] is None


def test_a_reported_failure_is_kept_without_credentials(api_client):
    call = f"calls/{api_client.record().json()['id']}"
    secret = "sk-" + "a1B2c3D4" * 5
    api_client.post(f"{call}/settle", {"failure": "timeout", "error": f"no answer for {secret}"})
    evidence = api_client.get(call).json()
    assert (evidence["status"], "no answer" in evidence["error"]) == ("timeout", True)
    assert secret not in dump_all_rows()


def test_a_nan_in_a_response_still_gives_json(api_client):
    call = f"calls/{api_client.record().json()['id']}"
    api_client.post(f"{call}/settle", {"response": build_completion("Hi", score=float("nan"))})
    assert api_client.get(call).json()["response"]["score"] == "NaN"


def test_a_retry_with_the_same_key_records_once(api_client):
    first, second = api_client.record(idempotency_key="k1"), api_client.record(idempotency_key="k1")
    assert (first.status_code, second.status_code, first.json()) == (201, 200, second.json())
    assert "another request" in format_problem(
        api_client.record(build_request(build_user_message("Other")), idempotency_key="k1")
    )
    assert "another subject" in format_problem(
        api_client.record(idempotency_key="k1", subject="customer-2")
    )
    assert Attempt.objects.count() == 1
    assert api_client.record(idempotency_key="k2").status_code == 201


def test_retries_that_race_record_once(api_client):
    def send_retry(client):
        try:
            return client.record(idempotency_key="k1").status_code
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as threads:
        statuses = sorted(threads.map(send_retry, [ApiClient("acme") for _ in range(6)]))
    assert statuses.count(201) == Attempt.objects.count() == 1
    assert set(statuses) <= {200, 201, 409}


@pytest.mark.parametrize("tier", ["full", "fingerprint"])
def test_settling_twice_is_idempotent_unless_the_outcome_differs(set_tier, commits, tier):
    set_tier(tier)
    api_client = ApiClient("acme")
    settle = f"calls/{api_client.record_and_settle(reply='Hi')['id']}/settle"
    assert api_client.post(settle, {"response": build_completion("Hi")}).status_code == 200
    assert (
        format_problem(api_client.post(settle, {"response": build_completion("Bye", id="other")}))[
            :3
        ]
        == "409"
    )
    assert format_problem(api_client.post(settle, {"failure": "error"}))[:3] == "409"
    assert Message.objects.count() == (2 if tier == "full" else 0)


def test_an_amendment_delivered_twice_counts_once(api_client):
    call = f"calls/{api_client.record_and_settle()['id']}"
    amendment = {"source": "billing", "facts": {"cache_read_tokens": 9}}
    assert (
        api_client.post(f"{call}/amendments", amendment).json()
        == api_client.post(f"{call}/amendments", amendment).json()
    )
    assert api_client.get(call).json()["usage"]["cache_read_tokens"] == 9
    assert Amendment.objects.count() == 1


VALID_BODY = {"thread": "t", "subject": "s", "request": HELLO}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('{"thread": ', "400 The body is not JSON: Expecting value (line 1, column 12)."),
        (b'{"thread": "\xe9"}', "400 The body is not UTF-8."),
        ("[" * 100_000, "400 The body is nested too deeply."),
        ("", "422 The body is required."),
        ("[]", "422 The body must be a JSON object."),
        ({**VALID_BODY, "org": "other"}, "422 org is not a known field."),
        ({"thread": "t", "request": HELLO}, "422 subject is required."),
        (
            {**VALID_BODY, "thread": "t" * 256},
            "422 thread: String should have at most 255 characters.",
        ),
        ({**VALID_BODY, "thread": "a\0"}, "422 The thread key contains a NUL"),
        ({**VALID_BODY, "subject": "\ud800"}, "422 subject: Input should be a valid string"),
        ({**VALID_BODY, "api": "other"}, "422 api: Input should be 'openai.chat'"),
        ({**VALID_BODY, "request": {"messages": "Hello"}}, "422 "),
        (
            {**VALID_BODY, "request": build_request(build_user_message("Hi"), top_p=float("nan"))},
            "422 The request cannot be",
        ),
        (
            {**VALID_BODY, "request": build_request(build_user_message("x" * 200_000))},
            "413 The body is over 200,000 bytes.",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_input_is_named_and_nothing_is_written(db, settings, body, expected):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 200_000
    assert format_problem(ApiClient("acme").post("calls", body)).startswith(expected)
    assert not Subject.objects.exists()


def test_a_byte_order_mark_changes_nothing(api_client):
    assert api_client.post("calls", json.dumps(VALID_BODY).encode("utf-8-sig")).status_code == 201


def test_a_wrong_path_or_method_is_a_problem_too(api_client):
    assert format_problem(api_client.get("cals")).startswith("404 The API has no such path")
    assert format_problem(api_client.get("calls")) == "405 This path takes only POST."
