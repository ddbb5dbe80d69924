"""Compares the inputs of two calls."""

import json
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from archive.evidence import Evidence
from archive.search.passages import Passage
from lineage.models import Attempt
from lineage.recording.request import MessageContent
from muniment.console.call_input import get_pinned_values
from muniment.diff import Edit, diff_inline

MAX_EDITS = 150
# How many characters a long run keeps at each end.
EQUAL_RUN_END_LENGTH = 120
CHANGED_RUN_END_LENGTH = 1_000


@dataclass(frozen=True, slots=True)
class Change:
    name: str
    before: str
    after: str

    @property
    def edits(self) -> list[Edit]:
        """The word diff, without the middle of long runs, and cut off after `MAX_EDITS`."""
        edits = [_truncate_edit(edit) for edit in diff_inline(self.before, self.after)]
        if len(edits) <= MAX_EDITS:
            return edits
        note = Edit("equal", f" … and {len(edits) - MAX_EDITS:,} more changes")
        return [*edits[:MAX_EDITS], note]


@dataclass(frozen=True, slots=True)
class Comparison:
    dropped: list[Passage]
    added: list[Passage]
    kept_count: int
    is_reordered: bool
    changes: list[Change]
    unchanged_names: list[str]


def compare_calls(
    earlier: Attempt, before: Evidence, later: Attempt, after: Evidence
) -> Comparison:
    """Compare two calls, given the evidence for each. Both must have a proven input."""
    by_seq = earlier.thread_id == later.thread_id
    old, new = _index_messages(before, by_seq), _index_messages(after, by_seq)
    old_frame, new_frame = _describe_frame(earlier, before), _describe_frame(later, after)
    pairs = [
        Change(name, old_frame.get(name, ""), new_frame.get(name, ""))
        for name in old_frame | new_frame
    ]
    if earlier.model_reported and later.model_reported:  # A call that failed reports none.
        pairs.append(Change("Model reported", earlier.model_reported, later.model_reported))
    return Comparison(
        dropped=[passage for key, passage in old.items() if key not in new],
        added=[passage for key, passage in new.items() if key not in old],
        kept_count=len(old.keys() & new.keys()),
        is_reordered=[key for key in old if key in new] != [key for key in new if key in old],
        changes=[pair for pair in pairs if pair.before != pair.after],
        unchanged_names=[pair.name for pair in pairs if pair.before and pair.before == pair.after],
    )


def find_baseline_number(call: Attempt) -> int:
    """Return the number of the last earlier call with another input, as a retry has no diff."""
    earlier = call.thread.attempts.filter(number__lt=call.number).exclude(digest=call.digest)
    nearest = earlier.values_list("number", flat=True).order_by("number").last()
    return nearest or call.number - 1 or 2


def _index_messages(evidence: Evidence, by_seq: bool) -> dict[Hashable, Passage]:
    """Key messages by `seq` within a thread, or by content and occurrence between threads."""
    passages = [passage for passage in evidence.passages if passage.seq]
    if by_seq:
        return {passage.seq: passage for passage in passages}
    occurrences = Counter[str]()
    messages: dict[Hashable, Passage] = {}
    for passage in passages:
        content_key = MessageContent.from_item(passage.value, passage.format).key
        occurrences[content_key] += 1
        messages[content_key, occurrences[content_key]] = passage
    return messages


def _describe_frame(call: Attempt, evidence: Evidence) -> dict[str, str]:
    """Return everything but the messages as text, by its label."""
    passages = evidence.passages
    summary = call.summary.text if call.summary else ""
    system = "\n\n".join([each.text for each in passages if not each.seq and not each.key])
    return {
        "System text": system.replace(summary, "⟨the summary⟩") if summary else system,
        "Summary": summary,
        **{
            each.key: json.dumps(each.value, ensure_ascii=False, indent=2)
            for each in passages
            if each.key
        },
        "Prompt version": call.prompt_version,
        "Assembly revision": call.assembly_revision,
        **get_pinned_values(call),
        "Retrieved": ", ".join(map(str, call.retrieved or ())),
        "Provider": call.provider,
    }


def _truncate_edit(edit: Edit) -> Edit:
    tag, text = edit
    length = EQUAL_RUN_END_LENGTH if tag == "equal" else CHANGED_RUN_END_LENGTH
    return edit if len(text) <= 3 * length else Edit(tag, f"{text[:length]} ⋯ {text[-length:]}")
