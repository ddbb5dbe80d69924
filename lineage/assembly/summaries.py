"""Generates and stores summaries of a thread's history.

Summarizer calls are recorded on a side thread, so they never enter the history.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from uuid import UUID

from django.db import connection

from lineage.assembly import model_text
from lineage.assembly.exchanges import Exchange
from lineage.assembly.options import TurnOptions
from lineage.assembly.state import CurrentSummary
from lineage.db.connections import independent_transaction
from lineage.exceptions import InvalidRequest
from lineage.formats import Json
from lineage.identifiers import Key, ThreadIdentifier, open_thread
from lineage.models import Attempt, Message, Summary, Tier
from lineage.ranges import pack_ranges, unpack_ranges
from lineage.recording.provenance import Provenance
from lineage.recording.request import Request, serialize_request_value
from lineage.recording.writer import PendingCall
from lineage.tokens import estimate_json_tokens

INSTRUCTION_TOKENS = 200
"""Reserved in a summarizer call for its instructions and its JSON structure."""


@dataclass(frozen=True, slots=True)
class SummarizerReply:
    call_id: UUID
    text: str


@dataclass(frozen=True, slots=True)
class SummaryJob:
    """Exchanges to merge into a thread's running summary."""

    options: TurnOptions
    thread_id: UUID
    exchanges: list[Exchange]
    """Oldest first."""
    previous_summary: CurrentSummary | None
    max_tokens: int
    """The maximum length of the new summary."""

    def iter_calls(self) -> Generator[PendingCall, SummarizerReply]:
        """Yield each call to make, and receive its reply through `send`.

        Each intermediate summary is stored, so a failed job does not repeat its finished batches.
        """
        with independent_transaction():
            open_thread(connection.connection, self.options.identifier)
        previous = self.previous_summary
        text, covered_seqs = (previous.text, unpack_ranges(previous.runs)) if previous else ("", [])
        for transcript, completed_seqs in self._iter_batches():
            reply = yield self._build_call(text, transcript)
            text = reply.text.strip()
            token_count = estimate_tokens(text) if text else 0
            if not text or token_count > self.max_tokens:
                raise self.options.build_overflow_error(
                    f"The summary has {token_count} tokens; expected 1 to {self.max_tokens}."
                )
            covered_seqs += completed_seqs
            if completed_seqs or not self.exchanges:
                _store_summary(self.options.identifier, text, covered_seqs, reply.call_id)

    def _iter_batches(self) -> Iterator[tuple[str, list[int]]]:
        """Yield transcripts that each fit one call, with the seqs that each one completes."""
        reserved_tokens = 2 * self.max_tokens + INSTRUCTION_TOKENS
        batch_budget = max(self.max_tokens, (self.options.input_budget or 0) - reserved_tokens)
        batch: list[str] = []
        seqs: list[int] = []
        batch_tokens = 0
        for exchange in self.exchanges:
            for index, chunk in enumerate(
                _split_text(self._render_exchange(exchange), batch_budget)
            ):
                chunk_tokens = estimate_tokens(chunk)
                if batch and (index or batch_tokens + chunk_tokens > batch_budget):
                    yield "\n".join(batch), seqs
                    batch, seqs, batch_tokens = [], [], 0
                batch.append(chunk)
                batch_tokens += chunk_tokens
            seqs += [message.seq for message in exchange]
        yield "\n".join(batch), seqs

    def _render_exchange(self, exchange: Exchange) -> str:
        get_parts = self.options.format.get_parts
        return "\n".join(
            model_text.format_transcript_entry(message.role, get_parts(message.to_item()))
            for message in exchange
        )

    def _build_call(self, summary_text: str, transcript: str) -> PendingCall:
        options, format = self.options, self.options.format
        instructions = model_text.format_summarizer_instructions(self.max_tokens // 2)
        input_text = model_text.format_summarizer_input(summary_text, transcript)
        request = format.build_request(
            options.model,
            [instructions],
            [format.build_message("user", input_text)],
            format.build_required_output_limit(self.max_tokens),
        )
        key = f"summaries:{self.thread_id}"
        side_thread = replace(options.identifier, thread=key, labels=(), parent_id=self.thread_id)
        provenance = Provenance(
            provider=options.provenance.provider,
            assembly_revision=model_text.REVISION,
            context_window=options.context_window,
            purpose=Attempt.Purpose.SUMMARY,
        )
        return PendingCall(Request.from_mapping(request, format), side_thread, provenance)


def add_summary(
    text: str, *, covers: Sequence[int], thread: Key, subject: Key, org: str | None = None
) -> Summary:
    """Store and return a summary that the application wrote, to pass as `record(summary=...)`."""
    if not isinstance(text, str) or not text.strip():
        raise InvalidRequest("The summary's `text` must be a non-empty string.")
    if not isinstance(covers, Sequence) or not covers or {*map(type, covers)} != {int}:
        raise InvalidRequest("`covers` must be a non-empty list of sequence numbers.")
    return _store_summary(ThreadIdentifier.from_keys(thread, subject, org), text, covers, None)


def estimate_tokens(value: Json) -> int:
    """Return the estimated token count of `value` as it is serialized in a request."""
    return estimate_json_tokens(serialize_request_value(value))


def _store_summary(
    identifier: ThreadIdentifier, text: str, covers: Sequence[int], call_id: UUID | None
) -> Summary:
    with independent_transaction():
        thread = open_thread(connection.connection, identifier)
        if thread.tier == Tier.FINGERPRINT:
            raise InvalidRequest("The fingerprint tier keeps no text, so it has no summaries.")
        thread_id = UUID(thread.id)
        stored_seqs = Message.objects.filter(thread=thread_id).values_list("seq", flat=True)
        if unknown_seqs := set(covers).difference(stored_seqs):
            raise InvalidRequest(
                f"`covers` names message {min(unknown_seqs)}, which the thread does not have."
            )
        return Summary.objects.create(
            thread_id=thread_id, text=text, runs=pack_ranges(covers), written_by_id=call_id
        )


def _split_text(text: str, max_tokens: int) -> list[str]:
    """Bisect `text`, at a space where possible, until each chunk has at most `max_tokens`."""
    if estimate_tokens(text) <= max_tokens or len(text) < 2:
        return [text]
    middle = len(text) // 2
    index = text.find(" ", middle, middle + len(text) // 8) + 1 or middle
    return _split_text(text[:index], max_tokens) + _split_text(text[index:], max_tokens)
