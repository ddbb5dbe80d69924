"""Matches a draft's messages with those that its thread already has."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.db import connection

from lineage.db.connections import disable_jit, fetch_rows
from lineage.db.sql import load_sql
from lineage.exceptions import InvalidRequest
from muniment.importing.drafts import Draft, DraftMessage

Matches = dict[int, int]
"""Maps a message's index in its draft to its `seq` in the thread."""


class MessageRow(NamedTuple):
    """The columns of `Message` that matching needs."""

    seq: int
    follows: int | None
    key: str | None
    created_at: datetime
    backfilled: bool
    replaces: int | None = None
    attempt_id: UUID | None = None


def fetch_stored_messages(thread_ids: Iterable[UUID]) -> defaultdict[UUID, list[MessageRow]]:
    """Return each thread's rows in order of `seq`."""
    sql = load_sql("muniment.importing", "get_stored_messages")
    rows: defaultdict[UUID, list[MessageRow]] = defaultdict(list)
    with disable_jit():  # Until a growing table is analysed, compiling this query takes 100 ms.
        for thread_id, *columns in fetch_rows(connection.connection, sql, list(set(thread_ids))):
            rows[thread_id].append(MessageRow._make(columns))
    return rows


def find_new_messages(
    draft: Draft, rows: list[MessageRow]
) -> list[tuple[MessageRow, DraftMessage]]:
    """Return each message that is not among the thread's `rows`, with the row to insert for it."""
    matches: Matches = {}
    root_follows, is_backfill = None, False
    if rows and draft.messages:
        matches, root_follows = _match_messages(draft, rows)
        is_backfill = root_follows is None and _is_backfill(draft, rows, matches)
    seq, new_messages = rows[-1].seq if rows else 0, []
    for index, message in enumerate(draft.messages):
        if index not in matches:
            matches[index] = seq = seq + 1
            follows = root_follows if message.parent is None else matches[message.parent]
            row = MessageRow(seq, follows, message.content.key, message.created_at, is_backfill)
            new_messages.append((row, message))
    return new_messages


def _find_current_leaf(rows: list[MessageRow]) -> MessageRow:
    """Return the last message of the thread's current branch."""
    candidates = (row for row in reversed(rows) if not (row.backfilled or row.replaces))
    return next(candidates, rows[-1])


def _is_backfill(draft: Draft, rows: list[MessageRow], matches: Matches) -> bool:
    """Return whether the thread is newer than the draft, and so must keep its current branch."""
    last_index, leaf = len(draft.messages) - 1, _find_current_leaf(rows)
    if last_index in matches:
        return True
    if leaf.seq in matches.values():
        return False
    if draft.has_timestamps:
        return draft.messages[last_index].created_at < leaf.created_at
    # A recorded call takes precedence over a file without timestamps.
    return any(row.attempt_id for row in rows)


def _match_messages(draft: Draft, rows: list[MessageRow]) -> tuple[Matches, int | None]:
    """Return the matches, and the `seq` that a new message without a parent follows."""
    messages = draft.messages
    matches: Matches = {}
    _match_by_key(
        messages, rows, matches, lambda row: row.created_at, lambda message: message.created_at
    )
    _match_by_key(
        messages,
        rows,
        matches,
        lambda row: row.follows,
        lambda message: None if message.parent is None else matches.get(message.parent, 0),
    )
    draft_times = [message.created_at for message in messages]
    stored_times = [row.created_at for row in rows]
    if draft.has_timestamps and min(draft_times) > max(stored_times) and len(matches) < len(rows):
        return {}, _find_current_leaf(rows).seq  # An incremental dump, with only newer messages.
    _match_remaining(messages, rows, matches)
    has_overlap = any(messages[index].content.role != "system" for index in matches)
    is_older = draft.has_timestamps and max(draft_times) < min(stored_times)
    if not (has_overlap or is_older or len(matches) in (len(messages), len(rows))):
        raise InvalidRequest(
            "Its thread already holds a different conversation. "
            "If two sources use the same ids, keep them apart with --prefix."
        )
    return matches, None


def _match_by_key(
    messages: list[DraftMessage],
    rows: list[MessageRow],
    matches: Matches,
    row_key: Callable[[MessageRow], Hashable],
    message_key: Callable[[DraftMessage], Hashable],
) -> None:
    """Add to `matches` the pairs with equal content for which the key functions agree."""
    matched_seqs = set(matches.values())
    unmatched_seqs: dict[Hashable, deque[int]] = defaultdict(deque)
    for row in rows:
        if row.seq not in matched_seqs:
            unmatched_seqs[row.key, row_key(row)].append(row.seq)
    for index, message in enumerate(messages):
        if index in matches:
            continue
        if seqs := unmatched_seqs.get((message.content.key, message_key(message))):
            matches[index] = seqs.popleft()


def _match_remaining(
    messages: list[DraftMessage], rows: list[MessageRow], matches: Matches
) -> None:
    """Match each remaining message with the first unmatched equal row after its predecessor.

    That is the rule of recording. The fallback is an equal row that follows nothing, because
    recording may have begun in the middle of the conversation.
    """
    matched_seqs = set(matches.values())
    unmatched_seqs: dict[str | None, list[int]] = defaultdict(list)
    for row in rows:
        if row.seq not in matched_seqs:
            unmatched_seqs[row.key].append(row.seq)
    root_seqs = {row.seq for row in rows if row.follows is None}
    nearest_seqs: list[int] = []  # For each message, its own match or its nearest ancestor's.
    for index, message in enumerate(messages):
        predecessor_seq = 0 if message.parent is None else nearest_seqs[message.parent]
        if index not in matches and (seqs := unmatched_seqs[message.content.key]):
            if (position := bisect_right(seqs, predecessor_seq)) < len(seqs):
                matches[index] = seqs.pop(position)
            elif seqs[0] in root_seqs:
                matches[index] = seqs.pop(0)
        nearest_seqs.append(matches.get(index, predecessor_seq))
