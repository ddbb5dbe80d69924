"""Compares each leaf with its record, and finds unsealed records and unsigned disposals."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from django.db.models import QuerySet

from archive.models import Disposal, Finding, Leaf
from archive.seals import disposals, log, sealing
from archive.seals.kinds import KINDS, Record
from archive.seals.log import LeafEntry, compute_commitment, describe_entry
from archive.seals.sealing import BATCH_SIZE
from archive.seals.signing import PublicKey
from archive.seals.verification.findings import (
    FindingCollector,
    Problem,
    ProgressCallback,
    repeatable_read_transaction,
)
from lineage.db.pagination import iter_rows

RECORD_ALTERED = Problem(Finding.Kind.ALTERED, "it is not what was sealed")
UNKNOWN_KIND = Problem(
    Finding.Kind.ALTERED, "its leaf is of a kind or version that this release does not know"
)
RECORD_MISSING = Problem(
    Finding.Kind.MISSING, "it was deleted, and no signed disposal names it", excusable=True
)
SALT_MISSING = Problem(
    Finding.Kind.MISSING, "its salt is gone, so it cannot be checked", excusable=True
)
PRESENT_AFTER_DISPOSAL = Problem(
    Finding.Kind.PLANTED, "it is there, though it was disposed of", excusable=True
)
SEALED_LATE = Problem(
    Finding.Kind.PLANTED, "it appeared long after the time that it claims", excusable=True
)
RECORD_BACKDATED = Problem(
    Finding.Kind.PLANTED, "it has no seal, though all that was there at its time was sealed"
)
DISPOSAL_FORGED = Problem(Finding.Kind.PLANTED, "no trusted key signed it, so it excuses nothing")
NOT_YET_SEALED = Problem(Finding.Kind.NOT_YET_SEALED, "the next `muniment seal` will cover it")


def check_leaves(
    findings: FindingCollector,
    trusted_keys: tuple[PublicKey, ...],
    leaf_count: int,
    on_progress: ProgressCallback,
) -> None:
    for start in range(0, leaf_count, BATCH_SIZE):
        end = min(start + BATCH_SIZE, leaf_count)
        leaves = Leaf.objects.in_range(start, end)
        with repeatable_read_transaction():
            for _, entry, problem in find_leaf_problems(leaves, trusted_keys):
                findings.add(problem, describe_entry(entry), entry.organization_id, entry.owner)
        on_progress(end - start)


def find_leaf_problems(
    leaves: QuerySet[Leaf], trusted_keys: tuple[PublicKey, ...]
) -> Iterator[tuple[int, LeafEntry, Problem]]:
    """Yield the index, entry and problem of each of `leaves` whose record has a problem."""
    rows = log.read_entries(leaves, log.SALT_COLUMN)
    owners_by_index = {index: entry.owner for index, entry, _ in rows}
    disposed_indexes = disposals.find_disposed_leaves(owners_by_index, trusted_keys)
    groups = defaultdict(list)
    for index, entry, (salt,) in rows:
        groups[entry.kind, entry.version].append((index, entry, salt))
    for (kind_name, version), group in groups.items():
        kind = KINDS.get(kind_name)
        if not (kind and kind.has_version(version)):
            yield from ((index, entry, UNKNOWN_KIND) for index, entry, _ in group)
            continue
        record_ids = (entry.record for _, entry, _ in group)
        records = {record.id: record for record in kind.load_records(record_ids, version)}
        for index, entry, salt in group:
            record = records.get(entry.record)
            if index in disposed_indexes:
                if record and not _has_later_leaf(index, entry):
                    yield index, entry, PRESENT_AFTER_DISPOSAL
            elif problem := _compare_record(entry, salt, record):
                yield index, entry, problem


def check_disposals(findings: FindingCollector, trusted_keys: tuple[PublicKey, ...]) -> None:
    for disposal in iter_rows(Disposal.objects.all(), size=BATCH_SIZE):
        if not disposals.parse_trusted_note(disposal.note, trusted_keys):
            description = f"disposal {disposal.id}"
            findings.add(DISPOSAL_FORGED, description, disposal.organization_id, disposal.owner)


def check_unsealed_records(findings: FindingCollector, complete_at: datetime | None) -> None:
    """Report each record without a leaf, as damage if it should have had one by `complete_at`."""
    for batch in sealing.iter_unsealed_batches():
        for record in sealing.load_unsealed_records(batch):
            description = record.kind.describe_record(record.id)
            organization_id = record.organization_id
            if sealing.is_late(record.created_at, complete_at):
                findings.add(RECORD_BACKDATED, description, organization_id, record.owner)
            else:
                findings.add(NOT_YET_SEALED, description, organization_id, owner=organization_id)


def _compare_record(entry: LeafEntry, salt: str | None, record: Record | None) -> Problem | None:
    if record is None:
        return RECORD_MISSING
    if salt is None:
        return SALT_MISSING
    if compute_commitment(bytes.fromhex(salt), record.sealed_bytes) != entry.commitment:
        return RECORD_ALTERED
    return SEALED_LATE if entry.late else None


def _has_later_leaf(index: int, entry: LeafEntry) -> bool:
    """Return whether a sign-off sealed the record again. The later leaf is then checked instead."""
    return Leaf.objects.filter(kind=entry.kind, record=entry.record, index__gt=index).exists()
