"""Labels each message of a thread by whether a selected call's input included it."""

from dataclasses import dataclass
from typing import Self

from lineage.assembly.inclusion import InclusionReason, InclusionReport, InclusionStatus, account
from lineage.models import Attempt, Message

_LABELS_AND_TONES = {
    InclusionStatus.VERBATIM: ("Shown", "accent"),
    InclusionStatus.SUMMARIZED: ("Summarized", "info"),
    InclusionStatus.LEFT_OUT: ("Left out", "warn"),
    InclusionStatus.LATER: ("", ""),
}


@dataclass(frozen=True, slots=True)
class InclusionMark:
    name: str
    label: str
    tone: str
    explanation: str = ""


@dataclass(frozen=True, slots=True)
class InclusionMarker:
    call: Attempt
    report: InclusionReport

    @classmethod
    def from_call(cls, call: Attempt) -> Self:
        return cls(call, account(call))

    def get_mark(self, message: Message) -> InclusionMark:
        if message.attempt_id == self.call.id:
            return InclusionMark("reply", "The chosen reply", "", "It is this call's own reply.")
        status = self.report.get_status(message.seq)
        reason = self.report.reasons.get(message.seq, InclusionReason.LATER)
        if reason == InclusionReason.PROVIDER:
            return InclusionMark(status, "Not in the request", "warn", str(reason.label))
        return InclusionMark(status, *_LABELS_AND_TONES[status], str(reason.label))
