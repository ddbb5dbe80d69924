"""The thread and subject of a wrapped client's calls, in a context variable that tasks inherit."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from lineage.exceptions import NotRecorded
from lineage.identifiers import Key, Labels, ThreadIdentifier
from lineage.recording.provenance import Provenance
from muniment.calls import Call
from muniment.transport import ResponseBuffer

# Innermost last. The nesting is kept here so that several tasks can enter one conversation at once.
_stack: ContextVar[tuple[Conversation, ...]] = ContextVar("muniment_conversations", default=())


@dataclass(frozen=True, eq=False)
class Conversation:
    identifier: ThreadIdentifier
    provenance: Provenance
    calls: list[Call] = field(default_factory=list)
    """One for each attempt, the SDK's retries included, in the order they were recorded."""
    _buffers: set[ResponseBuffer] = field(default_factory=set, init=False, repr=False)

    def track_response(self, buffer: ResponseBuffer) -> None:
        self._buffers.add(buffer)

    def collect_finished_streams(self) -> list[ResponseBuffer]:
        """Return the streams that are open after their last event, and forget the settled ones."""
        buffers = list(self._buffers)
        self._buffers.difference_update([buffer for buffer in buffers if not buffer.is_open])
        return [buffer for buffer in buffers if buffer.is_open and buffer.has_terminal_event()]

    def __enter__(self) -> Self:
        _stack.set((*_stack.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        stack = list(_stack.get())
        # A generator may be closed out of order, or by a task other than the one that started it.
        if self in stack:
            del stack[-1 - stack[::-1].index(self)]
            _stack.set(tuple(stack))
        for buffer in self.collect_finished_streams():
            buffer.release()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        try:
            for buffer in self.collect_finished_streams():
                await buffer.asettle()
        finally:
            self.__exit__()


def conversation(
    *,
    thread: Key,
    subject: Key,
    org: str | None = None,
    labels: Labels | None = None,
    subject_labels: Labels | None = None,
    **provenance: Any,
) -> Conversation:
    """Name the thread and subject for the calls that wrapped clients make in this block.

    with muniment.conversation(thread="ticket-4812", subject="customer-77") as conversation:
        client.chat.completions.create(...)
    """
    identifier = ThreadIdentifier.from_keys(thread, subject, org, labels, subject_labels)
    return Conversation(identifier, Provenance.from_arguments(**provenance))


def get_current_conversation() -> Conversation:
    """Return the innermost open conversation, or raise `NotRecorded`."""
    if stack := _stack.get():
        return stack[-1]
    raise NotRecorded(
        "A wrapped client made a model call outside `muniment.conversation(...)`. It was not sent,"
        " because a call without a subject could not be erased. Worker threads and jobs must open"
        " their own conversation. Inside `record` or `turn`, only that block's request needs none."
    )
