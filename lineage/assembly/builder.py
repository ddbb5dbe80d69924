"""Builds a turn's request. The same options and rows always produce the same request."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import chain, dropwhile
from typing import Any

from lineage.assembly import model_text
from lineage.assembly.exchanges import Exchange, TurnPosition, fit_exchanges
from lineage.assembly.options import TurnOptions
from lineage.assembly.state import CurrentSummary, PreparedMessage, ThreadState
from lineage.assembly.summaries import SummaryJob, estimate_tokens
from lineage.exceptions import InvalidRequest
from lineage.recording.deduplication import SeqAssignment
from lineage.recording.request import Request
from lineage.recording.writer import PendingCall
from lineage.serialization import build_request_body

SYSTEM_ITEM_OVERHEAD_TOKENS = 7


@dataclass(frozen=True, slots=True)
class AssembledCall:
    """A request that is ready to be recorded and sent."""

    pending_call: PendingCall
    sdk_arguments: dict[str, Any]
    """The keyword arguments for the SDK's `create`."""


def assemble_call(
    options: TurnOptions, state: ThreadState, position: TurnPosition
) -> AssembledCall | SummaryJob:
    """Return the call, or the job that must summarize history before the call fits.

    Raise `Overflow` if the overflow policy cannot make it fit.
    """
    system_texts = _build_system_texts(options, state)
    retrieved = _load_retrieved(options, state)
    retrieved_seqs = {message.seq for message in retrieved}
    required = retrieved + [m for m in position.current if m.seq not in retrieved_seqs]
    remaining_tokens = _compute_message_budget(options, system_texts)
    remaining_tokens -= sum([message.token_count for message in required])
    if remaining_tokens < 0:
        raise options.build_overflow_error(
            f"Even without history, the input exceeds its budget of {options.input_budget:,}"
            f" tokens by {-remaining_tokens:,}."
        )
    remaining_tokens = max(0, remaining_tokens - _compute_margin(options, state))

    window, summary = fit_exchanges(position.earlier, remaining_tokens, retrieved_seqs), None
    if window.first_excluded and options.overflow == "refuse":
        raise options.build_overflow_error(
            'The history does not fit in the request, and `overflow` is "refuse".'
        )
    if window.first_excluded and options.overflow == "summarize":
        earlier = chain(window.included, [window.first_excluded], position.earlier)
        unsummarized, summary = _find_unsummarized(earlier, state.summary)
        summary_tokens = _estimate_summary_tokens(summary.text) if summary else 0
        history_tokens = remaining_tokens - summary_tokens
        window = fit_exchanges(iter(unsummarized), history_tokens, retrieved_seqs)
        if window.first_excluded or history_tokens < 0:
            return _plan_summary(options, state, unsummarized, summary, int(remaining_tokens))
        if summary:
            system_texts.append(model_text.format_summary(summary.text))

    # A leading system message would be read as part of the system prompt.
    messages = list(dropwhile(lambda m: m.is_system, [*window.messages, *position.current]))
    if retrieved:
        included_seqs = {message.seq for message in messages}
        messages = [message for message in retrieved if message.seq not in included_seqs] + messages
    return _build_call(options, state, system_texts, messages, retrieved, summary)


def _build_system_texts(options: TurnOptions, state: ThreadState) -> list[str]:
    """Return the prompt and `system`, or else imported instructions; then the pinned facts."""
    texts = [state.prompt.text, *options.system_texts] if state.prompt else [*options.system_texts]
    if not texts:
        imported = [options.format.get_parts(m.to_item()) for m in state.load_instructions()]
        texts = [model_text.render_as_text(parts) for parts in imported if parts]
    if facts := options.provenance.pinned_facts:
        texts.append(model_text.format_pinned_facts(facts))
    return texts


def _load_retrieved(options: TurnOptions, state: ThreadState) -> list[PreparedMessage]:
    """Return the latest revision of each retrieved message, skipping hidden ones.

    The application's index may lag behind edits and deletions.
    """
    seqs = sorted(set(options.provenance.retrieved or ()))
    if seqs and seqs[-1] > state.last_seq:
        raise InvalidRequest(
            f"`retrieved` names message {seqs[-1]}, which the thread does not have."
        )
    by_seq = {
        message.seq: message.to_standalone(options.format)
        for seq in seqs
        if (message := state.load_latest_revision(seq))
    }
    return [message for message in by_seq.values() if not message.is_empty]


def _compute_message_budget(options: TurnOptions, system_texts: list[str]) -> float:
    """Return the tokens that the system texts and parameters leave for messages."""
    if options.input_budget is None:
        return math.inf
    empty_request = build_request_body(options.build_request(system_texts, []))
    return options.input_budget - estimate_tokens(empty_request)


def _compute_margin(options: TurnOptions, state: ThreadState) -> int:
    """Return the tokens to reserve because the provider's last count exceeded the estimate.

    The margin is rounded up to 2% of the budget, so that it seldom changes. It is capped at a
    third, because the provider's count also includes what its own tools read.
    """
    budget = options.input_budget or 0
    step = max(1, budget // 50)
    return min(math.ceil(state.underestimated_tokens / step) * step, budget // 3)


def _estimate_summary_tokens(text: str) -> int:
    return estimate_tokens(model_text.format_summary(text)) + SYSTEM_ITEM_OVERHEAD_TOKENS


def _find_unsummarized(
    newest_first: Iterator[Exchange], summary: CurrentSummary | None
) -> tuple[list[Exchange], CurrentSummary | None]:
    """Return the exchanges after `summary`, and `summary` if it applies.

    A summary that ends on another branch does not apply, so every exchange is returned.
    """
    unsummarized: list[Exchange] = []
    for exchange in newest_first:
        seqs = [message.seq for message in exchange]
        if summary and summary.last_seq in seqs:
            if remainder := exchange[seqs.index(summary.last_seq) + 1 :]:
                unsummarized.append(remainder)
            return unsummarized, summary
        unsummarized.append(exchange)
    return unsummarized, None


def _plan_summary(
    options: TurnOptions,
    state: ThreadState,
    unsummarized: list[Exchange],
    summary: CurrentSummary | None,
    remaining_tokens: int,
) -> SummaryJob:
    """Return a job that frees half of `remaining_tokens`, so that summarizing is infrequent."""
    window = fit_exchanges(iter(unsummarized), remaining_tokens // 2)
    kept_count = min(len(window.included), max(0, len(unsummarized) - 1))
    max_tokens = remaining_tokens // 2 - _estimate_summary_tokens("")
    if max_tokens < 1 or not state.thread_id:
        raise options.build_overflow_error(
            f"The turn leaves {remaining_tokens:,} tokens for history, too few for a summary."
        )
    oldest_first = unsummarized[kept_count:][::-1]
    return SummaryJob(options, state.thread_id, oldest_first, summary, max_tokens)


def _build_call(
    options: TurnOptions,
    state: ThreadState,
    system_texts: list[str],
    messages: list[PreparedMessage],
    retrieved: list[PreparedMessage],
    summary: CurrentSummary | None,
) -> AssembledCall:
    supplied, prompt = options.provenance, state.prompt
    provenance = replace(
        supplied,
        assembly_revision=supplied.assembly_revision or model_text.REVISION,
        assembly_config={**options.assembly_config, "margin": _compute_margin(options, state)},
        context_window=options.context_window,
        prompt_id=prompt.id if prompt else None,
        prompt_version=prompt.label if prompt else supplied.prompt_version,
        summary_id=summary.id if summary else None,
        retrieved=None if supplied.retrieved is None else [message.seq for message in retrieved],
        lease_until=state.now + timedelta(seconds=options.lease_seconds),
    )
    sdk_arguments = options.build_request(system_texts, [m.to_item() for m in messages])
    request = Request.from_mapping(build_request_body(sdk_arguments), options.format)
    seqs = [message.seq or None for message in messages]
    assignment = SeqAssignment(seqs, state.version, state.last_seq, state.tip)
    pending_call = PendingCall(request, options.identifier, provenance, assignment)
    return AssembledCall(pending_call, sdk_arguments)
