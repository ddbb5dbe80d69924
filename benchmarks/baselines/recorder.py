"""Muniment, through its public names. The tier comes from the environment."""

from typing import Any

from django.core.management import call_command

import muniment
from benchmarks.harness.sandbox import Storage
from benchmarks.harness.workload import Turn


class Muniment:
    def __init__(self, storage: Storage) -> None:
        call_command("migrate", verbosity=0)

    def record_turn(self, turn: Turn) -> Any:
        with muniment.record(turn.request, thread=turn.thread, subject=turn.thread) as call:
            call.settle(turn.response)
        return call.id

    def read_input(self, handle: Any) -> list[str]:
        return [message["content"] for message in muniment.evidence(handle).request["messages"]]
