"""Lays out a call's proven input and its reply for its page, with the origin of each passage."""

from dataclasses import dataclass
from typing import Any

from django.core.paginator import Paginator

from archive.evidence import Evidence
from archive.rendering import format_json
from archive.search.passages import Passage
from lineage.admin_urls import reverse_admin
from lineage.models import Attempt, FrameValue, Message, Summary
from muniment.console.message_parts import (
    ALL_PARTS,
    PagePart,
    build_message_parts,
    build_page_parts,
    truncate_to_budget,
)

PASSAGES_PER_PAGE = 80


@dataclass(frozen=True, slots=True)
class InputEntry:
    passage: Passage
    parts: list[PagePart]
    message: Message | None
    origin: str
    summary: Summary | None


def build_input_context(
    call: Attempt, evidence: Evidence, page_number: str | None
) -> dict[str, Any]:
    """Return one page of the input's passages, with the call's parameters and replies."""
    indexed = list(enumerate(evidence.passages if evidence.basis else []))
    conversation = [(index, passage) for index, passage in indexed if not passage.key]
    page = Paginator(conversation, PASSAGES_PER_PAGE).get_page(page_number)
    rows = call.thread.messages.filter(seq__in=[passage.seq for _, passage in page if passage.seq])
    messages = {row.seq: row for row in rows.defer("text", "form")}

    def build_entry(index: int, passage: Passage) -> InputEntry:
        url = reverse_admin("lineage_attempt_part", call.id, index, ALL_PARTS)
        return InputEntry(
            passage,
            build_page_parts(passage.parts, url.removesuffix(f"{ALL_PARTS}/")),
            messages.get(passage.seq or 0),
            _describe_origin(call, passage),
            _find_summary(call, passage),
        )

    entries = [build_entry(index, passage) for index, passage in page]
    parameters = [build_entry(index, passage) for index, passage in indexed if passage.key]
    del parameters[PASSAGES_PER_PAGE:]
    replies = [(each, build_message_parts(each)) for each in call.replies.all()[:PASSAGES_PER_PAGE]]
    truncate_to_budget(
        [*(entry.parts for entry in entries + parameters), *(parts for _, parts in replies)]
    )
    return {"page": page, "entries": entries, "parameters": parameters, "replies": replies}


def get_pinned_values(call: Attempt) -> dict[str, str]:
    """Return the JSON that the application pinned on the call, by its label."""
    digests = {"Configuration": call.assembly_config, "Pinned facts": call.pinned_facts}
    rows = FrameValue.objects.filter(thread=call.thread_id, digest__in=digests.values())
    values = {row.digest: format_json(row.value) for row in rows}
    return {label: values[digest] for label, digest in digests.items() if digest in values}


def _find_summary(call: Attempt, passage: Passage) -> Summary | None:
    has_summary = call.summary and not passage.seq and call.summary.text in passage.text
    return call.summary if has_summary else None


def _describe_origin(call: Attempt, passage: Passage) -> str:
    if passage.seq:
        return "Retrieved" if passage.seq in (call.retrieved or ()) else ""
    if call.prompt and call.prompt.text in passage.text:
        return f"Registered prompt {call.prompt}"
    return "" if _find_summary(call, passage) else "From the application"
