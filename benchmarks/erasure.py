"""Erasure, check and receipt included, against deleting the plain ORM baseline's rows and files."""

import statistics
from pathlib import Path

from django.db import connection, transaction

import muniment
from benchmarks.harness import report, sandbox, workload
from benchmarks.harness.timing import time_call

ROUNDS = 7
THREADS, TURNS = 1000, 10
OTHER_SUBJECTS = 100_000

INSERT_OTHER_SUBJECTS = """
    WITH subject AS (
        INSERT INTO lineage_subject (id, organization_id, key, created_at)
        SELECT gen_random_uuid(), id, 'other-' || n, now()
        FROM lineage_organization, generate_series(1, %s) n RETURNING *
    ), thread AS (
        INSERT INTO lineage_thread
            (id, organization_id, key, subject_id, created_at, active_at, version)
        SELECT gen_random_uuid(), organization_id, key, id, now(), now(), id
        FROM subject RETURNING id
    )
    INSERT INTO lineage_message (thread_id, seq, role, text, created_at)
    SELECT id, 1, 'user', 'Where is my order?', now() FROM thread
"""


def record_thread(thread: str, subject: str, turns: int) -> None:
    conversation = workload.build_conversation(thread, turns)
    for turn in map(conversation.get_turn, range(1, turns + 1)):
        with muniment.record(turn.request, thread=thread, subject=subject) as call:
            call.settle(turn.response)


def erase_subject(subject: str, thread: str | None = None) -> int:
    receipt = muniment.erase(subject, thread=thread, reason="Benchmark", by="benchmark")
    return int(receipt.counts["calls"])


def measure_thread_erasure(home: Path) -> None:
    from archive.seals.sealing import seal_records
    from benchmarks.baselines import plain

    def delete_baseline_thread(thread: str) -> None:
        calls = plain.Call.objects.filter(thread=thread)
        for payload in calls.values_list("payload", flat=True):
            Path(payload).unlink()
        with transaction.atomic():
            calls.delete()
            plain.Message.objects.filter(thread=thread).delete()

    (home / "plain").mkdir()
    baseline = plain.Plain(sandbox.Storage("", home / "plain"))
    muniment_times, baseline_times = [], []
    for key in (f"thread-{number}" for number in range(ROUNDS + 1)):
        record_thread(key, key, 100)
        conversation = workload.build_conversation(key)
        for number in range(1, 101):
            baseline.record_turn(conversation.get_turn(number))
        seal_records()
        baseline_times.append(time_call(delete_baseline_thread, key)[0])
        elapsed, calls = time_call(erase_subject, key, key)
        assert calls == 100
        muniment_times.append(elapsed)
    muniment_ms, baseline_ms = (
        statistics.median(muniment_times[1:]),
        statistics.median(baseline_times[1:]),
    )
    report.print_table(
        ["A thread of 100 turns", "Muniment, ms", "Plain ORM, ms", "Times as long"],
        [["Erased", muniment_ms, baseline_ms, report.format_maximum(muniment_ms / baseline_ms, 3)]],
    )


def measure_subject_erasure() -> None:
    from archive.seals.sealing import seal_records

    with transaction.atomic(), connection.cursor() as cursor:
        # Triggers that were planned for nearly empty tables would make this insert quadratic.
        cursor.execute("SET LOCAL session_replication_role = replica")
        cursor.execute(INSERT_OTHER_SUBJECTS, [OTHER_SUBJECTS])
        cursor.execute("ANALYZE")
    for number in range(THREADS):
        record_thread(f"busy-{number}", "busy", TURNS)
    seal_records()
    elapsed, calls = time_call(erase_subject, "busy")
    report.print_table(
        ["A subject", "Calls", "Other subjects", "Seconds"],
        [["Erased", calls, OTHER_SUBJECTS, report.format_maximum(elapsed / 1000, 10)]],
    )


def main() -> None:
    measure_thread_erasure(sandbox.create_installation())
    measure_subject_erasure()


if __name__ == "__main__":
    main()
