"""Reports which messages of a thread were sent, summarized or omitted in a call, and why."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from typing import NamedTuple
from uuid import UUID

from django.db import models

from lineage.assembly.branches import (
    Hidings,
    MessageNode,
    fetch_tree,
    resolve_latest_seq,
    walk_branch,
)
from lineage.exceptions import InvalidRequest, Unavailable
from lineage.formats import get_format
from lineage.identifiers import CALL_NOT_FOUND_MESSAGE, parse_call_id
from lineage.models import Attempt, Hiding, Message, Summary
from lineage.models.snapshots import fetch_snapshot_seqs
from lineage.reconstruction import fetch_frame


class InclusionStatus(models.TextChoices):
    VERBATIM = "verbatim"
    SUMMARIZED = "summarized"
    LEFT_OUT = "left_out"
    LATER = "later", "Not yet written"


class InclusionReason(models.TextChoices):
    """Why a message has its status. The labels are shown in the console."""

    SENT = "sent", "It was sent."
    RETRIEVED = "retrieved", "The application retrieved it."
    INSTRUCTIONS = "instructions", "It was sent as the system prompt."
    SUMMARY = "summary", "A summary stood in for it."
    WINDOW = "window", "The window had no room for it."
    HIDDEN = "hidden", "It had been deleted."
    EDITED = "edited", "An edit had replaced it."
    OTHER_BRANCH = "other_branch", "It was on another branch, like a reply that was regenerated."
    OTHER_INSTRUCTIONS = "other_instructions", "The call had a different system prompt."
    INCOMPLETE = "incomplete", "It was empty, or half of a tool call."
    PROVIDER = "provider", "It was not in the request, but the provider may have added it."
    NOT_SENT = "not_sent", "The application did not send it."
    LATER = "later", "It had not been written yet."


_STATUS_BY_REASON = {
    InclusionReason.SENT: InclusionStatus.VERBATIM,
    InclusionReason.RETRIEVED: InclusionStatus.VERBATIM,
    InclusionReason.INSTRUCTIONS: InclusionStatus.VERBATIM,
    InclusionReason.SUMMARY: InclusionStatus.SUMMARIZED,
    InclusionReason.LATER: InclusionStatus.LATER,
}


class InclusionChange(NamedTuple):
    seq: int
    before: InclusionReason
    after: InclusionReason


@dataclass(frozen=True, slots=True)
class InclusionReport:
    """The inclusion of a thread's messages in one call."""

    thread_id: UUID
    reasons: dict[int, InclusionReason]
    """The reason for each message of the thread, by seq."""

    def get_status(self, seq: int) -> InclusionStatus:
        return _STATUS_BY_REASON.get(self._get_reason(seq), InclusionStatus.LEFT_OUT)

    @property
    def verbatim(self) -> list[int]:
        return self._filter_seqs(InclusionStatus.VERBATIM)

    @property
    def summarized(self) -> list[int]:
        return self._filter_seqs(InclusionStatus.SUMMARIZED)

    @property
    def left_out(self) -> list[int]:
        return self._filter_seqs(InclusionStatus.LEFT_OUT)

    def compare(self, other: InclusionReport) -> list[InclusionChange]:
        """Return the messages whose status differs in `other`, with both reasons."""
        if other.thread_id != self.thread_id:
            raise InvalidRequest("`other` must be the report of a call on the same thread.")
        return [
            InclusionChange(seq, self._get_reason(seq), other._get_reason(seq))
            for seq in sorted(self.reasons.keys() | other.reasons.keys())
            if self.get_status(seq) != other.get_status(seq)
        ]

    def _get_reason(self, seq: int) -> InclusionReason:
        return self.reasons.get(seq, InclusionReason.LATER)

    def _filter_seqs(self, status: InclusionStatus) -> list[int]:
        return [seq for seq in self.reasons if self.get_status(seq) == status]


def account(call: Attempt | UUID | str) -> InclusionReport:
    """Return the inclusion report of a call, given as an `Attempt` or its id.

    The number of queries does not depend on the thread's length. The report holds no content.
    """
    attempt = call if isinstance(call, Attempt) else _fetch_attempt(call)
    if attempt.snapshot_id is None:
        return InclusionReport(attempt.thread_id, {})
    tree = fetch_tree(attempt.thread_id)
    sent_seqs = fetch_snapshot_seqs(attempt.snapshot_id)
    reasons: dict[int, InclusionReason] = {}
    for reason, seqs in _iter_reasons(attempt, tree, sent_seqs):
        reasons = dict.fromkeys(seqs, reason) | reasons
    return InclusionReport(attempt.thread_id, {seq: reasons[seq] for seq in tree})


def _iter_reasons(
    attempt: Attempt, tree: dict[int, MessageNode], sent_seqs: list[int]
) -> Iterator[tuple[InclusionReason, Iterable[int]]]:
    """Yield each reason with the seqs that it applies to, in order of precedence."""
    retrieved_seqs = set(attempt.retrieved or ()).intersection(sent_seqs)
    yield InclusionReason.RETRIEVED, retrieved_seqs
    yield InclusionReason.SENT, sent_seqs
    if attempt.summary_id:
        summary = Summary.objects.only("runs").get(id=attempt.summary_id)
        yield InclusionReason.SUMMARY, summary.get_seqs()
    yield InclusionReason.LATER, [seq for seq in tree if seq > attempt.last_seq]

    changes = Hiding.objects.filter(thread=attempt.thread_id, attempt_number__lte=attempt.number)
    hidings = dict(changes.values_list("seq", "revision"))
    yield InclusionReason.EDITED, [seq for seq, revision in hidings.items() if revision]
    yield InclusionReason.HIDDEN, hidings

    format = get_format(attempt.api)
    frame, assembly_config = fetch_frame(attempt)
    system_text = "\n\n".join(format.get_system_texts(frame))
    instructions = _fetch_instructions(attempt, hidings)
    instruction_seqs = [seq for seq, text in instructions.items() if text in system_text]
    yield InclusionReason.INSTRUCTIONS, instruction_seqs
    yield InclusionReason.OTHER_INSTRUCTIONS, instructions

    is_turn = attempt.lease_until is not None

    def get_snapshot_seqs(snapshot_id: UUID | str) -> list[int]:
        return fetch_snapshot_seqs(snapshot_id) if is_turn else []

    tip = sent_seqs[-1] if sent_seqs else None
    branch = [node.seq for node in walk_branch(tip, tree.get, get_snapshot_seqs, hidings)]
    if not is_turn:
        if format.has_provider_history(frame):
            yield InclusionReason.PROVIDER, branch
        yield InclusionReason.NOT_SENT, branch
    elif assembly_config.get("overflow") == "window":
        window_seqs = set(sent_seqs) - retrieved_seqs
        oldest_index = max((i for i, seq in enumerate(branch) if seq in window_seqs), default=0)
        yield InclusionReason.WINDOW, branch[oldest_index:]
    yield InclusionReason.INCOMPLETE, branch
    yield InclusionReason.OTHER_BRANCH, tree


def _fetch_attempt(call_id: UUID | str) -> Attempt:
    if attempt := Attempt.objects.filter(id=parse_call_id(call_id)).first():
        return attempt
    raise Unavailable(CALL_NOT_FOUND_MESSAGE)


def _fetch_instructions(attempt: Attempt, hidings: Hidings) -> dict[int, str]:
    """Return the texts of an imported thread's leading system messages, with `hidings` applied."""
    messages = Message.objects.filter(thread=attempt.thread_id, role=Message.Role.SYSTEM)
    texts = dict(messages.values_list("seq", "text"))
    seqs = [resolve_latest_seq(seq, hidings) for seq in takewhile(texts.__contains__, count(1))]
    return {seq: texts[seq] for seq in seqs if seq in texts}
