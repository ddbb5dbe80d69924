"""Plans the rows to store for a request, reusing the messages and snapshots that its thread has.

Matching decides only what is stored. A match that is serialized differently gets a new form, so
the input is reconstructed exactly whatever is decided here.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from uuid import uuid7

from rapidfuzz.distance import LCSseq

from lineage.db.pool import Connection
from lineage.formats import Json
from lineage.json_templates import build_repeat_template
from lineage.models.snapshots import MAX_MEMBERS
from lineage.ranges import iter_ranges, pack_ranges
from lineage.recording.request import Request, RequestDelta, RequestItem, build_items
from lineage.recording.state import CachedThreadState, MessageMetadata, SnapshotLink

# Injected context starts a new range on every turn. Closing a snapshot early lets later turns
# share it.
MAX_RANGES_PER_SNAPSHOT = 8


@dataclass(frozen=True, slots=True)
class SeqAssignment:
    """The rows that a request was assembled from, and the thread's version when they were read."""

    seqs: Sequence[int | None]
    """One for each item after the leading system items. None is a new message."""
    version: str | None
    """None if the thread did not exist."""
    last_seq: int
    follows: int | None
    """The predecessor of the first new message on its branch. The request may have omitted it."""

    def matches_state(self, state: CachedThreadState) -> bool:
        return self.last_seq == state.last_seq and self.version in (None, state.version)


@dataclass(slots=True)
class WritePlan:
    members: list[int] = field(default_factory=list)
    source_seq: int | None = None
    messages: list[dict[str, Json]] = field(default_factory=list)
    """The columns of each new message."""
    forms: dict[int, tuple[str, str]] = field(default_factory=dict)
    metadata: dict[int, MessageMetadata] = field(default_factory=dict)
    """What to add to the cached state once the plan is stored."""
    chain: list[SnapshotLink] = field(default_factory=list)
    shared_link_count: int = 0
    """How many of the first links of `chain` are already stored."""

    def build_snapshot_rows(self) -> list[dict[str, Json]]:
        """Return the columns of each link that is not yet stored."""
        return [
            {"id": link.id, "runs": link.runs, "continues": self.chain[i - 1].id if i else None}
            for i, link in enumerate(self.chain[self.shared_link_count :], self.shared_link_count)
        ]


def plan_write(
    connection: Connection,
    state: CachedThreadState,
    request: Request,
    delta: RequestDelta,
    assignment: SeqAssignment | None,
) -> WritePlan:
    """Plan the write for a tier that stores text. Without `assignment`, items are matched."""
    if assignment is None and _has_only_new_items(request, state):
        assignment = SeqAssignment(
            [None] * len(request.items), state.version, state.last_seq, state.last_seq or None
        )
    if assignment:
        plan = _plan_assigned_items(connection, state, request, delta, assignment)
    else:
        prefix = state.last_input.members[: delta.resent_count]
        seqs = match_items(connection, state, delta.tail, prefix)
        plan = _plan_messages(connection, state, prefix, delta.tail, seqs)
    plan.chain, plan.shared_link_count = extend_chain(state.last_input.chain, plan.members)
    return plan


def plan_fingerprint_write(delta: RequestDelta) -> WritePlan:
    """Return an empty plan. The fingerprint tier stores no item, but still validates each."""
    for item in delta.tail:
        item.request.parse_item(item.serialized, item.index)
    return WritePlan()


def match_items(
    connection: Connection, state: CachedThreadState, items: list[RequestItem], prefix: list[int]
) -> list[int | None]:
    """Return the sequence number of each item, or None if it is new.

    `prefix` has the sequence numbers of the request's items before `items`.
    """
    sent_seqs = state.last_input.members
    last_sent_seq = sent_seqs[-1] if sent_seqs else 0
    if prefix:
        state.load_metadata_from(connection, last_sent_seq + 1)
        keys = [item.content.key for item in items]
        return _assign_seqs(keys, {}, state.metadata, prefix, last_sent_seq)

    state.load_metadata(connection, sent_seqs)
    keys_by_digest = {message.digest: message.key for message in state.metadata.values()}
    keys = [keys_by_digest.get(item.digest) or item.content.key for item in items]
    later_seqs = sorted({seq for seq in state.metadata if seq > last_sent_seq} - set(sent_seqs))
    aligned = _align_keys(keys, sent_seqs + later_seqs if sent_seqs else [], state.metadata)
    if keys and 0 not in aligned:
        state.load_metadata_from(connection, 1)
    return _assign_seqs(keys, aligned, state.metadata, prefix, last_sent_seq)


def extend_chain(
    previous: list[SnapshotLink], members: list[int]
) -> tuple[list[SnapshotLink], int]:
    """Return the chain for `members`, and how many leading links it shares with `previous`."""
    link_runs = _split_members(members)
    shared_count = 0
    for link, runs in zip(previous, link_runs, strict=False):
        if link.runs != runs:
            break
        shared_count += 1
    new_links = [SnapshotLink(str(uuid7()), runs) for runs in link_runs[shared_count:]]
    return previous[:shared_count] + new_links, shared_count


def _has_only_new_items(request: Request, state: CachedThreadState) -> bool:
    """Return whether the provider stores the history, and the request is not a retry."""
    if not request.format.has_provider_history(request.parameters):
        return False
    if request.digest != state.last_input.digest:
        return True
    # After a reply, an identical request follows that reply, unless it names its predecessor.
    names_predecessor = request.format.get_previous_response_id(request.parameters)
    return bool(state.get_unsent_messages()) and not names_predecessor


def _plan_assigned_items(
    connection: Connection,
    state: CachedThreadState,
    request: Request,
    delta: RequestDelta,
    assignment: SeqAssignment,
) -> WritePlan:
    prefix, tail = state.last_input.members[: delta.resent_count], delta.tail
    if list(assignment.seqs[: len(prefix)]) != prefix:
        prefix, tail = [], build_items(request)
    seqs = assignment.seqs[len(prefix) :]
    state.load_metadata(connection, [seq for seq in seqs if seq])
    plan = _plan_messages(connection, state, prefix, tail, seqs)
    if plan.messages:
        plan.messages[0]["follows"] = assignment.follows
    return plan


def _plan_messages(
    connection: Connection,
    state: CachedThreadState,
    prefix: list[int],
    tail: list[RequestItem],
    seqs: Sequence[int | None],
) -> WritePlan:
    """Plan a message for each item without a seq, and a form for each match whose JSON differs."""
    plan = WritePlan(members=prefix, source_seq=state.last_input.source_seq if prefix else None)
    reformatted = {}
    for seq, item in zip(seqs, tail, strict=True):
        if seq is None:
            seq = state.last_seq + len(plan.messages) + 1
            follows = plan.members[-1] if plan.members else None
            plan.messages.append({**item.content.as_columns(), "seq": seq, "follows": follows})
            message = MessageMetadata(item.content.role, item.content.key, item.digest)
            plan.metadata[seq] = message
        elif (message := state.metadata[seq]).digest != item.digest:
            plan.metadata[seq] = MessageMetadata(message.role, message.key, item.digest)
            reformatted[seq] = item
        plan.members.append(seq)
        if message.role == "user":
            plan.source_seq = seq
    originals = state.fetch_originals(connection, list(reformatted))
    for seq, item in reformatted.items():
        template = build_repeat_template(item.serialized, originals.get(seq, ""))
        plan.forms[seq] = (template, item.digest)
    return plan


def _align_keys(
    keys: Sequence[str], expected_seqs: Sequence[int], metadata: Mapping[int, MessageMetadata]
) -> dict[int, int]:
    """Map indexes of `keys` to `expected_seqs`, along their longest common subsequence."""
    key_ids: dict[str | None, int] = {}
    request_ids = [key_ids.setdefault(key, len(key_ids)) for key in keys]
    stored_ids = [key_ids.get(metadata[seq].key, -1) for seq in expected_seqs]
    return {
        block.a + offset: expected_seqs[block.b + offset]
        for block in LCSseq.editops(request_ids, stored_ids).as_matching_blocks()
        for offset in range(block.size)
    }


def _assign_seqs(
    keys: Sequence[str],
    aligned: Mapping[int, int],
    metadata: Mapping[int, MessageMetadata],
    prefix: Sequence[int],
    last_sent_seq: int,
) -> list[int | None]:
    """Give each key not in `aligned` the first unused equal message after its predecessor."""
    used_seqs = {*prefix, *aligned.values()}
    unused_by_key: dict[str | None, list[int]] = defaultdict(list)
    for unused_seq in sorted(metadata.keys() - used_seqs):
        unused_by_key[metadata[unused_seq].key].append(unused_seq)

    seqs: list[int | None] = []
    previous_seq, is_past_last_input = prefix[-1] if prefix else 0, False
    for index, key in enumerate(keys):
        seq = aligned.get(index)
        # After the echo of a new reply, an equal item is a new message, not a resent one.
        if seq is None or (is_past_last_input and seq <= last_sent_seq):
            candidates = unused_by_key.get(key, [])
            position = bisect_right(candidates, previous_seq)
            seq = candidates.pop(position) if position < len(candidates) else None
            is_past_last_input |= seq is not None and seq > last_sent_seq and index == 0
        seqs.append(seq)
        previous_seq = seq or previous_seq
    return seqs


def _split_members(members: list[int]) -> list[list[int]]:
    """Return the packed ranges of each snapshot in a chain that has `members`."""
    links: list[list[int]] = [[]]
    capacity = MAX_MEMBERS
    for first, last in iter_ranges(pack_ranges(members)):
        while first <= last:
            if not capacity or len(links[-1]) == 2 * MAX_RANGES_PER_SNAPSHOT:
                links.append([])
                capacity = MAX_MEMBERS
            count = min(capacity, last - first + 1)
            links[-1] += (first, first + count - 1)
            first, capacity = first + count, capacity - count
    return links
