"""Runs long jobs in short steps, continuing past a step that fails."""

from collections.abc import Callable, Iterable, Iterator

from django.db.models import ProtectedError, RestrictedError

from lineage.db.connections import describe_database_error
from lineage.exceptions import Error


class BatchError(Error):
    """Some steps failed. All the others were completed."""


def process_items[T](items: Iterable[T], step: Callable[[T], int]) -> Iterator[int]:
    """Yield the count that `step` returns for each item. Raise `BatchError` last if any failed."""
    failure_count, first_cause = 0, ""
    for item in items:
        try:
            processed_count = step(item)
        except Exception as error:
            failure_count, first_cause = failure_count + 1, first_cause or describe_failure(error)
        else:
            yield processed_count
    if failure_count:
        others = f" {failure_count - 1:,} more failed." if failure_count > 1 else ""
        raise BatchError(first_cause + others)


def process_batches[T](batches: Iterable[list[T]], step: Callable[[list[T]], int]) -> Iterator[int]:
    """Like `process_items`, but retry a failed batch item by item, so one row blocks no other."""

    def process_batch(batch: list[T]) -> int:
        try:
            return step(batch)
        except Exception:
            if len(batch) == 1:
                raise
        return sum(process_items(batch, lambda item: step([item])))

    return process_items(batches, process_batch)


def describe_failure(error: Exception) -> str:
    """Return a sentence that is safe to store. A host's or the database's text could quote data."""
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, ProtectedError | RestrictedError):
        labels = sorted({row._meta.label for row in error.args[1]})
        return f"Rows of {', '.join(labels)} protect the data from deletion."
    return f"It failed: {describe_database_error(error)}."
