"""Groups messages into exchanges, and selects the exchanges that fit a token budget.

An exchange is a user message with the replies and tool results that follow it. It is the unit in
which history is sent or omitted.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from lineage.assembly.state import PreparedMessage
from lineage.recording.request import MAX_REQUEST_BYTES, MAX_REQUEST_ITEMS

# Fractions of the request limits, so that the rest of the request also fits.
MAX_HISTORY_ITEMS = MAX_REQUEST_ITEMS * 9 // 10
MAX_HISTORY_BYTES = MAX_REQUEST_BYTES * 3 // 4

Exchange = list[PreparedMessage]


@dataclass(frozen=True, slots=True)
class TurnPosition:
    """The history, split at the exchange that a turn answers."""

    current: Exchange
    """The messages to answer, including the new ones. They are always sent."""
    earlier: Iterator[Exchange]
    """Newest first."""


@dataclass(frozen=True, slots=True)
class HistoryWindow:
    """The newest exchanges that fit a token budget."""

    included: list[Exchange]
    """Newest first."""
    first_excluded: Exchange | None
    """The newest exchange that did not fit, or None if all did."""

    @property
    def messages(self) -> list[PreparedMessage]:
        """The messages to send, oldest first."""
        return [
            message for exchange in reversed(self.included) for message in filter_sendable(exchange)
        ]


def group_exchanges(newest_first: Iterable[PreparedMessage]) -> Iterator[Exchange]:
    """Yield the exchanges newest first, each with its messages in chronological order."""
    exchange: Exchange = []
    system_messages: list[PreparedMessage] = []
    for message in newest_first:
        # Deferred until an older message follows: a thread's leading system messages are its
        # instructions, and belong to no exchange.
        if message.is_system:
            system_messages.append(message)
            continue
        if system_messages:
            exchange += system_messages
            system_messages = []
        exchange.append(message)
        if message.role == "user":
            yield exchange[::-1]
            exchange = []
    if exchange:
        yield exchange[::-1]


def fit_exchanges(
    newest_first: Iterator[Exchange], remaining_tokens: float, counted_seqs: Collection[int] = ()
) -> HistoryWindow:
    """Consume exchanges until one exceeds `remaining_tokens` or a request limit.

    The tokens of the messages in `counted_seqs` have already been subtracted.
    """
    included: list[Exchange] = []
    item_count = byte_count = 0
    for exchange in newest_first:
        for message in filter_sendable(exchange):
            item_count += 1
            byte_count += len(message.serialized_json)
            if message.seq not in counted_seqs:
                remaining_tokens -= message.token_count
        if remaining_tokens < 0 or item_count > MAX_HISTORY_ITEMS or byte_count > MAX_HISTORY_BYTES:
            return HistoryWindow(included, exchange)
        included.append(exchange)
    return HistoryWindow(included, None)


def find_pending_tool_calls(exchange: Exchange) -> set[str]:
    """Return the ids of the tool calls that have no result."""
    pending_ids: set[str] = set()
    for message in exchange:
        pending_ids.difference_update(message.tool_result_ids)
        pending_ids.update(message.tool_call_ids)
    return pending_ids


def filter_sendable(exchange: Exchange) -> Exchange:
    """Drop what a provider would reject: unpaired tool calls and results, and empty replies."""
    for message in exchange:
        if message.tool_call_ids or message.tool_result_ids or message.is_empty:
            break
    else:
        return exchange
    while len(paired := _drop_unpaired(exchange)) < len(exchange):
        exchange = paired
    kept: Exchange = []
    for message in reversed(exchange):
        if not message.is_empty or (kept and _is_reasoning_for(message, kept[-1])):
            kept.append(message)
    return kept[::-1]


def _is_reasoning_for(message: PreparedMessage, reply: PreparedMessage) -> bool:
    return message.is_reasoning and reply.role == "assistant" and reply.seq == message.seq + 1


def _drop_unpaired(exchange: Exchange) -> Exchange:
    """Drop the messages that have a tool call without a result, or a result without a call.

    Some providers reuse ids, so a result is paired with the latest call that has its id.
    """
    caller_indexes: dict[str, int] = {}
    answered: set[tuple[int, str]] = set()
    orphan_indexes = set()
    for index, message in enumerate(exchange):
        if all(id in caller_indexes for id in message.tool_result_ids):
            answered.update((caller_indexes[id], id) for id in message.tool_result_ids)
        else:
            orphan_indexes.add(index)
        caller_indexes.update(dict.fromkeys(message.tool_call_ids, index))
    return [
        message
        for index, message in enumerate(exchange)
        if index not in orphan_indexes
        and all((index, id) in answered for id in message.tool_call_ids)
    ]
