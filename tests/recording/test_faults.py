"""Under any fault, a call is recorded before it is sent, and its reply is not lost."""

import os
import signal
from contextlib import contextmanager
from multiprocessing import get_context

import pytest
from django.db import connection, transaction
from django.urls import path

import muniment
from lineage.db import pool
from lineage.models import Attempt, Message, Thread
from lineage.recording import state
from tests.chat import (
    build_assistant_message,
    build_completion,
    build_request,
    build_system_message,
    build_user_message,
    record_exchange,
)
from tests.sql import open_second_connection, run_sql

KEYS = {"thread": "ticket-1", "subject": "customer-1"}
REQUEST = build_request(build_user_message("Where is my refund of 82.40?"))
TERMINATE_POOL_CONNECTIONS = """
    SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid()
        AND backend_type = 'client backend'
"""

pytestmark = pytest.mark.usefixtures("commits")


def failing_view(request):
    record_exchange(REQUEST)
    raise RuntimeError


urlpatterns = [path("fail/", failing_view)]


@pytest.fixture
def failures():
    received = []

    def store_failure(**signal_kwargs):
        received.append((signal_kwargs["stage"], signal_kwargs["reply_stored"]))

    muniment.evidence_failed.connect(store_failure)
    yield received
    muniment.evidence_failed.disconnect(store_failure)


@contextmanager
def inject_fault(event, table, when="true", at_commit=False):
    run_sql(
        "CREATE FUNCTION fault() RETURNS trigger AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql"
    )
    timing = "DEFERRABLE INITIALLY DEFERRED" if at_commit else ""
    run_sql(
        f"CREATE CONSTRAINT TRIGGER fault AFTER {event} ON {table} {timing}"
        f" FOR EACH ROW WHEN ({when}) EXECUTE FUNCTION fault()"
    )
    try:
        yield
    finally:
        run_sql("DROP FUNCTION fault CASCADE")


def run_in_fork(target):
    child = get_context("fork").Process(target=target)
    child.start()
    child.join()
    return child.exitcode


def test_a_killed_process_leaves_its_exact_input(text_tier):
    def kill_self_during_call():
        with muniment.record(REQUEST, **KEYS):
            os.kill(os.getpid(), signal.SIGKILL)

    assert run_in_fork(kill_self_during_call) == -signal.SIGKILL
    evidence = muniment.evidence(Attempt.objects.get().id)
    assert (evidence.status, evidence.request, evidence.problems) == ("sent", REQUEST, ())


def test_a_forked_worker_opens_its_own_connections():
    record_exchange(REQUEST)
    assert run_in_fork(lambda: record_exchange(REQUEST)) == 0
    record_exchange(REQUEST)
    assert [attempt.status for attempt in Attempt.objects.all()] == ["ok"] * 3


def test_the_record_is_committed_before_the_call_and_survives_a_rollback():
    with transaction.atomic():
        with muniment.record(REQUEST, **KEYS) as call, open_second_connection() as other:
            assert other.execute("SELECT status FROM lineage_attempt").fetchall() == [("sent",)]
            call.settle(build_completion("Soon"))
        muniment.amend(call.id, source="billing", output_tokens=9)
        muniment.thread("ticket-2", subject="customer-1")
        transaction.set_rollback(True)
    assert muniment.evidence(call.id).usage.output_tokens == 9
    assert Thread.objects.count() == 2


@pytest.mark.urls(__name__)
def test_a_view_that_fails_under_atomic_requests_leaves_its_record(client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    with pytest.raises(RuntimeError):
        client.get("/fail/")
    assert muniment.evidence(Attempt.objects.get().id).request == REQUEST


@pytest.mark.parametrize("cached", [True, False])
def test_a_lock_held_by_the_caller_is_named_as_the_cause(settings, cached):
    record_exchange(REQUEST)
    if not cached:
        state.clear_state_cache()
    settings.MUNIMENT = {**settings.MUNIMENT, "LOCK_TIMEOUT": 0.05}
    with transaction.atomic():
        Thread.objects.select_for_update().get()
        with pytest.raises(muniment.NotRecorded, match="caller's open transaction"):
            record_exchange(REQUEST)


@pytest.mark.parametrize("at_commit", [False, True])
@pytest.mark.parametrize("table", ["message", "snapshot", "framevalue", "attempt"])
def test_a_call_that_cannot_be_recorded_is_not_sent(table, at_commit):
    record_exchange(build_request(build_user_message("Hi")), "Hello")
    request = build_request(
        build_system_message("Be brief."),
        build_user_message("Hi"),
        build_assistant_message("Hello"),
        build_user_message("Private words"),
    )
    with (
        inject_fault("INSERT", f"lineage_{table}", at_commit=at_commit),
        pytest.raises(muniment.NotRecorded, match="DiskFull"),
        muniment.record(request, **KEYS),
    ):
        pytest.fail("the call would have been sent")
    assert (Attempt.objects.count(), Message.objects.count()) == (1, 2)
    assert muniment.evidence(record_exchange(request).id).request == request


@pytest.mark.parametrize("at_commit", [False, True])
@pytest.mark.parametrize(
    ("fault", "linked"),
    [
        (("UPDATE", "lineage_attempt"), True),
        (("INSERT", "lineage_framevalue", "NEW.written LIKE '{\"id\"%'"), True),
        (("INSERT", "lineage_message", "NEW.snapshot_id IS NOT NULL"), False),
    ],
)
def test_if_settling_fails_the_reply_is_stored_alone(failures, caplog, fault, linked, at_commit):
    with inject_fault(*fault, at_commit=at_commit):
        call = record_exchange(REQUEST, "It was paid on Monday.")

    reply = Message.objects.get(role="assistant")
    assert (reply.text, reply.snapshot is not None) == ("It was paid on Monday.", linked)
    assert (call.status, Attempt.objects.get().status) == ("sent", "sent")
    assert failures == [("settle", True)]
    assert "DiskFull" in caplog.text
    assert "Monday" not in caplog.text


def test_if_the_caller_has_changed_the_thread_the_reply_is_still_stored(settings, failures):
    settings.MUNIMENT = {**settings.MUNIMENT, "LOCK_TIMEOUT": 0.05}
    with transaction.atomic(), muniment.record(REQUEST, **KEYS) as call:
        Thread.objects.update(labels={"order": "1"})
        call.settle(build_completion("Soon"))
    assert muniment.evidence(call.id).replies[0]["content"] == "Soon"
    assert failures == [("settle", True)]


def test_dropped_connections_are_replaced():
    with muniment.record(REQUEST, **KEYS) as call:
        run_sql(TERMINATE_POOL_CONNECTIONS)
        call.settle(build_completion("Soon"))
    run_sql(TERMINATE_POOL_CONNECTIONS)
    record_exchange(REQUEST)
    assert [attempt.status for attempt in Attempt.objects.all()] == ["ok", "ok"]


def test_a_database_outage_while_settling_sends_a_signal(failures, monkeypatch, tmp_path):
    with monkeypatch.context() as outage:
        with muniment.record(REQUEST, **KEYS) as call:
            pool.close_pool()
            outage.setattr(pool, "CONNECTION_TIMEOUT_SECONDS", 0.2)
            outage.setitem(connection.settings_dict, "HOST", str(tmp_path))
            call.settle(build_completion("Soon"))
        with pytest.raises(muniment.NotRecorded, match="no connection"):
            record_exchange(REQUEST)
        pool.close_pool()
    assert failures == [("settle", False)]
    assert Attempt.objects.get().status == "sent"


@pytest.mark.parametrize("used_before", [False, True])
def test_a_store_outage_leaves_a_call_that_is_rebuilt_from_rows(archive_dir, failures, used_before):
    if used_before:
        record_exchange(REQUEST, thread="earlier")
    archive_dir.rename(archive_dir.with_suffix(".away"))
    archive_dir.write_text("not a directory")

    evidence = muniment.evidence(record_exchange(REQUEST).id)
    assert (evidence.status, evidence.basis, evidence.request) == ("ok", "rebuilt", REQUEST)
    assert evidence.attempt.amendments.get().facts["payload"] == "not written"
    assert failures == [("payload", False)]


def test_a_missing_payload_is_explained_although_the_database_failed_with_the_store(archive_dir):
    """Without the amendment, `verify` would report the settled call's payload as deleted."""
    record_exchange(REQUEST, thread="earlier")
    archive_dir.rename(archive_dir.with_suffix(".away"))
    archive_dir.write_text("not a directory")
    call = muniment.record(REQUEST, **KEYS)
    run_sql("ALTER TABLE lineage_amendment ADD CONSTRAINT outage CHECK (false) NOT VALID")
    try:
        call.begin()
    finally:
        run_sql("ALTER TABLE lineage_amendment DROP CONSTRAINT outage")

    call.settle(build_completion("Noted."))

    assert Attempt.objects.get(id=call.id).amendments.get().facts["payload"] == "not written"


@pytest.mark.parametrize("response", [object(), "<html>Bad gateway</html>", None, {"choices": 7}])
def test_an_unrecognised_response_settles_as_an_error(response):
    with muniment.record(REQUEST, **KEYS) as call:
        call.settle(response)
    assert Attempt.objects.get().status == "error"


def test_a_reply_to_a_deleted_thread_is_not_stored(failures):
    with muniment.record(REQUEST, **KEYS) as call:
        run_sql("DELETE FROM lineage_thread")
        call.settle(build_completion("Soon"))
    assert (Message.objects.count(), failures) == (0, [])
