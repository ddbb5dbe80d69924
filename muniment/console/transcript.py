"""Loads one page of a thread's messages, with each unanswered call where its reply would be."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from django.core.paginator import Page, Paginator
from django.db.models import Exists, F, Func, IntegerField, Max, OuterRef

from lineage.models import Attempt, Message, Thread
from muniment.console.inclusion import InclusionMark, InclusionMarker
from muniment.console.message_parts import PagePart, build_message_parts, truncate_to_budget

MESSAGES_PER_PAGE = 60
_CALL_COLUMNS = ("id", "thread", "number", "created_at", "model", "status", "error", "purpose")


@dataclass(slots=True)
class Turn:
    message: Message
    parts: list[PagePart]
    call: Attempt | None = None
    is_hidden: bool = False
    replacement_seq: int | None = None
    mark: InclusionMark | None = None
    """Whether the selected call's input included the message."""
    unanswered_calls: list[Attempt] = field(default_factory=list)
    """The calls whose input ended on this message, and that have no reply."""

    @property
    def branch_point_seq(self) -> int | None:
        message = self.message
        return None if message.replaces or message.follows == message.seq - 1 else message.follows


def get_seq_page(thread: Thread, number: str | None, focus_seq: int | None = None) -> Page[int]:
    """Return page `number` of the sequence numbers, or else the page that holds `focus_seq`."""
    last_seq = thread.messages.aggregate(last=Max("seq"))["last"] or 0
    focus_page = ((focus_seq or 1) - 1) // MESSAGES_PER_PAGE + 1
    return Paginator(range(1, last_seq + 1), MESSAGES_PER_PAGE).get_page(number or focus_page)


def load_turns(
    thread: Thread, seqs: Sequence[int], *, can_read: bool, marker: InclusionMarker | None = None
) -> list[Turn]:
    """Return a turn for each of the consecutive `seqs`, with its content only if `can_read`."""
    if not seqs:
        return []
    seq_range = (seqs[0], seqs[-1])
    rows = thread.messages.filter(seq__range=seq_range)
    messages = list(rows if can_read else rows.defer("text", "form"))
    answered = thread.attempts.filter(id__in=[m.attempt_id for m in messages if m.attempt_id])
    calls = {call.id: call for call in answered.only(*_CALL_COLUMNS)}
    revisions = dict(thread.hidings.filter(seq__range=seq_range).values_list("seq", "revision"))

    turns = {
        message.seq: Turn(
            message,
            build_message_parts(message) if can_read else [],
            calls[message.attempt_id] if message.attempt_id else None,
            is_hidden=message.seq in revisions,
            replacement_seq=revisions.get(message.seq),
            mark=marker.get_mark(message) if marker else None,
        )
        for message in messages
    }
    for call in _find_unanswered_calls(thread, seq_range):
        turns[call.last_input_seq].unanswered_calls.append(call)  # type: ignore[attr-defined]
    truncate_to_budget(turn.parts for turn in turns.values())
    return list(turns.values())


def _find_unanswered_calls(thread: Thread, seq_range: tuple[int, int]) -> list[Attempt]:
    last_member = Func(
        F("snapshot__runs"),
        template="%(expressions)s[cardinality(%(expressions)s)]",
        output_field=IntegerField(),
    )
    # Naming the thread twice keeps the planner from reading every snapshot.
    calls = thread.attempts.filter(snapshot__thread=thread).only(*_CALL_COLUMNS)
    annotated = calls.annotate(last_input_seq=last_member)
    has_reply = Exists(Message.objects.filter(attempt=OuterRef("id")))
    in_range = {"last_input_seq__gte": seq_range[0], "last_input_seq__lte": seq_range[1]}
    return list(annotated.filter(~has_reply, **in_range)[:MESSAGES_PER_PAGE])
