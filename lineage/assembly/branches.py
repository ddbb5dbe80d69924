"""Traverses a thread's message tree. The history is one branch, with edits and hidings applied."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol
from uuid import UUID

from django.db.models import OuterRef, Subquery

from lineage.models import Attempt, Message

Hidings = Mapping[int, int | None]
"""Maps the seq of an edited message to that of its revision, and of a hidden one to None."""


class Node(Protocol):
    """A message's position in the tree."""

    @property
    def seq(self) -> int: ...

    @property
    def follows(self) -> int | None: ...

    @property
    def captured_snapshot_id(self) -> UUID | str | None:
        """The snapshot of the request that this message answers, if the application built it."""


class MessageNode(NamedTuple):
    """A `Node` without the message's content."""

    seq: int
    follows: int | None
    captured_snapshot_id: UUID | None


def walk_branch[N: Node](
    tip: int | None,
    get_node: Callable[[int], N | None],
    get_snapshot_seqs: Callable[[UUID | str], Sequence[int]],
    hidings: Hidings,
) -> Iterator[N]:
    """Yield the history that ends at the seq `tip`, newest first.

    An application that builds its own requests may edit or drop messages without reporting it, so
    the last such request on the branch defines the history up to that point.
    """
    visited: set[int] = set()
    captured_seqs: list[int] | None = None
    seq = tip
    while seq:
        if seq in hidings:
            seq = resolve_latest_seq(seq, hidings)
        if seq in visited or (node := get_node(seq)) is None:
            return
        visited.add(seq)
        if seq not in hidings:
            yield node
        if captured_seqs is None and node.captured_snapshot_id:
            input_seqs = get_snapshot_seqs(node.captured_snapshot_id)
            if input_seqs and input_seqs[-1] == node.follows:
                captured_seqs = list(input_seqs)
        seq = captured_seqs.pop() if captured_seqs else node.follows


def resolve_latest_seq(seq: int, hidings: Hidings) -> int:
    """Return the seq of a message's latest revision, which may itself be hidden."""
    while revision := hidings.get(seq):
        seq = revision
    return seq


def fetch_tree(thread_id: UUID) -> dict[int, MessageNode]:
    """Return all of a thread's nodes by seq, in one query."""
    captured = Attempt.objects.filter(id=OuterRef("attempt"), lease_until=None).order_by()
    messages = Message.objects.filter(thread=thread_id)
    rows = messages.values_list("seq", "follows", Subquery(captured.values("snapshot")))
    return {row[0]: MessageNode(*row) for row in rows}
