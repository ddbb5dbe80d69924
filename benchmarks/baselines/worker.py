"""What runs in a baseline's process, where no other baseline's imports or garbage slow it."""

import os
from pkgutil import resolve_name
from typing import Any

import muniment
from benchmarks.baselines import Baseline
from benchmarks.harness.sandbox import Storage
from benchmarks.harness.timing import time_call
from benchmarks.harness.workload import Conversation

PEER_SETTINGS = {
    "DO_NOT_TRACK": "true",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ASYNC_TRACE_LOGGING": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_MODEL_CATALOG_URI": "",  # Or it fetches token prices.
}

baseline: Baseline


def start_baseline(path: str, storage: Storage, tier: str) -> None:
    global baseline
    os.environ.update(
        PEER_SETTINGS,
        MUNIMENT_DATABASE_URL=storage.url,
        MUNIMENT_ARCHIVE_URL=str(storage.directory),
        MUNIMENT_TIER=tier,
    )
    muniment.setup()
    baseline = resolve_name(f"benchmarks.baselines.{path}")(storage)


def time_turns(conversation: Conversation, numbers: range) -> list[tuple[float, Any]]:
    """Return the duration and the handle of each of these turns."""
    return [time_call(baseline.record_turn, conversation.get_turn(n)) for n in numbers]


def time_read(conversation: Conversation, number: int, handle: Any) -> float | None:
    """Return the time to read one turn's input, and check that it is the right input."""
    elapsed, texts = time_call(baseline.read_input, handle)
    if texts is None:
        return None
    _system, *sent = (m["content"] for m in conversation.messages[: 2 * number])
    if texts[-len(sent) :] != sent:
        raise AssertionError(f"{type(baseline).__name__} read back another input.")
    return elapsed
