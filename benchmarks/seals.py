"""How fast records are sealed and calls verified, and whether memory grows with their number."""

import resource

from django.db import connection

import muniment
from benchmarks.harness import report, sandbox, workload
from benchmarks.harness.timing import time_call

THREADS, TURNS = 60, 100
CALLS = THREADS * TURNS

SELECT_SEAL_BYTES = (
    "SELECT pg_total_relation_size('archive_leaf') + pg_total_relation_size('archive_salt')"
)
INSERT_ACCESS_ENTRIES = """
    INSERT INTO archive_access (organization_id, by, action, purpose)
    SELECT id, 'benchmark', 'read', 'audit' FROM lineage_organization, generate_series(1, %s)
"""


def record_calls() -> None:
    for thread in range(THREADS):
        conversation = workload.build_conversation(f"thread-{thread}", TURNS)
        for turn in map(conversation.get_turn, range(1, TURNS + 1)):
            with muniment.record(turn.request, thread=turn.thread, subject=turn.thread) as call:
                call.settle(turn.response)


def main() -> None:
    sandbox.create_installation()
    from archive.seals.sealing import seal_records
    from archive.seals.verification import verify_records

    def verify_clean() -> int:
        result = verify_records()
        if result.findings:
            raise SystemExit(f"Verification found {result.findings[0]}")
        return result.verification.leaves

    record_calls()
    sealing_ms, sealed = time_call(seal_records)
    verifying_ms, _ = time_call(verify_clean)
    with connection.cursor() as cursor:
        cursor.execute(SELECT_SEAL_BYTES)
        (stored,) = cursor.fetchone()
        report.print_table(
            [f"{CALLS:,} calls in threads of {TURNS} turns", "Result"],
            [
                [
                    "Records sealed a second",
                    report.format_minimum(1000 * sealed / sealing_ms, 10_000),
                ],
                [
                    "Calls verified a second",
                    report.format_minimum(1000 * CALLS / verifying_ms, 2000),
                ],
                ["Database bytes of seals, a call", stored / CALLS],
            ],
        )
        growth = []
        for record_count in (20_000, 100_000):
            cursor.execute(INSERT_ACCESS_ENTRIES, [record_count])
            seal_records()
            leaves, peak = verify_clean(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            growth.append((f"{leaves:,}", peak, time_call(seal_records)[0]))
    report.print_table(
        ["Leaves sealed and verified", "Peak memory ÷ the first", "ms to find nothing new"],
        [[leaves, peak / growth[0][1], idle] for leaves, peak, idle in growth],
    )


if __name__ == "__main__":
    main()
