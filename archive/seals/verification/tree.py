"""Recomputes the tree from its leaves, and compares it with each checkpoint in turn.

Where they differ, the checkpoint store's copy identifies the wrong leaves, and the check continues
from that copy.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from archive.models import Checkpoint, Finding, Leaf
from archive.seals import log
from archive.seals.checkpoint_store import LEAVES_PER_DIRECTORY, CheckpointStore
from archive.seals.log import LeafEntry, describe_entry
from archive.seals.merkle import Tree
from archive.seals.signing import PublicKey, TreeHead, VerificationError
from archive.seals.verification.findings import (
    FindingCollector,
    Problem,
    ProgressCallback,
    repeatable_read_transaction,
)

LOG_ROLLED_BACK = Problem(Finding.Kind.ROLLED_BACK, "the database's log ends before this")
LEAF_UNSIGNED = Problem(Finding.Kind.PLANTED, "no checkpoint signs it")
LEAF_MISSING = Problem(Finding.Kind.MISSING, "its leaf is gone from the log")
LEAF_ALTERED = Problem(Finding.Kind.ALTERED, "its leaf is not the one that was signed")
CHECKPOINT_FORGED = Problem(Finding.Kind.PLANTED, "no trusted key signed it")
CHECKPOINT_MISSING = Problem(
    Finding.Kind.MISSING, "it is kept outside, but is gone from the database"
)
COPY_MISSING = Problem(Finding.Kind.MISSING, "its outside copy is gone")
COPY_ALTERED = Problem(Finding.Kind.ALTERED, "its outside copy differs")
ROOT_MISMATCH = Problem(
    Finding.Kind.ALTERED, "the leaves do not lead to it, and no later leaf can be checked"
)


class _LeafData(NamedTuple):
    line: bytes
    nodes: bytes


def check_tree(
    findings: FindingCollector, trusted_keys: tuple[PublicKey, ...], on_progress: ProgressCallback
) -> TreeHead | None:
    """Return the latest trusted checkpoint that the database's leaves should reach."""
    store = CheckpointStore.from_settings()
    # Read the store first, because a checkpoint is committed before it is published.
    published_size = store.get_latest_size()
    with repeatable_read_transaction():
        checkpoint = log.get_latest_checkpoint()
        last_index = Leaf.objects.order_by("index").values_list("index", flat=True).last()
    committed_size = checkpoint.size if checkpoint else 0
    end_index = 0 if last_index is None else last_index + 1

    checker = _TreeChecker(findings, trusted_keys, store, committed_size, published_size)
    checker.check_checkpoints(max(committed_size, min(published_size, end_index)), on_progress)

    trusted_size = checker.head.size if checker.head else 0
    if published_size > max(trusted_size, committed_size):
        findings.add(LOG_ROLLED_BACK, f"the outside checkpoint of size {published_size:,}")
    if unsigned_count := Leaf.objects.in_range(trusted_size, end_index).count():
        findings.add(LEAF_UNSIGNED, f"leaf {trusted_size}", count=unsigned_count)
    return checker.head


@dataclass
class _TreeChecker:
    findings: FindingCollector
    trusted_keys: tuple[PublicKey, ...]
    store: CheckpointStore
    committed_size: int
    """The size of the latest checkpoint in the database."""
    published_size: int
    """The size of the latest checkpoint in the store."""
    tree: Tree = field(default_factory=Tree)
    head: TreeHead | None = None
    """The latest trusted checkpoint so far."""
    is_broken: bool = False
    """Whether neither copy of the leaves matched a checkpoint, so no later leaf can be checked."""

    def check_checkpoints(self, max_size: int, on_progress: ProgressCallback) -> None:
        for sizes, notes, published_sizes in self._iter_directories(max_size):
            start = self.tree.size
            leaves = self._read_leaves(start, min(sizes[-1], start + 2 * LEAVES_PER_DIRECTORY))
            for size in sizes:
                if head := self._check_note(size, notes.get(size), size in published_sizes):
                    self.head = head
                    if not self.is_broken:
                        self._check_leaves(head, leaves)
            on_progress(self.tree.size - start)

    def _iter_directories(
        self, max_size: int
    ) -> Iterator[tuple[list[int], dict[int, str], set[int]]]:
        """Yield, per directory: all sizes in order, the database's notes, and the store's sizes."""
        start = 0
        while start <= max_size:
            notes = log.read_notes(start, min(start + LEAVES_PER_DIRECTORY, max_size + 1))
            published_sizes = self.store.list_sizes(start // LEAVES_PER_DIRECTORY)
            remaining = Checkpoint.objects.filter(size__range=(start, max_size)).order_by("size")
            if sizes := sorted(size for size in {*notes, *published_sizes} if size <= max_size):
                yield sizes, notes, published_sizes
                start += LEAVES_PER_DIRECTORY
            elif next_checkpoint := remaining.first():
                start = next_checkpoint.size - next_checkpoint.size % LEAVES_PER_DIRECTORY
            else:
                return

    def _read_leaves(self, start: int, end: int) -> dict[int, _LeafData]:
        if self.is_broken:
            return {}
        rows = log.read_entries(Leaf.objects.in_range(start, end), "nodes")
        return {index: _LeafData(entry.line, bytes(nodes)) for index, entry, (nodes,) in rows}

    def _check_note(self, size: int, note: str | None, is_published: bool) -> TreeHead | None:
        """Compare the database's `note` with the store's, and return a trusted head from either."""
        description = f"the checkpoint of size {size:,}"
        head = self._parse_trusted_head(note or "", size)
        if note is None:
            self.findings.add(CHECKPOINT_MISSING, description)
        elif head is None:
            self.findings.add(CHECKPOINT_FORGED, description)
        elif not is_published and size < self.committed_size:
            self.findings.add(COPY_MISSING, description)
        elif size == self.published_size and (copy := self.store.read_note(size)) != note:
            self.findings.add(COPY_ALTERED, description)
            return self._parse_trusted_head(copy, size) or head
        return head or self._parse_trusted_head(self.store.read_note(size), size)

    def _parse_trusted_head(self, note: str, size: int) -> TreeHead | None:
        try:
            head = TreeHead.from_note(note, self.trusted_keys)
        except VerificationError:
            return None
        return head if head.size == size else None

    def _check_leaves(self, head: TreeHead, leaves: dict[int, _LeafData]) -> None:
        """Extend `self.tree` to `head`, from the database's `leaves` if they match it."""
        tree = self.tree.copy()
        nodes_match = all(
            index in leaves and tree.append(leaves[index].line) == leaves[index].nodes
            for index in range(self.tree.size, head.size)
        )
        if nodes_match and head.matches(tree):
            self.tree = tree
        else:
            self._compare_with_store(head, leaves)

    def _compare_with_store(self, head: TreeHead, leaves: dict[int, _LeafData]) -> None:
        """Extend `self.tree` to `head` from the store, and report the `leaves` that differ."""
        signed_leaves = {
            index: _LeafData(line, self.tree.append(line))
            for index, line in enumerate(self.store.read_lines(head.size), self.tree.size)
        }
        if not head.matches(self.tree):
            self.is_broken = True
            self.findings.add(ROOT_MISMATCH, f"the checkpoint of size {head.size:,}")
            return
        differing = [index for index, leaf in signed_leaves.items() if leaves.get(index) != leaf]
        # One altered line changes the nodes of later leaves. Report those only if no line differs.
        with_wrong_line = [
            index
            for index in differing
            if index not in leaves or leaves[index].line != signed_leaves[index].line
        ]
        for index in with_wrong_line or differing:
            entry = LeafEntry.parse(signed_leaves[index].line)
            problem = LEAF_ALTERED if index in leaves else LEAF_MISSING
            self.findings.add(problem, describe_entry(entry), entry.organization_id, entry.owner)
