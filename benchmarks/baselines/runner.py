"""Records the same conversations with each baseline, in processes and a database of its own."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any

from tqdm import tqdm

from benchmarks.baselines import worker
from benchmarks.harness import sandbox, workload
from benchmarks.harness.workload import Conversation


@dataclass(frozen=True)
class BaselineSpec:
    title: str
    path: str
    required_module: str = "muniment"
    tier: str = "full"
    workers: int = 1
    """With several, each turn lands on another process than the turn before."""


BASELINES = {
    "floor": BaselineSpec("Floor", "floor:Floor"),
    "plain": BaselineSpec("Plain ORM", "plain:Plain"),
    "delta": BaselineSpec(
        "LangGraph, DeltaChannel", "checkpointer:Delta", required_module="langgraph"
    ),
    "messages": BaselineSpec(
        "LangGraph, MessagesState", "checkpointer:FullHistory", required_module="langgraph"
    ),
    "mlflow": BaselineSpec("MLflow tracing", "tracing:Tracing", required_module="mlflow"),
    "full": BaselineSpec("Muniment, full", "recorder:Muniment"),
    "lean": BaselineSpec("Muniment, lean", "recorder:Muniment", tier="lean"),
    "full-spread": BaselineSpec("Muniment, full, 4 workers", "recorder:Muniment", workers=4),
    "lean-spread": BaselineSpec(
        "Muniment, lean, 4 workers", "recorder:Muniment", tier="lean", workers=4
    ),
}


def list_installed_baselines() -> list[str]:
    return [name for name, spec in BASELINES.items() if find_spec(spec.required_module)]


class Runner:
    """One baseline's processes, and what they have measured."""

    def __init__(self, spec: BaselineSpec, storage: sandbox.Storage) -> None:
        self.storage = storage
        self.pools = [ProcessPoolExecutor(1, get_context("spawn")) for _ in range(spec.workers)]
        for pool in self.pools:
            pool.submit(worker.start_baseline, spec.path, storage, spec.tier).result()
        self.results: dict[str, list[tuple[float, Any]]] = {}
        self.record_conversation(workload.build_conversation("warm-up"))
        self.results.clear()
        self.initial_sizes = storage.get_database_bytes(), storage.get_file_bytes()

    def record_conversation(self, conversation: Conversation) -> None:
        turns = len(conversation.messages) // 2
        step = turns if len(self.pools) == 1 else 1
        results = self.results[conversation.thread] = []
        for first in range(1, turns + 1, step):
            pool, numbers = self.pools[first % len(self.pools)], range(first, first + step)
            results += pool.submit(worker.time_turns, conversation, numbers).result()

    def time_read(self, conversation: Conversation, number: int) -> float | None:
        _, handle = self.results[conversation.thread][number - 1]
        return self.pools[0].submit(worker.time_read, conversation, number, handle).result()

    def get_durations(self) -> list[list[float]]:
        """Return the milliseconds of each turn of each thread."""
        return [[ms for ms, _ in turns] for turns in self.results.values()]

    def finish(self) -> tuple[int, int]:
        """Stop the processes, and return the growth of the database and the files in bytes."""
        for pool in self.pools:
            pool.shutdown()
        database, files = self.initial_sizes
        return self.storage.get_database_bytes() - database, self.storage.get_file_bytes() - files


def run_baselines(
    names: list[str], conversations: list[Conversation], label: str
) -> dict[str, Runner]:
    """Interleave the baselines by thread, so that machine load affects all equally."""
    runners = {
        name: Runner(BASELINES[name], sandbox.create_storage(f"{label}_{name}")) for name in names
    }
    for conversation in tqdm(conversations, unit="thread", disable=None, leave=False):
        for runner in runners.values():
            runner.record_conversation(conversation)
    return runners
