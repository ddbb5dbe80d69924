"""Finds unsealed records and appends them to the tree.

Only the tree that the latest published checkpoint describes is ever extended. A checkpoint is
committed before it is published, so no two published checkpoints disagree. One that a crash left
unpublished is published before the tree grows again.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import batched, groupby
from operator import itemgetter
from uuid import UUID

from django.db import connection

from archive.models import Checkpoint, Leaf, Salt
from archive.models.seals import SALT_OWNERS
from archive.seals import log, signing
from archive.seals.checkpoint_store import CheckpointStore
from archive.seals.kinds import KINDS, Record, RecordKind
from archive.seals.log import SALT_BYTES, LeafEntry, SealIntegrityError, compute_commitment
from archive.seals.merkle import Tree
from archive.seals.signing import Keyring, TreeHead, VerificationError
from lineage.db.connections import fetch_rows, fetch_value, independent_transaction

BATCH_SIZE = 4000
MAX_COMMIT_LAG = timedelta(hours=1)
"""How far a record's timestamp may precede its commit, through a slow clock or transaction."""

Batch = Sequence[tuple[RecordKind, UUID]]


def seal_records(*, backdated: bool = False) -> int:
    """Seal every record that has no leaf, and return their number.

    With `backdated`, records with old timestamps are not marked as late.
    """
    return sum(seal_in_batches(backdated=backdated))


def seal_in_batches(*, backdated: bool = False) -> Iterator[int]:
    """Do the work of `seal_records` in one transaction per batch, yielding each batch's count."""
    signing.load_keyring()  # Raise `NoSigningKey` before the scan.
    with independent_transaction():
        started_at = _get_database_time()
    is_complete = True
    for batch in iter_unsealed_batches():
        with extend_log() as appender:
            records = load_unsealed_records(batch)
            sealed_count = appender.append(records, backdated=backdated)
            is_complete &= sealed_count == len(records)
            if is_complete and len(batch) < BATCH_SIZE:
                appender.complete_at = max(started_at, appender.complete_at or started_at)
        yield sealed_count


def iter_unsealed_batches() -> Iterator[Batch]:
    """Yield the kind and id of each record that has no leaf, with no lock and bounded memory.

    The last batch, and only the last, is shorter than `BATCH_SIZE`. It may be empty.
    """
    unsealed = ((kind, id) for kind in KINDS.values() for id in _iter_unsealed_ids(kind))
    for batch in batched(unsealed, BATCH_SIZE, strict=False):
        yield batch
        if len(batch) < BATCH_SIZE:
            return
    yield ()


def load_unsealed_records(batch: Batch) -> list[Record]:
    """Return the records of `batch` that are final and have not been sealed since the scan."""
    return [
        record
        for kind, group in groupby(batch, key=itemgetter(0))
        for record in kind.load_unsealed_records([id for _, id in group])
    ]


def is_late(created_at: datetime | None, complete_at: datetime | None) -> bool:
    """Return whether a record that existed at `created_at` would have been sealed earlier."""
    if created_at is None or complete_at is None:
        return False
    return created_at.timestamp() < (complete_at - MAX_COMMIT_LAG).timestamp()


@dataclass
class LogAppender:
    """The end of the log, locked and verified. `extend_log` creates it."""

    keyring: Keyring
    origin: str
    tree: Tree
    complete_at: datetime | None
    now: datetime
    appended_lines: list[bytes] = field(default_factory=list)

    def append(self, records: Sequence[Record], *, backdated: bool = False) -> int:
        """Give a salt and a leaf to each record that is not being deleted, and return the count.

        One appender takes at most `BATCH_SIZE` records in total.
        """
        leaves, salts = [], []
        for record in _lock_salt_owners(records):
            kind, index, salt = record.kind, self.tree.size, os.urandom(SALT_BYTES)
            late = not backdated and is_late(record.created_at, self.complete_at)
            ids = record.id, record.organization_id, record.owner
            commitment = compute_commitment(salt, record.sealed_bytes)
            entry = LeafEntry(kind.name, kind.version, *ids, self.now, late, commitment)
            self.appended_lines.append(line := entry.line)
            leaves.append((index, entry, self.tree.append(line)))
            owner_field, owner_id = record.salt_owner or ("", None)
            owner_ids = [owner_id if name == owner_field else None for name in SALT_OWNERS]
            salts.append((index, salt, *owner_ids))
        if leaves:
            log.insert_leaves(leaves)
            owner_columns = [f"{name}_id" for name in SALT_OWNERS]
            log.copy_rows(Salt, ["leaf_id", "value", *owner_columns], salts)
        return len(leaves)

    def create_checkpoint(self) -> Checkpoint:
        key = self.keyring.signing_key
        head = TreeHead(self.origin, self.tree.size, self.tree.root, self.complete_at)
        return Checkpoint.objects.create(
            size=head.size,
            created_at=self.now,
            note=key.sign(head.text),
            public_key=str(key.public_key),
        )


@contextmanager
def extend_log() -> Iterator[LogAppender]:
    """Lock the log in an independent transaction, then sign and publish what the block appends."""
    keyring, store = signing.load_keyring(), CheckpointStore.from_settings()
    with independent_transaction():
        log.lock_log()
        appender = _create_appender(keyring, store)
        yield appender
        checkpoint = appender.create_checkpoint() if appender.appended_lines else None
    if checkpoint:
        store.publish(checkpoint.size, checkpoint.note, appender.appended_lines)


def _iter_unsealed_ids(kind: RecordKind) -> Iterator[UUID]:
    after = None
    while True:
        with independent_transaction():
            ids, after = kind.find_unsealed_ids(after)
        yield from ids
        if after is None:
            return


def _get_database_time() -> datetime:
    """Return the database's time in whole seconds, aware regardless of `USE_TZ`."""
    seconds = fetch_value(connection.connection, "SELECT extract(epoch FROM now())")
    return datetime.fromtimestamp(int(seconds), UTC)


def _create_appender(keyring: Keyring, store: CheckpointStore) -> LogAppender:
    """Verify the log against its latest checkpoints, and publish any that `store` lacks."""
    checkpoint = log.get_latest_checkpoint()
    size = checkpoint.size if checkpoint else 0
    published_size = store.get_latest_size(hint=size)
    if published_size > size:
        raise SealIntegrityError(
            f"Nothing was sealed: the log was rolled back from {published_size:,} leaves to"
            f" {size:,}. If a backup was restored, run `muniment seal --recover`."
        )
    if Leaf.objects.filter(index__gte=size).exists():
        raise _build_integrity_error("the log has leaves that no checkpoint signs")
    if published_size:
        note = store.read_note(published_size)
        _verify_checkpoint(note, published_size, keyring, "the newest outside checkpoint")
    origin, complete_at = keyring.signing_key.name, None
    if checkpoint:
        head = _verify_checkpoint(checkpoint.note, size, keyring, "the newest checkpoint")
        origin, complete_at = head.origin, head.complete_at
    if published_size < size:
        _publish_checkpoints_after(published_size, keyring, store)
    return LogAppender(keyring, origin, log.load_tree(size), complete_at, _get_database_time())


def _publish_checkpoints_after(size: int, keyring: Keyring, store: CheckpointStore) -> None:
    """Publish each checkpoint larger than `size`, after recomputing its root from the leaves."""
    tree = log.load_tree(size)
    while checkpoint := Checkpoint.objects.filter(size__gt=tree.size).order_by("size").first():
        lines = log.read_lines(tree.size, checkpoint.size).values()
        tree.extend(lines)
        head = _verify_checkpoint(checkpoint.note, checkpoint.size, keyring, "a checkpoint")
        if not head.matches(tree):
            raise _build_integrity_error(
                f"the leaves do not lead to the checkpoint of size {head.size:,}"
            )
        store.publish(head.size, checkpoint.note, lines)


def _verify_checkpoint(note: str, size: int, keyring: Keyring, description: str) -> TreeHead:
    """Return the head in `note` if it is trusted and matches the stored tree of `size` leaves."""
    try:
        head = TreeHead.from_note(note, keyring.trusted_keys)
    except VerificationError as error:
        signer = Checkpoint.objects.filter(note=note).values_list("public_key", flat=True).first()
        if signer and signer not in map(str, keyring.trusted_keys):
            raise SealIntegrityError(
                f"Nothing was sealed: {description} names the key {signer}, which the key file"
                " lacks. Every machine needs the same key file."
            ) from None
        cause = str(error).rstrip(".").lower()
        raise _build_integrity_error(f"{description} cannot be trusted ({cause})") from None
    if not head.matches(log.load_tree(size)):
        raise _build_integrity_error(f"the log does not match {description}")
    return head


def _build_integrity_error(cause: str) -> SealIntegrityError:
    return SealIntegrityError(f"Nothing was sealed: {cause}. Run `muniment verify`.")


def _lock_salt_owners(records: Sequence[Record]) -> list[Record]:
    """Lock the rows that will own the salts, and return the records whose owner is not busy.

    FOR KEY SHARE blocks a deletion until the commit, but does not block recording.
    """
    owners = {record.salt_owner for record in records if record.salt_owner}
    locked_owners: set[tuple[str, UUID]] = set()
    for field_name in {field_name for field_name, _ in owners}:
        table = SALT_OWNERS[field_name]._meta.db_table
        statement = f"SELECT id FROM {table} WHERE id = ANY(%s) FOR KEY SHARE SKIP LOCKED"
        ids = [id for name, id in owners if name == field_name]
        rows = fetch_rows(connection.connection, statement, ids)
        locked_owners.update((field_name, id) for (id,) in rows)
    return [
        record for record in records if not record.salt_owner or record.salt_owner in locked_owners
    ]
