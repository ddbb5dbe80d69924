"""Writes a batch of drafts in one transaction. Each draft is stored completely or not at all."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from uuid import UUID

import psycopg
from django.db import Error as DatabaseError
from django.db import connection, transaction

from lineage.db.connections import (
    RETRYABLE_ERRORS,
    describe_database_error,
    fetch_value,
    independent_transaction,
)
from lineage.db.sql import load_sql
from lineage.exceptions import Error, InvalidRequest, NotRecorded
from lineage.fields import escape_text
from lineage.formats import Json
from lineage.identifiers import WritableThread
from lineage.models import Tier
from muniment.importing.deduplication import MessageRow, fetch_stored_messages, find_new_messages
from muniment.importing.drafts import Draft, DraftMessage

MAX_ATTEMPTS = 5
COPY_COLUMN_TYPES = ["uuid", "int4", "int4", "bool", "timestamptz", *["text"] * 4, "bytea", "bytea"]


@dataclass(frozen=True, slots=True)
class ThreadUpdate:
    """The messages that a draft adds to its thread."""

    thread_id: UUID
    api: str
    is_new: bool
    new_messages: list[tuple[MessageRow, DraftMessage]]


class Batch:
    """The constructor serializes the drafts' identifiers, so that the writer thread need not."""

    def __init__(self, drafts: Sequence[Draft]) -> None:
        self.drafts = drafts
        self._identifiers = [draft.identifier.to_sql_argument(draft.started_at) for draft in drafts]

    def store(self, *, dry_run: bool = False) -> list[ThreadUpdate | Error]:
        """Return each draft's update, or the error that rejected it."""
        results: dict[int, ThreadUpdate | Error] = {}
        indexes = range(len(self.drafts))
        for attempt_count in count(1):
            try:
                while pending_indexes := [index for index in indexes if index not in results]:
                    results |= self._store_atomically(pending_indexes, dry_run)
                break
            except (DatabaseError, psycopg.Error) as error:
                is_retryable = isinstance(error.__cause__ or error, RETRYABLE_ERRORS)
                if attempt_count == MAX_ATTEMPTS or not is_retryable:
                    # The database's own message may quote content.
                    cause = describe_database_error(error)
                    raise NotRecorded(f"The import stopped: {cause}.") from None
        return [results[index] for index in indexes]

    def _store_atomically(
        self, indexes: list[int], dry_run: bool
    ) -> dict[int, ThreadUpdate | Error]:
        """Store all of these drafts, or else roll back and return only the errors.

        Opening a thread is a write, so one rejected draft needs the whole transaction undone.
        """
        updates: dict[int, ThreadUpdate] = {}
        errors: dict[int, ThreadUpdate | Error] = {}
        with independent_transaction():
            thread_rows = _open_threads([self._identifiers[index] for index in indexes])
            stored_messages = fetch_stored_messages(UUID(row["id"]) for row in thread_rows)
            for index, thread_row in zip(indexes, thread_rows, strict=True):
                try:
                    updates[index] = _plan_update(self.drafts[index], thread_row, stored_messages)
                except Error as error:
                    errors[index] = error
            if errors or dry_run:
                transaction.set_rollback(True)
            else:
                changes = [update for update in updates.values() if update.new_messages]
                _copy_messages(changes)
                _update_threads(changes)
        return errors or dict(updates)


def _open_threads(identifiers: list[str]) -> list[Json]:
    sql = load_sql("muniment.importing", "open_threads")
    thread_rows: list[Json] = fetch_value(connection.connection, sql, identifiers)
    if thread_rows[0]["tier"] == Tier.FINGERPRINT:
        raise InvalidRequest("This organization's tier keeps no text, so it cannot import any.")
    return thread_rows


def _plan_update(
    draft: Draft, thread_row: Json, stored_messages: defaultdict[UUID, list[MessageRow]]
) -> ThreadUpdate:
    thread_id = UUID(WritableThread.from_row(draft.identifier, thread_row).id)
    rows = stored_messages[thread_id]
    update = ThreadUpdate(thread_id, draft.api, not rows, find_new_messages(draft, rows))
    rows += [row for row, _ in update.new_messages]  # A later draft may have the same thread.
    return update


def _copy_messages(updates: list[ThreadUpdate]) -> None:
    sql = load_sql("muniment.importing", "copy_messages")
    with psycopg.Cursor(connection.connection).copy(sql) as copy:
        copy.set_types(COPY_COLUMN_TYPES)
        for update in updates:
            for row, message in update.new_messages:
                content = message.content
                copy.write_row(
                    (
                        update.thread_id,
                        row.seq,
                        row.follows,
                        row.backfilled,
                        row.created_at,
                        update.api,
                        content.role,
                        escape_text(content.text),
                        content.form,
                        bytes.fromhex(content.key),
                        bytes.fromhex(content.digest),
                    )
                )


def _update_threads(updates: list[ThreadUpdate]) -> None:
    times: dict[UUID, list[datetime]] = defaultdict(list)
    for update in updates:
        times[update.thread_id] += [row.created_at for row, _ in update.new_messages]
    parameters = {
        "ids": list(times),
        "min_times": list(map(min, times.values())),
        "max_times": list(map(max, times.values())),
    }
    sql = load_sql("muniment.importing", "update_threads")
    psycopg.Cursor(connection.connection).execute(sql, parameters)
