"""What wrapping a client adds: to a call, to each chunk, and to the event loop's own work."""

import asyncio
import statistics
import time
from typing import Any

import openai

import muniment
from benchmarks.harness import sandbox, upstream, workload
from benchmarks.harness.overhead import create_client, create_completion, measure_overhead
from benchmarks.harness.report import format_maximum, print_table

STREAM = {"stream": True, "max_tokens": 100, "pause": 0.003}


def measure_call_overhead(origin: str) -> None:
    bare = create_client(origin)
    wrapped = muniment.wrap(bare)

    def record_call(request: dict[str, Any], thread: str) -> None:
        with muniment.record(request, thread=thread, subject=thread) as call:
            call.settle(create_completion(bare, request))

    def call_wrapped(request: dict[str, Any], thread: str) -> None:
        with muniment.conversation(thread=thread, subject=thread):
            create_completion(wrapped, request)

    print_table(
        ["Turns", "record and settle add, ms", "wrap adds, ms", "Ratio"],
        [
            [span, ms["record"], ms["wrap"], format_maximum(ms["wrap"] / ms["record"], 1.2)]
            for span, ms in measure_overhead(
                bare, {"record": record_call, "wrap": call_wrapped}
            ).items()
        ],
    )


def measure_chunk_delay(origin: str) -> None:
    bare = create_client(origin)
    clients = {"bare": bare, "wrapped": muniment.wrap(bare)}
    request = workload.build_conversation("chunks").get_turn(1).request | STREAM
    delays: dict[str, list[float]] = {name: [] for name in clients}
    with muniment.conversation(thread="chunks", subject="chunks"):
        for name in list(clients) * 8:
            for chunk in create_completion(clients[name], request):
                delays[name].append(
                    (time.monotonic() - float(chunk.choices[0].delta.content)) * 1000
                )
    plain, recorded = (statistics.quantiles(delays[name], n=100) for name in clients)
    print_table(
        ["From the model to the caller, ms", "Bare", "Wrapped", "Added"],
        [
            [
                name,
                plain[percentile],
                recorded[percentile],
                format_maximum(recorded[percentile] - plain[percentile], 1),
            ]
            for name, percentile in {"Median chunk": 49, "99th percentile": 98}.items()
        ],
    )


async def measure_event_loop_cpu(origin: str) -> None:
    bare = create_client(origin, openai.AsyncOpenAI)
    clients = {"bare": bare, "wrapped": muniment.wrap(bare)}
    conversation = workload.build_conversation("loop")
    cpu_times: dict[str, list[float]] = {name: [] for name in clients}
    async with bare, muniment.conversation(thread="loop", subject="loop"):
        for number in range(1, 101):
            for name, client in clients.items():
                request = conversation.get_turn(number).request | {"user": "loop"}
                start = time.thread_time()
                await create_completion(client, request)
                cpu_times[name].append((time.thread_time() - start) * 1000)
    plain, recorded = map(statistics.median, cpu_times.values())
    print_table(
        ["On the event loop's thread", "Bare", "Wrapped", "Ratio"],
        [["CPU for a call, ms", plain, recorded, recorded / plain]],
    )


def main() -> None:
    sandbox.create_installation()
    with upstream.run_upstream() as origin:
        measure_call_overhead(origin)
        measure_chunk_delay(origin)
        asyncio.run(measure_event_loop_cpu(origin))


if __name__ == "__main__":
    main()
