"""What a turn costs against `record`, and whether a long thread makes it slower.

python -m benchmarks.turns
"""

import json
import random
import statistics
from collections import defaultdict
from typing import Any

import muniment
from benchmarks.harness import report, sandbox, workload
from benchmarks.harness.timing import time_call

THREADS, TURNS = 5, 100
SHORT, LONG, ROUNDS = 50, 5000, 40
WINDOW = {"overflow": "window", "context_window": 8000}


def take_turn(thread_keys: dict[str, str], turn: workload.Turn, **options: Any) -> muniment.Turn:
    system = turn.request["messages"][0]["content"]
    with muniment.turn(
        turn.question,
        model=workload.MODEL,
        system=system,
        temperature=0.2,
        **thread_keys,
        **options,
    ) as call:
        call.settle(turn.response)
    return call


def record_call(
    thread_keys: dict[str, str], request: dict[str, Any], response: dict[str, Any]
) -> None:
    with muniment.record(request, **thread_keys) as call:
        call.settle(response)


def get_thread_keys(org: str, thread: str) -> dict[str, str]:
    return {"org": org, "thread": thread, "subject": thread}


def compare_with_record(org: str, name: str, **options: Any) -> list[list[object]]:
    """Each turn's own request is also recorded, on a second thread."""
    times = defaultdict(list)
    for number in range(THREADS):
        conversation = workload.build_conversation(f"{name}-{number}", TURNS)
        for index in range(TURNS):
            turn = conversation.get_turn(index + 1)
            turn_ms, call = time_call(
                lambda t: take_turn(get_thread_keys(org, t.thread), t, **options), turn
            )
            request = json.loads(json.dumps(call.request))
            record_ms, _ = time_call(
                record_call, get_thread_keys(org, f"{turn.thread}-recorded"), request, turn.response
            )
            times[index // 10].append((turn_ms, record_ms))
    rows: list[list[object]] = []
    for tenth in (0, 9):
        turn_ms, record_ms = map(statistics.median, zip(*times[tenth], strict=True))
        turns = f"{10 * tenth + 1}-{10 * tenth + 10}"
        rows.append(
            [org, name, turns, turn_ms, record_ms, report.format_maximum(turn_ms / record_ms, 1.5)]
        )
    return rows


def compare_thread_lengths(org: str) -> list[list[object]]:
    """Both threads grow by real turns. Then more turns are timed, interleaved."""
    from lineage.assembly.state import clear_cache
    from lineage.recording.state import clear_state_cache

    conversation = workload.build_conversation("length", TURNS)
    turns = [conversation.get_turn(number + 1) for number in range(TURNS)]
    rng = random.Random(0)
    for thread, length in (("long", LONG), ("short", SHORT - ROUNDS // 2)):
        for number in range(length):
            take_turn(get_thread_keys(org, thread), turns[number % len(turns)], **WINDOW)

    results: list[list[object]] = []
    for process in ("the same", "a new one"):
        times = defaultdict(list)
        for _ in range(ROUNDS):
            for thread in ("short", "long"):
                if process == "a new one":
                    clear_cache()
                    clear_state_cache()
                thread_keys, turn = get_thread_keys(org, thread), rng.choice(turns)
                times[thread].append(
                    time_call(lambda w, t: take_turn(w, t, **WINDOW), thread_keys, turn)[0]
                )
        short, long = statistics.median(times["short"]), statistics.median(times["long"])
        results.append([process, short, long, report.format_maximum(long / short, 2)])
    return results


def main() -> None:
    sandbox.create_installation()
    from lineage.models import Organization

    rows = []
    for tier in ("full", "lean"):
        Organization.objects.create(slug=tier, tier=tier)
        rows += compare_with_record(tier, "whole") + compare_with_record(tier, "window", **WINDOW)
    report.print_table(
        ["Tier", "History", "Turns", "turn, ms", "record, ms", "turn ÷ record"], rows
    )
    header = ["Process", f"Turn {SHORT}, ms", f"Turn {LONG:,}, ms", "Ratio"]
    report.print_table(header, compare_thread_lengths("lean"))


if __name__ == "__main__":
    main()
