"""What the gateway adds to a call, beside `wrap`, and 500 slow streams through one process."""

import asyncio
import time
from typing import Any

import httpx2
from django.db import connection

import muniment
from benchmarks.harness import sandbox, upstream, workload
from benchmarks.harness.overhead import create_client, create_completion, measure_overhead
from benchmarks.harness.report import format_maximum, format_minimum, print_table

STREAMS, CHUNKS, PAUSE_SECONDS = 500, 10, 1.0


def build_headers(key: str, thread: str) -> dict[str, str]:
    return {"Muniment-Key": key, "Muniment-Thread": thread, "Muniment-Subject": thread}


def measure_call_overhead(origin: str, gateway: str, key: str) -> None:
    bare, relayed = create_client(origin), create_client(gateway)
    wrapped = muniment.wrap(bare)

    def call_wrapped(request: dict[str, Any], thread: str) -> None:
        with muniment.conversation(thread=thread, subject=thread):
            create_completion(wrapped, request)

    def call_gateway(request: dict[str, Any], thread: str) -> None:
        create_completion(relayed, request, extra_headers=build_headers(key, thread))

    print_table(
        ["Turns", "wrap adds, ms", "The gateway adds, ms", "Ratio"],
        [
            [span, ms["wrap"], ms["gateway"], format_maximum(ms["gateway"] / ms["wrap"], 2)]
            for span, ms in measure_overhead(
                bare, {"wrap": call_wrapped, "gateway": call_gateway}
            ).items()
        ],
    )


async def open_concurrent_streams(gateway: str, key: str) -> int:
    """Return the largest number of streams that were open at once."""
    request = workload.build_conversation("streams").get_turn(1).request
    request |= {"stream": True, "max_tokens": CHUNKS, "pause": PAUSE_SECONDS}
    open_threads, max_open_count = set(), 0

    async def read_stream(client: httpx2.AsyncClient, thread: str) -> None:
        nonlocal max_open_count
        url = f"{gateway}/v1/chat/completions"
        async with client.stream(
            "POST", url, json=request, headers=build_headers(key, thread)
        ) as stream:
            open_threads.add(thread)
            max_open_count = max(max_open_count, len(open_threads))
            await stream.raise_for_status().aread()
            open_threads.remove(thread)

    async with httpx2.AsyncClient(limits=httpx2.Limits(), timeout=60) as client:
        await asyncio.gather(
            *(read_stream(client, f"stream-{number}") for number in range(STREAMS))
        )
    return max_open_count


def measure_streams(gateway: str, key: str) -> None:
    from lineage.models import Attempt

    start = time.monotonic()
    max_open_count = asyncio.run(open_concurrent_streams(gateway, key))
    ratio = (time.monotonic() - start) / (CHUNKS * PAUSE_SECONDS)
    settled = Attempt.objects.filter(thread__key__startswith="stream-", status="ok").count()
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
        (connections,) = cursor.fetchone()
    print_table(
        ["Open at once", "Settled ok", "Database connections, ours too", "Time ÷ one stream's"],
        [[format_minimum(max_open_count, STREAMS), settled, connections, ratio]],
    )


def main() -> None:
    with upstream.run_upstream() as origin:
        sandbox.create_installation(MUNIMENT_UPSTREAMS=f"model={origin}")
        from muniment import keys

        key = keys.create_key(by="benchmark")[1]
        with sandbox.run_server() as url:
            gateway = f"{url}gateway/model"
            measure_call_overhead(origin, gateway, key)
            measure_streams(gateway, key)


if __name__ == "__main__":
    main()
