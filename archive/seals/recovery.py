"""Recovers from damage: repairs the log from the checkpoint store, and signs off findings."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from uuid import UUID

from django.db import connection

from archive.access_log import Actor, get_actor_name
from archive.models import Checkpoint, Disposal, Leaf, Salt
from archive.seals import disposals, log, sealing, signing
from archive.seals.checkpoint_store import LEAVES_PER_DIRECTORY, CheckpointStore
from archive.seals.kinds import KINDS
from archive.seals.log import LeafEntry, SealIntegrityError
from archive.seals.merkle import Tree
from archive.seals.signing import Keyring, TreeHead, VerificationError
from archive.seals.verification.leaves import find_leaf_problems
from lineage.db.connections import fetch_value, independent_transaction
from lineage.db.pagination import fetch_page
from lineage.db.sql import load_sql
from lineage.exceptions import InvalidRequest


def recover_log() -> int:
    """Copy missing checkpoints and leaves between the database and the store, in both directions.

    Return the number of leaves restored to the database. The tree never forks, so every proof that
    was issued stays valid.
    """
    keyring, store = signing.load_keyring(), CheckpointStore.from_settings()
    tree, restored_count = Tree(), 0
    for directory_index in count():
        start = directory_index * LEAVES_PER_DIRECTORY
        with independent_transaction():
            notes = log.read_notes(start, start + LEAVES_PER_DIRECTORY)
        if not (sizes := sorted({*store.list_sizes(directory_index), *notes})):
            break
        for size in sizes:
            with independent_transaction():
                log.lock_log()
                restored_count += _repair_checkpoint(
                    tree, size, notes.get(size, ""), keyring, store
                )
    with independent_transaction():
        _advance_sequences()
    return restored_count


def sign_off_findings(owner_ids: Sequence[UUID] | None, *, ground: str, by: Actor) -> int:
    """Accept the excusable findings of these threads, subjects or organizations, or of all if None.

    Their leaves get a disposal in the name of `by`, and records that still exist are sealed again.
    Return the number of leaves.
    """
    if ground not in Disposal.SIGN_OFFS:
        choices = ", ".join(Disposal.SIGN_OFFS)
        raise InvalidRequest(f"`ground` must be one of {choices}, not {ground!r}.")
    actor_name = get_actor_name(by)
    leaves = Leaf.objects.all() if owner_ids is None else Leaf.objects.filter(owner__in=owner_ids)
    rows = leaves.values_list("index", named=True)
    leaf_count, after = 0, None
    while True:
        with sealing.extend_log() as appender:
            page = fetch_page(rows, order_by="index", after=after, size=sealing.BATCH_SIZE)
            indexes = [index for (index,) in page.rows]
            leaf_count += _sign_off_leaves(indexes, appender, ground, actor_name)
        if (after := page.next_key) is None:
            return leaf_count


def _sign_off_leaves(
    indexes: list[int], appender: sealing.LogAppender, ground: str, actor_name: str
) -> int:
    keyring = appender.keyring
    problems = find_leaf_problems(Leaf.objects.filter(index__in=indexes), keyring.trusted_keys)
    entries = {index: entry for index, entry, problem in problems if problem.excusable}
    leaves = [(index, entry.organization_id, entry.owner) for index, entry in entries.items()]
    disposals.create_disposals(leaves, ground, keyring.signing_key, actor_name)
    Salt.objects.filter(leaf__in=entries).delete()
    ids_by_kind = defaultdict(set)
    for entry in entries.values():
        ids_by_kind[KINDS[entry.kind]].add(entry.record)
    records = [record for kind, ids in ids_by_kind.items() for record in kind.load_records(ids)]
    appender.append(records, backdated=True)
    return len(entries)


def _repair_checkpoint(
    tree: Tree, size: int, database_note: str, keyring: Keyring, store: CheckpointStore
) -> int:
    """Extend `tree` to the checkpoint of `size` from whichever copy is valid, and repair the other.

    Return the number of leaves inserted.
    """
    database_lines = log.read_lines(tree.size, size)
    published = store.read_note(size), store.read_lines(size)
    for note, lines in (published, (database_note, list(database_lines.values()))):
        if _is_valid_extension(tree, lines, note, keyring):
            break
    else:
        raise SealIntegrityError(
            f"Neither copy of the log leads to a trusted checkpoint of size {size:,}."
        )
    if (note, lines) != published:
        store.publish(size, note, lines)
    missing_leaves = []
    for index, line in enumerate(lines, tree.size):
        nodes = tree.append(line)
        if index not in database_lines:
            missing_leaves.append((index, LeafEntry.parse(line), nodes))
    log.insert_leaves(missing_leaves)
    Checkpoint.objects.get_or_create(size=size, defaults={"note": note})
    return len(missing_leaves)


def _is_valid_extension(tree: Tree, lines: list[bytes], note: str, keyring: Keyring) -> bool:
    """Return whether `note` is a trusted checkpoint of `tree` followed by `lines`."""
    extended_tree = tree.copy()
    extended_tree.extend(lines)
    try:
        return TreeHead.from_note(note, keyring.trusted_keys).matches(extended_tree)
    except VerificationError:
        return False


def _advance_sequences() -> None:
    """Skip the ids that have leaves. A restored sequence would reuse the ids of lost rows."""
    statement = load_sql("archive.seals", "advance_sequence")
    for kind in KINDS.values():
        leaves = Leaf.objects.filter(kind=kind.name).order_by("record")
        if kind.has_integer_key and (leaf := leaves.last()):
            table = kind.model._meta.db_table
            fetch_value(connection.connection, statement, table, leaf.record.int)
