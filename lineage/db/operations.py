"""A migration operation that applies many additions at once."""

from contextlib import suppress
from typing import Any

from django.db.migrations.operations.base import Operation
from django.db.migrations.state import ProjectState


class BatchOperation(Operation):
    """Adds indexes, constraints and triggers in one step.

    Django re-renders every related model after each step, which costs each test run seconds.
    """

    def __init__(self, *operations: Operation) -> None:
        self.operations = operations

    def describe(self) -> str:
        return f"Add {len(self.operations)} indexes, constraints and triggers"

    def state_forwards(self, app_label: str, state: ProjectState) -> None:
        with suppress(AttributeError):
            del state.apps
        for operation in self.operations:
            operation.state_forwards(app_label, state)

    def database_forwards(self, *arguments: Any) -> None:
        for operation in self.operations:
            operation.database_forwards(*arguments)

    def database_backwards(self, *arguments: Any) -> None:
        for operation in reversed(self.operations):
            operation.database_backwards(*arguments)
