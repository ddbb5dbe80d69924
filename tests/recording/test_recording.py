import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx2
import openai
import pytest
from openai.types.chat import ChatCompletion

import muniment
from lineage.models import Attempt, Message, Organization, Subject, Thread
from lineage.recording import writer
from tests.chat import (
    build_assistant_message,
    build_completion,
    build_request,
    build_user_message,
    record_exchange,
)
from tests.sql import dump_all_rows, run_sql

KEYS = {"thread": "ticket-1", "subject": "customer-1"}

pytestmark = pytest.mark.usefixtures("commits")


def test_an_attempt_stores_the_requested_and_reported_values():
    call = record_exchange(
        build_request(build_user_message("Hello")),
        provider="azure",
        assembly_revision="a1b2c3",
        prompt_version="support@7",
    )
    attempt = Attempt.objects.get(id=call.id)
    assert (attempt.status, attempt.api, attempt.provider) == ("ok", "openai.chat", "azure")
    assert (attempt.model, attempt.model_reported) == ("gpt-4o", "gpt-4o-2024-08-06")
    assert (attempt.assembly_revision, attempt.prompt_version) == ("a1b2c3", "support@7")
    assert (attempt.response_id, attempt.input_tokens) == ("chatcmpl-1", 10)


def test_it_records_what_the_sdk_sends():
    received = []

    def handle_request(request):
        received.append(json.loads(request.content))
        return httpx2.Response(200, json=build_completion("Sure"))

    client = openai.OpenAI(
        api_key="made-up",
        base_url="http://127.0.0.1:9",
        http_client=httpx2.Client(transport=httpx2.MockTransport(handle_request)),
    )
    earlier = ChatCompletion.model_validate(build_completion("Hi")).choices[0].message
    request = {
        "messages": (build_user_message("Hello"), earlier, build_user_message("Help?")),
        "model": "gpt-4o",
        "temperature": 1,
        "tools": openai.omit,
        "seed": openai.NOT_GIVEN,
        "timeout": 3,
        "extra_body": {"temperature": 0.5, "top_k": 4},
        "extra_headers": {"X-Key": "header-secret-1"},
        "extra_query": {"key": "query-secret-2"},
    }
    with muniment.record(request, **KEYS) as call:
        call.settle(client.chat.completions.create(**request))

    evidence = muniment.evidence(call.id)
    assert [evidence.request] == received
    assert evidence.response == build_completion("Sure")
    assert evidence.matches(request)
    assert "secret" not in dump_all_rows()


@pytest.mark.parametrize(
    ("exception", "status"),
    [
        (ValueError("Boom"), "error"),
        (TimeoutError("Boom"), "timeout"),
        (httpx2.ReadTimeout("Boom"), "timeout"),
        (KeyboardInterrupt("Boom"), "incomplete"),
    ],
)
def test_an_exception_is_raised_again_and_settles_the_call(exception, status):
    with (
        pytest.raises(type(exception)) as raised,
        muniment.record(build_request(build_user_message("Hi")), **KEYS) as call,
    ):
        raise exception
    assert raised.value is exception
    evidence = muniment.evidence(call.id)
    assert (evidence.status, evidence.error) == (status, f"{type(exception).__name__}: Boom")
    assert (evidence.response, evidence.usage.input_tokens) == (None, None)


def test_an_exception_after_settling_changes_nothing():
    request = build_request(build_user_message("Hi"))
    with pytest.raises(KeyError), muniment.record(request, **KEYS) as call:  # noqa: PT012
        call.settle(build_completion("Hello"))
        raise KeyError
    assert Attempt.objects.get().status == "ok"


def test_leaving_the_block_unsettled_is_incomplete():
    with muniment.record(build_request(build_user_message("Hi")), **KEYS):
        assert Attempt.objects.get().status == "sent"
    assert Attempt.objects.get().status == "incomplete"


def test_a_call_is_settled_once():
    with muniment.record(build_request(build_user_message("Hi")), **KEYS) as call:
        call.settle(build_completion("First"))
        with pytest.raises(muniment.InvalidRequest, match="already settled"):
            call.settle(build_completion("Second"))
    assert muniment.evidence(call.id).response == build_completion("First")


def test_an_error_is_bounded_and_contains_no_credentials():
    request = build_request(
        build_user_message("Hi"), extra_headers={"X-Custom": "plain-words-only"}
    )
    text = (
        "sk-proj-abcDEF123456 at https://x.test/?key=AbC987zz with plain-words-only \0 "
        + "x" * 10**6
    )
    with pytest.raises(RuntimeError), muniment.record(request, **KEYS):
        raise RuntimeError(text)
    error = Attempt.objects.get().error
    assert error.startswith(
        "RuntimeError: [redacted] at https://x.test/?key=[redacted] with [redacted] \0"
    )
    assert len(error) <= 2000


def test_async_with_records_and_settles():
    async def record_call():
        async with muniment.record(build_request(build_user_message("Hi")), **KEYS) as call:
            call.settle(build_completion("Hello"))
        return call

    assert muniment.evidence(asyncio.run(record_call()).id).response == build_completion("Hello")


def test_a_cancelled_task_leaves_an_incomplete_call():
    async def record_call(recorded):
        async with muniment.record(build_request(build_user_message("Hi")), **KEYS):
            recorded.set()
            await asyncio.Event().wait()

    async def cancel_call():
        recorded = asyncio.Event()
        task = asyncio.create_task(record_call(recorded))
        await recorded.wait()
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel_call())
    assert Attempt.objects.get().status == "incomplete"


def test_labels_accumulate():
    record_exchange(
        build_request(build_user_message("A")),
        labels={"order": 4812},
        subject_labels={"email": "a@example.com"},
    )
    record_exchange(build_request(build_user_message("A")), labels={"channel": "web"})
    assert Thread.objects.get().labels == {"order": "4812", "channel": "web"}
    assert Subject.objects.get().labels == {"email": "a@example.com"}


def test_org_may_be_omitted_only_while_there_is_no_other():
    record_exchange(build_request(build_user_message("A")))
    record_exchange(build_request(build_user_message("A")), org="acme")
    with pytest.raises(muniment.InvalidRequest, match="Name the organization"):
        record_exchange(build_request(build_user_message("A")))
    record_exchange(build_request(build_user_message("A")), org="default")
    assert {org.slug: org.attempts.count() for org in Organization.objects.all()} == {
        "acme": 1,
        "default": 2,
    }


def test_a_change_of_tier_applies_to_the_next_call():
    history, bases = [], []
    for tier in ("full", "fingerprint", "lean", "full"):
        Organization.objects.update(tier=tier)
        history.append(build_user_message(f"In {tier} {len(history)}"))
        bases.append(muniment.evidence(record_exchange(build_request(*history), "Ok").id).basis)
        history.append(build_assistant_message("Ok"))
    assert bases == ["archived", None, "rebuilt", "archived"]
    assert Message.objects.count() == 8


@pytest.mark.parametrize("table", ["thread", "subject"])
@pytest.mark.parametrize(
    ("state", "error"), [("restricted", muniment.Restricted), ("erasing", muniment.Erased)]
)
def test_a_protected_thread_takes_no_new_calls(table, state, error):
    record_exchange(build_request(build_user_message("A")))
    run_sql(f"UPDATE lineage_{table} SET {state} = true")
    with pytest.raises(error):
        record_exchange(build_request(build_user_message("A")))
    assert Attempt.objects.count() == 1


def test_thread_gives_a_committed_row_that_calls_then_use():
    thread = muniment.thread("ticket-1", subject="customer-1")
    record_exchange(build_request(build_user_message("A")))
    assert (thread.subject.key, thread.attempts.count()) == ("customer-1", 1)
    assert muniment.thread("ticket-1", subject="customer-1") == thread


def test_signals_follow_their_commits_and_a_failing_receiver_is_ignored():
    statuses = []

    def record_status_and_fail(call_id, **signal_kwargs):
        statuses.append(Attempt.objects.get(id=call_id).status)
        raise RuntimeError

    for signal in (muniment.call_recorded, muniment.call_settled):
        signal.connect(record_status_and_fail)
    try:
        record_exchange(build_request(build_user_message("A")))
    finally:
        for signal in (muniment.call_recorded, muniment.call_settled):
            signal.disconnect(record_status_and_fail)
    assert statuses == ["sent", "ok"]


def test_twenty_writers_to_one_new_thread_with_the_clock_frozen(monkeypatch, settings):
    class FrozenDatetime(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2030, 1, 1, tzinfo=UTC)

    monkeypatch.setattr(writer, "datetime", FrozenDatetime)
    settings.MUNIMENT = {**settings.MUNIMENT, "LOCK_TIMEOUT": 30}
    with ThreadPoolExecutor(20) as writers:
        list(
            writers.map(
                lambda n: record_exchange(build_request(build_user_message(f"Q{n}")), f"A{n}"),
                range(20),
            )
        )

    thread = Thread.objects.get()
    assert [message.seq for message in thread.messages.all()] == list(range(1, 41))
    assert [attempt.number for attempt in thread.attempts.all()] == list(range(1, 21))
    for reply in thread.messages.filter(role="assistant"):
        assert [sent.text for sent in reply.snapshot.messages()] == ["Q" + reply.text[1:]]
        assert reply.source.text == "Q" + reply.text[1:]


def test_storage_grows_linearly_with_turns():
    def measure_database_size(turns):
        history = []
        for turn in range(turns):
            history.append(build_user_message(f"Question {turn} " * 15))
            prompt = {"role": "system", "content": f"The time is {turn}. " + "Be kind. " * 20}
            record_exchange(
                build_request(prompt, *history), f"Answer {turn} " * 80, thread=f"of {turns}"
            )
            history.append(build_assistant_message(f"Answer {turn} " * 80))
        return len(dump_all_rows())

    size_of_50 = measure_database_size(50)
    assert (measure_database_size(100) - size_of_50) / size_of_50 < 2.1
