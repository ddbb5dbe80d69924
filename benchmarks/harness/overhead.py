"""Measures what each recording method adds to a bare SDK call, per turn."""

import random
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import openai

from benchmarks.harness import workload
from benchmarks.harness.timing import time_call

Sender = Callable[[dict[str, Any], str], object]
"""Makes a call, given its request and a thread's key."""

SPANS = {"1–10": range(1, 11), "91–100": range(91, 101), "1–100": range(1, 101)}


def create_completion(client: Any, request: dict[str, Any], **options: Any) -> Any:
    """As `extra_body`, the messages skip the SDK's slow type checks, which would only add noise."""
    return client.chat.completions.create(
        model="", messages=[], stream=request.get("stream", False), extra_body=request, **options
    )


def create_client(origin: str, client_class: Any = openai.OpenAI) -> Any:
    return client_class(base_url=f"{origin}/v1", api_key="made-up", max_retries=0)


def measure_overhead(
    bare: Any, senders: Mapping[str, Sender], threads: int = 6
) -> dict[str, dict[str, float]]:
    """Return the median overhead in milliseconds, by span of turns and by sender."""
    all_senders: dict[str, Sender] = {
        "bare": lambda request, _: create_completion(bare, request),
        **senders,
    }
    rng, turns = random.Random(0), []
    for index in range(threads):
        conversation = workload.build_conversation(f"thread-{index}")
        for number in SPANS["1–100"]:
            times = {}
            for name in rng.sample(list(all_senders), len(all_senders)):
                request = conversation.get_turn(number).request | {"user": conversation.thread}
                times[name] = time_call(all_senders[name], request, f"{name}-{index}")[0]
            turns.append((number, times))
    return {
        span: {
            name: statistics.median(t[name] - t["bare"] for n, t in turns if n in numbers)
            for name in senders
        }
        for span, numbers in SPANS.items()
    }
