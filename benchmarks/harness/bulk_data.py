"""A large installation, quickly: one thread is really recorded, and then copied in SQL.

The copies cover 60 days. They skip the triggers, and have rows but no payloads.
"""

from datetime import timedelta

from django.db import connection, transaction
from django.db.models import Model, QuerySet

import muniment
from archive import requests
from archive.models.requests import get_current_date
from benchmarks.harness import workload
from lineage.models import Amendment, Attempt, FrameValue, Message, Snapshot, Subject, Thread

TURNS = 10
LONG_THREAD_MESSAGES = 5_000
BUSY_THREADS = 1_000

_AT = "now() - interval '60 days' * (1 - n / %(copies)s::float)"
_SUBJECT = "CASE WHEN n %% %(stride)s = 0 THEN 1 ELSE (n + 1) / 2 END"


def seed_database(calls: int) -> None:
    usual = _record_thread("usual", TURNS, window=TURNS)
    muniment.amend(usual.attempts.all()[0].id, source="billing", cache_read_tokens=128)
    _record_thread("long", LONG_THREAD_MESSAGES // 2, window=10)
    copies = calls // TURNS
    sizes = {"copies": copies, "stride": max(1, copies // BUSY_THREADS)}
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL session_replication_role = replica")
        for statement in _build_copy_statements():
            cursor.execute(statement, {"thread": usual.id, "subject": usual.subject_id, **sizes})
    _create_rights_requests(Subject.objects.filter(key__startswith="person-").order_by("id"))
    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")


def _record_thread(key: str, turns: int, window: int) -> Thread:
    """Each call sends its last turns, but the last two send everything."""
    conversation = workload.build_conversation(key, turns)
    for number in range(1, turns + 1):
        start = 1 if number > turns - 2 else max(1, 2 * (number - window) + 1)
        messages = [conversation.messages[0], *conversation.messages[start : 2 * number]]
        request = {"model": workload.MODEL, "messages": messages}
        with muniment.record(request, thread=key, subject=key, context_window=4000) as call:
            reply = conversation.messages[2 * number]["content"]
            call.settle(workload.build_completion(reply, f"chatcmpl-{key}-{number}", 300 * number))
    return Thread.objects.get(key=key)


def _build_copy_statements() -> list[str]:
    thread, at = _build_uuid_sql("thread_id"), f"{_AT} - interval '1 second' * (100 - {{}})"
    links = {
        "thread_id": thread,
        "snapshot_id": _build_uuid_sql("snapshot_id"),
        "source_id": _build_row_id_sql("source_id"),
    }
    return [
        _build_copy_sql(
            Subject,
            "id = %(subject)s AND 2 * n <= %(copies)s + 1",
            id=_build_uuid_sql("id"),
            key="CASE n WHEN 1 THEN 'busy' ELSE 'person-' || n END",
            labels="jsonb_build_object('email', 'person-' || n || '@example.com')",
        ),
        _build_copy_sql(
            Thread,
            "id = %(thread)s",
            id=_build_uuid_sql("id"),
            subject_id=_build_uuid_sql("subject_id", _SUBJECT),
            key="'ticket-' || n",
            labels="jsonb_build_object('order', 'order-' || n)",
            created_at=at.format(0),
            active_at=_AT,
        ),
        _build_copy_sql(FrameValue, id=_build_row_id_sql("id"), thread_id=thread),
        _build_copy_sql(
            Snapshot,
            id=_build_uuid_sql("id"),
            thread_id=thread,
            continues_id=_build_uuid_sql("continues_id"),
        ),
        _build_copy_sql(
            Message,
            id=_build_row_id_sql("id"),
            attempt_id=_build_uuid_sql("attempt_id"),
            created_at=at.format("seq"),
            **links,
        ),
        _build_copy_sql(
            Attempt,
            id=_build_uuid_sql("id"),
            created_at=at.format("2 * number"),
            model="'model-' || n %% 5",
            status="CASE WHEN (n + number) %% 5000 = 0 THEN 'sent'"
            " WHEN (n + number) %% 50 = 0 THEN 'error' ELSE status END",
            response_id="response_id || '-' || n",
            latency_ms="300 + abs(hashint4(n * 16 + number) %% 3000)",
            **links,
        ),
        _build_copy_sql(
            Amendment,
            id=_build_row_id_sql("id"),
            thread_id=thread,
            attempt_id=_build_uuid_sql("attempt_id"),
        ),
        """
        INSERT INTO archive_access
            (organization_id, at, by, action, purpose, subject_id, thread_id, call_id)
        SELECT call.organization_id, call.created_at,
            CASE number WHEN 1 THEN 'agent' ELSE 'application' END, 'read',
            CASE number WHEN 1 THEN 'support' ELSE 'application' END, subject_id, thread_id, call.id
        FROM lineage_attempt call JOIN lineage_thread thread ON thread.id = thread_id
        ORDER BY call.created_at
        """,
    ]


def _build_copy_sql(
    model: type[Model], /, where: str = "thread_id = %(thread)s", **overrides: str
) -> str:
    """Return SQL that inserts copy `n` of the original's rows, for each `n`."""
    table, columns = model._meta.db_table, [field.column for field in model._meta.fields]
    return f"""
        INSERT INTO {table} ({", ".join(columns)})
        SELECT {", ".join(overrides.get(column, column) for column in columns)}
        FROM generate_series(1, %(copies)s) n,
            LATERAL (SELECT * FROM {table} WHERE {where} OFFSET 0) original
    """


def _build_uuid_sql(column: str, number: str = "n") -> str:
    """Return SQL for a copy's UUID. Like real ids, those of later copies sort later."""
    return f"(lpad(to_hex({number}), 12, '0') || substr({column}::text, 15))::uuid"


def _build_row_id_sql(column: str) -> str:
    return f"{column} + 1000000 + 100::bigint * n"


def _create_rights_requests(subjects: QuerySet[Subject]) -> None:
    arguments = {"reason": "By email.", "by": "officer"}
    for number, subject in enumerate(subjects[:180]):
        if number % 3 == 0:
            requests.receive(
                subject, received_on=get_current_date() - timedelta(days=number % 40), **arguments
            )
        elif number % 3 == 1:
            muniment.hold(subject, **arguments)
        else:
            muniment.erase(subject, **arguments)
