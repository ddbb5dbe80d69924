import threading
import time
from datetime import timedelta

import pytest
from django.utils import timezone
from django.utils.http import http_date

from lineage.db.connections import independent_transaction
from lineage.exceptions import InvalidRequest
from lineage.models import Attempt
from muniment.models.replays import Replay, ReplayRun
from muniment.replay import providers, runner
from tests.chat import build_request, build_user_message, record_exchange
from tests.provider import Reply, build_text_reply

SEND = ("--model", "next", "--yes")


def record_calls(call_count):
    for number in range(call_count):
        record_exchange(build_request(build_user_message(f"Question {number}")), thread=number % 3)


def build_error_reply(status, **headers):
    return Reply.from_json({"error": {"message": "No"}}, status=status, headers=headers)


def test_the_number_of_calls_in_flight_equals_the_concurrency(provider, replay):
    record_calls(12)
    barrier, in_flight, peak_counts = threading.Barrier(3, timeout=10), [], []

    def build_reply(received):
        in_flight.append(received)
        barrier.wait()
        time.sleep(0.02)
        peak_counts.append(len(in_flight))
        in_flight.remove(received)
        return build_text_reply(received)

    provider.respond = build_reply

    assert replay(*SEND, "--concurrency", 3)["done"] == 12
    assert max(peak_counts) == 3


def test_all_workers_wait_for_retry_after(provider, replay):
    record_calls(3)
    times = []
    provider.enqueue(
        lambda _: times.append(time.monotonic()) or build_error_reply(429, **{"Retry-After": "0.3"})
    )
    provider.respond = lambda received: times.append(time.monotonic()) or build_text_reply(received)

    assert replay(*SEND, "--concurrency", 1)["done"] == 3
    assert times[1] - times[0] >= 0.3
    assert Attempt.objects.filter(purpose="replay").count() == 4


def test_a_rate_in_the_settings_spaces_the_calls():
    rate_limiter, start = providers.RateLimiter(requests_per_minute=1200), time.monotonic()
    assert all(rate_limiter.wait() for _ in range(4))
    assert time.monotonic() - start >= 0.15


def test_each_spelling_of_retry_after_is_read():
    assert providers.compute_retry_delay({"retry-after-ms": "250", "retry-after": "1"}, 1) == 0.25
    assert 50 < providers.compute_retry_delay({"retry-after": http_date(time.time() + 60)}, 1) <= 60
    assert (
        providers.compute_retry_delay({"retry-after": "soon"}, 3)
        >= 4 * providers.INITIAL_BACKOFF_SECONDS
    )


@pytest.mark.parametrize(
    ("reply", "attempt_count"),
    [
        (build_error_reply(400), 1),
        (build_error_reply(500), 3),
        (build_error_reply(429), 6),
        (Reply([b'{"cho'], broken=True), 1),
    ],
)
def test_only_transient_failures_are_retried(provider, replay, reply, attempt_count):
    record_calls(1)
    provider.respond = reply

    report = replay(*SEND)

    assert (report["failed"], len(provider.received)) == (1, attempt_count)
    assert "Not every call" in report["failure"]
    provider.respond = build_text_reply
    assert replay("--resume", report["run"])["done"] == 1


def test_a_stopped_run_resumes_and_sends_each_call_once(provider, replay, monkeypatch):
    monkeypatch.setattr(runner, "SAVE_INTERVAL_SECONDS", 0.01)
    record_calls(8)

    def stop_and_reply(received):
        with independent_transaction():
            runner.stop_run(ReplayRun.objects.get())
        return build_text_reply(received, delay=0.3)

    provider.enqueue(build_text_reply, stop_and_reply)
    first = replay(*SEND, "--concurrency", 1)
    second = replay("--resume", first["run"])

    assert (first["done"], first["waiting"], second["done"], second["failure"]) == (2, 6, 8, None)
    assert len({received.body for received in provider.received}) == len(provider.received) == 8


def test_calls_answered_before_a_runner_was_killed_are_not_resent(provider, replay):
    record_calls(3)
    replay(*SEND)
    saved_rows = list(Replay.objects.order_by("id").values())
    Replay.objects.update(state="waiting", candidate=None, change=0)
    ReplayRun.objects.update(lease_until=timezone.now() + timedelta(minutes=1))
    run = ReplayRun.objects.get()

    with pytest.raises(InvalidRequest, match="already running"):
        runner.execute_run(run)
    ReplayRun.objects.update(lease_until=timezone.now())
    runner.execute_run(run)

    assert list(Replay.objects.order_by("id").values()) == saved_rows
    assert len(provider.received) == 3


def test_resuming_takes_a_new_concurrency_but_no_new_candidate(provider, replay):
    record_calls(1)
    provider.enqueue(build_error_reply(400))
    run = replay(*SEND)["run"]

    assert "keeps its candidate" in replay("--resume", run, "--model", "other")["failure"]
    assert "from 1 to 128" in replay("--resume", run, "--concurrency", 0)["failure"]
    assert replay("--resume", run, "--concurrency", 2)["done"] == 1
    assert ReplayRun.objects.get().concurrency == 2
