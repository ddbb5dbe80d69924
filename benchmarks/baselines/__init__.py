"""Conversation stores to compare. Each is durable before its model call, as far as it can be."""

from typing import Any, Protocol

from benchmarks.harness.workload import Turn


class Baseline(Protocol):
    """Built from a `Storage`, in a process of its own."""

    def record_turn(self, turn: Turn) -> Any:
        """Store one turn, and return what `read_input` needs to find its input."""

    def read_input(self, handle: Any) -> list[str] | None:
        """Return the texts of the messages that were sent, or None if they were not stored."""
