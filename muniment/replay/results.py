"""Compares candidates' replies with the originals, in a fixed number of queries for each page."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self
from uuid import UUID

from django.db.models import Aggregate, Avg, Q, QuerySet, Sum

from archive.access_log import AccessTarget, Actor, log_bulk_access
from archive.models import Access
from lineage.db.connections import disable_jit
from lineage.formats import Format, Json, Part
from lineage.models import Attempt, Message, Thread
from muniment.diff import Span, compute_change_ratio, diff_side_by_side
from muniment.models.replays import Replay, ReplayRun

MAX_TEXT_LENGTH = 6_000
MAX_TOOL_CALLS = 20
MAX_TOOL_CALL_LENGTH = 600


@dataclass(frozen=True, slots=True)
class ReplyContent:
    text: str
    tool_calls: tuple[str, ...]
    """Each as `name(arguments)`, without its id and with sorted keys, so that they compare."""

    @classmethod
    def from_parts(cls, parts: Iterable[Part]) -> Self:
        parts = list(parts)
        texts = [part.text for part in parts if part.kind in ("text", "refusal")]
        tool_calls = [
            f"{part.name}({json.dumps(part.data, sort_keys=True, ensure_ascii=False)})"
            for part in parts
            if part.kind == "tool_call"
        ]
        return cls("\n\n".join(texts), tuple(tool_calls))

    @classmethod
    def from_replies(cls, replies: Iterable[Json], format: Format) -> Self:
        return cls.from_parts(part for reply in replies for part in format.get_parts(reply))


@dataclass(frozen=True, slots=True)
class Side:
    """The original's or the candidate's half of a comparison. The token counts are amended."""

    call: Attempt | None
    input_tokens: int | None
    output_tokens: int | None
    text_spans: list[Span]
    tool_spans: list[Span]
    is_truncated: bool


@dataclass(frozen=True, slots=True)
class Comparison:
    replay: Replay
    question: str
    before: Side
    after: Side


class _CallDetails(NamedTuple):
    reply: ReplyContent = ReplyContent("", ())
    question: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None


def compute_change(before: ReplyContent, after: ReplyContent) -> float:
    """Return the value of `Replay.change`: 0 for the same words, 1 for none in common."""
    return compute_change_ratio(before.text, after.text)


def has_tool_changes(before: ReplyContent, after: ReplyContent) -> bool:
    return sorted(before.tool_calls) != sorted(after.tool_calls)


def compute_totals(run: ReplayRun) -> dict[str, float | None]:
    """Return each side's amended token sums and mean latency, over the replays that are done."""
    replays = run.replays.done()
    call_ids = replays.values("original").union(replays.values("candidate"), all=True)
    is_candidate = Q(purpose=Attempt.Purpose.REPLAY)
    aggregates: dict[str, Aggregate] = {}
    for side, condition in ("original", ~is_candidate), ("candidate", is_candidate):
        aggregates |= {
            f"{side}_input_tokens": Sum("amended_input_tokens", filter=condition),
            f"{side}_output_tokens": Sum("amended_output_tokens", filter=condition),
            f"{side}_latency_ms": Avg("latency_ms", filter=condition),
        }
    with disable_jit():
        return Attempt.objects.filter(id__in=call_ids).with_usage().aggregate(**aggregates)


def select_replays(run: ReplayRun, threads: QuerySet[Thread]) -> QuerySet[Replay]:
    """Return the tried replays of calls in `threads`, ordered and ready for `read_comparisons`."""
    replays = run.replays.most_changed_first().filter(original__thread__in=threads)
    return replays.select_related("original__thread", "candidate")


def read_comparisons(replays: Sequence[Replay], *, by: Actor, purpose: str) -> list[Comparison]:
    """Log a read of each original's thread, and return a comparison for each of `replays`."""
    threads = {replay.original.thread for replay in replays}
    targets = [AccessTarget.from_thread(thread) for thread in threads]
    log_bulk_access(Access.Action.READ, targets, by=by, purpose=purpose)
    details = _fetch_call_details(
        [id for replay in replays for id in (replay.original_id, replay.candidate_id) if id]
    )
    return [
        _build_comparison(replay, details[replay.original_id], details[replay.candidate_id])
        for replay in replays
    ]


def _fetch_call_details(call_ids: list[UUID]) -> defaultdict[UUID | None, _CallDetails]:
    parts: dict[UUID | None, list[Part]] = defaultdict(list)
    for reply in Message.objects.filter(attempt__in=call_ids):
        parts[reply.attempt_id] += reply.parts
    calls = Attempt.objects.filter(id__in=call_ids).with_usage()
    rows = calls.values_list("id", "source__text", "amended_input_tokens", "amended_output_tokens")
    details: defaultdict[UUID | None, _CallDetails] = defaultdict(_CallDetails)
    for call_id, question, input_tokens, output_tokens in rows:
        content = ReplyContent.from_parts(parts[call_id])
        details[call_id] = _CallDetails(content, question or "", input_tokens, output_tokens)
    return details


def _build_comparison(replay: Replay, before: _CallDetails, after: _CallDetails) -> Comparison:
    old, new = before.reply.text[:MAX_TEXT_LENGTH], after.reply.text[:MAX_TEXT_LENGTH]
    if replay.state == Replay.State.DONE:
        old_spans, new_spans = diff_side_by_side(old, new)
        compared_reply = after.reply
    else:  # The candidate did not answer, so nothing of the original is marked as changed.
        old_spans, new_spans = [Span(old, False)], [Span(new, False)]
        compared_reply = before.reply
    return Comparison(
        replay,
        before.question,
        _build_side(replay.original, before, old_spans, compared_reply),
        _build_side(replay.candidate, after, new_spans, before.reply),
    )


def _build_side(
    call: Attempt | None, details: _CallDetails, text_spans: list[Span], other: ReplyContent
) -> Side:
    reply = details.reply
    tool_spans = [
        Span(tool_call[:MAX_TOOL_CALL_LENGTH], tool_call not in other.tool_calls)
        for tool_call in reply.tool_calls[:MAX_TOOL_CALLS]
    ]
    is_truncated = (
        len(reply.text) > MAX_TEXT_LENGTH
        or tuple(span.text for span in tool_spans) != reply.tool_calls
    )
    return Side(
        call, details.input_tokens, details.output_tokens, text_spans, tool_spans, is_truncated
    )
