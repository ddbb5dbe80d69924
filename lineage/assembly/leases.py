"""Orders the turns of a thread, and decides each turn's next step.

A turn holds its thread from when it is recorded until its reply, and on through its tool loop.
It holds a lease on its attempt rather than a lock, so no transaction stays open and a crashed
process blocks the thread only until the lease expires.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, takewhile

import psycopg

from lineage.assembly.builder import AssembledCall, assemble_call
from lineage.assembly.exchanges import (
    Exchange,
    TurnPosition,
    filter_sendable,
    find_pending_tool_calls,
    group_exchanges,
)
from lineage.assembly.history import MAX_CONFLICT_MESSAGES, read_history
from lineage.assembly.options import TurnOptions
from lineage.assembly.state import DuplicateCall, PreparedMessage, ThreadState
from lineage.assembly.summaries import SummaryJob
from lineage.db.connections import independent_connection, independent_transaction
from lineage.exceptions import Conflict, Duplicate, InvalidRequest
from lineage.models import Message, Status
from lineage.recording.request import MessageContent
from lineage.recording.writer import build_not_recorded_error


@dataclass(frozen=True, slots=True)
class Blocked:
    """The turn cannot be recorded now."""

    retry_after: float
    """The seconds until another turn's lease expires, or 0 if waiting cannot help."""


Step = AssembledCall | SummaryJob | Blocked
"""What a turn does next: record this call, run this job and try again, or wait and try again."""


def plan_next_step(options: TurnOptions, *, can_wait: bool) -> Step:
    """Read the thread's state once, and return the turn's next step.

    Raise `Conflict` instead of returning `Blocked` if `can_wait` is false or waiting cannot help.
    """
    try:
        with independent_connection() as connection:
            state = ThreadState.fetch(
                connection,
                options.identifier,
                options.format,
                idempotency_key=options.provenance.idempotency_key,
                prompt=options.prompt,
                with_summary=options.overflow == "summarize",
            )
            step = _select_step(options, state, can_wait)
    except psycopg.Error as error:
        raise build_not_recorded_error(error) from None
    # Building these errors takes further queries, so the connection is released first.
    if isinstance(step, DuplicateCall):
        raise _build_duplicate_error(options, step)
    if isinstance(step, Blocked) and not (can_wait and step.retry_after):
        raise _build_conflict_error(options, step)
    return step


def _select_step(options: TurnOptions, state: ThreadState, can_wait: bool) -> Step | DuplicateCall:
    if duplicate := state.duplicate_call:
        if options.new_messages:
            content = MessageContent.from_item(options.new_messages[-1].to_item(), options.format)
            if content.key != duplicate.last_message_key:
                raise InvalidRequest("`idempotency_key` was already used for a different message.")
        if duplicate.is_answered:
            return duplicate
        if duplicate.remaining_lease_seconds:
            return Blocked(duplicate.remaining_lease_seconds) if can_wait else duplicate
    position = _find_position(options, state)
    if isinstance(position, Blocked):
        return position
    step = assemble_call(options, state, position)
    state.loader.cache_frozen(options.identifier, state.frozen_through)
    return step


def _find_position(options: TurnOptions, state: ThreadState) -> TurnPosition | Blocked:
    lease_seconds = state.remaining_lease_seconds
    if lease_seconds and state.last_status == Status.SENT and not state.last_reply_seqs:
        return Blocked(lease_seconds)
    new_messages, earlier = options.new_messages, group_exchanges(state.iter_history())
    last = next(earlier, [])
    if new_messages and new_messages[0].role == "tool":
        return _append_tool_results(new_messages, last, earlier)
    is_in_tool_loop = any(m.tool_call_ids for m in last if m.seq in state.last_reply_seqs)
    if lease_seconds and state.last_status == Status.OK and is_in_tool_loop:
        return Blocked(lease_seconds)
    earlier = chain([last] if last else [], earlier)
    if new_messages:
        return _append_user_messages(new_messages, earlier)
    return _find_regeneration_position(options.regenerate_seq, earlier)


def _append_user_messages(
    new_messages: list[PreparedMessage], earlier: Iterator[Exchange]
) -> TurnPosition:
    """Append the messages, unless they repeat the last unanswered ones, which is a retry."""
    latest = [exchange for _ in new_messages if (exchange := next(earlier, None))]
    stored = [message for exchange in reversed(latest) for message in exchange]
    if _has_same_json(stored, new_messages):
        return TurnPosition(stored, earlier)
    return TurnPosition(new_messages, chain(latest, earlier))


def _append_tool_results(
    results: list[PreparedMessage], last: Exchange, earlier: Iterator[Exchange]
) -> TurnPosition | Blocked:
    """Append the results to the last exchange, unless it ends with them, which is a retry."""
    if _has_same_json(last[-len(results) :], results):
        return TurnPosition(filter_sendable(last), earlier)
    pending_ids = find_pending_tool_calls(last)
    result_ids = {id for result in results for id in result.tool_result_ids}
    if pending_ids.isdisjoint(result_ids):
        return Blocked(0)
    if pending_ids != result_ids:
        raise InvalidRequest(
            "`tool_results` must have one result for each pending tool call:"
            f" {len(pending_ids - result_ids)} missing, {len(result_ids - pending_ids)} unexpected."
        )
    return TurnPosition(filter_sendable([*last, *results]), earlier)


def _find_regeneration_position(seq: int | None, earlier: Iterator[Exchange]) -> TurnPosition:
    """Rewind to before the first reply in the exchange that contains `seq`, or in the last one."""
    for exchange in earlier:
        if seq is None or seq in [message.seq for message in exchange]:
            if inputs := list(takewhile(lambda message: message.role != "assistant", exchange)):
                return TurnPosition(filter_sendable(inputs), earlier)
            break
    raise InvalidRequest(f"The history has no such reply to a user message (`seq` is {seq!r:.20}).")


def _has_same_json(first: list[PreparedMessage], second: list[PreparedMessage]) -> bool:
    return [m.serialized_json for m in first] == [m.serialized_json for m in second]


def _build_conflict_error(options: TurnOptions, blocked: Blocked) -> Conflict:
    if blocked.retry_after:
        reason = "Another turn holds the thread's lease."
    else:
        reason = "`tool_results` answers no pending tool call."
    messages = read_history(options.identifier, MAX_CONFLICT_MESSAGES)
    return Conflict(reason, options.user_text, messages, blocked.retry_after)


def _build_duplicate_error(options: TurnOptions, call: DuplicateCall) -> Duplicate:
    reason = f"`idempotency_key` was already used for call {call.id}."
    messages = read_history(options.identifier, MAX_CONFLICT_MESSAGES)
    error = Duplicate(reason, options.user_text, messages, call.remaining_lease_seconds)
    error.call_id, error.status = call.id, call.status
    with independent_transaction():
        error.replies = list(Message.objects.filter(attempt=call.id))
    return error
