"""Reads and writes the Merkle tree in the database, and proves that a record is in it.

Rows are untrusted: whatever is read here must be verified against a signed checkpoint.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple, Self
from uuid import UUID

from django.db import connection
from django.db.models import Model, OuterRef, QuerySet, Subquery

from archive.models import Checkpoint, Leaf, Salt
from archive.seals import merkle
from archive.seals.kinds import KINDS, RecordKind
from archive.seals.merkle import HASH_BYTES, Subtree, Tree
from archive.seals.signing import InclusionProof, PublicKey, VerificationError, format_timestamp
from lineage.db.connections import fetch_value
from lineage.exceptions import Error

SALT_BYTES = 16
SALT_COLUMN = Subquery(Salt.objects.filter(leaf=OuterRef("pk")).values("value"))
"""A leaf's salt, for `read_entries`. A join would scan every earlier salt to find a page's."""

_ADVISORY_LOCK_KEY = int.from_bytes(b"seals")


class SealIntegrityError(Error):
    """The log or a record differs from what was signed."""


class LeafEntry(NamedTuple):
    """The public data of a leaf: the columns of the same names on `Leaf`."""

    kind: str
    version: int
    record: UUID
    organization_id: UUID
    owner: UUID
    sealed_at: datetime
    late: bool
    commitment: str

    @classmethod
    def parse(cls, line: bytes) -> Self:
        """Parse the canonical encoding, `line`. Raise `VerificationError` for any other."""
        with suppress(ValueError, OverflowError):
            kind, version, record, org, owner, timestamp, timing, commitment = line.decode().split()
            ids = UUID(record), UUID(org), UUID(owner)
            sealed_at = datetime.fromisoformat(timestamp)
            entry = cls(kind, int(version), *ids, sealed_at, timing == "late", commitment)
            if entry.line == line:
                return entry
        raise VerificationError("It is not a leaf's entry.")

    @property
    def line(self) -> bytes:
        """The bytes that the tree hashes."""
        kind, version, record, org, owner, sealed_at, late, commitment = self
        timestamp, timing = format_timestamp(sealed_at), "late" if late else "timely"
        line = f"{kind} {version} {record} {org} {owner} {timestamp} {timing} {commitment}\n"
        return line.encode()


@dataclass(frozen=True)
class Seal:
    """A record's sealed bytes, and the proof that a signed tree commits to them."""

    sealed_bytes: bytes
    proof: InclusionProof
    """Its extra data is the salt followed by the leaf's line."""

    @property
    def entry(self) -> LeafEntry:
        return LeafEntry.parse(self.proof.extra[SALT_BYTES:])

    def verify(self, trusted_keys: Sequence[PublicKey]) -> None:
        """Raise `VerificationError` unless the proof is valid for `sealed_bytes`."""
        entry, salt = self.entry, self.proof.extra[:SALT_BYTES]
        self.proof.verify(entry.line, trusted_keys)
        if compute_commitment(salt, self.sealed_bytes) != entry.commitment:
            raise VerificationError("It is not what was sealed.")


def compute_commitment(salt: bytes, sealed_bytes: bytes) -> str:
    return sha256(salt + sealed_bytes).hexdigest()


def describe_entry(entry: LeafEntry) -> str:
    """Return a description of the leaf's record, such as "hold 7"."""
    kind = KINDS.get(entry.kind)
    return kind.describe_record(entry.record) if kind else f"record {entry.record}"


def get_verified_seal(
    kind: RecordKind, record_id: UUID, trusted_keys: Sequence[PublicKey]
) -> Seal | None:
    """Return a record's latest seal, or None if it has none.

    Raise `SealIntegrityError` if the record no longer matches it.
    """
    leaves = Leaf.objects.filter(kind=kind.name, record=record_id).order_by("-index")
    if not (rows := read_entries(leaves[:1], SALT_COLUMN)):
        return None
    index, entry, (salt,) = rows[0]
    version = entry.version
    records = kind.load_records([record_id], version) if kind.has_version(version) else []
    try:
        if not (salt and records and (checkpoint := get_latest_checkpoint())):
            raise VerificationError("Its record, salt or checkpoint is gone.")
        path = load_audit_path(index, checkpoint.size)
        proof = InclusionProof(bytes.fromhex(salt) + entry.line, index, path, checkpoint.note)
        seal = Seal(records[0].sealed_bytes, proof)
        seal.verify(trusted_keys)
    except VerificationError as error:
        description = kind.describe_record(record_id)
        raise SealIntegrityError(f"The seal on {description} is broken. {error}") from None
    return seal


def lock_log() -> None:
    """Take the exclusive right to extend the tree, until the transaction ends."""
    fetch_value(connection.connection, "SELECT pg_advisory_xact_lock(%s)", _ADVISORY_LOCK_KEY)


def get_latest_checkpoint() -> Checkpoint | None:
    return Checkpoint.objects.order_by("size").last()


def read_notes(start: int, end: int) -> dict[int, str]:
    """Return the note of each checkpoint whose size is in `range(start, end)`, by size."""
    checkpoints = Checkpoint.objects.filter(size__gte=start, size__lt=end)
    return dict(checkpoints.values_list("size", "note"))


def read_entries(
    leaves: QuerySet[Leaf], *extra_columns: str | Subquery
) -> list[tuple[int, LeafEntry, Any]]:
    """Return each leaf's index, its entry, and a tuple of its `extra_columns`."""
    width = 1 + len(LeafEntry._fields)
    rows = leaves.values_list("index", *LeafEntry._fields, *extra_columns)
    return [(row[0], LeafEntry._make(row[1:width]), row[width:]) for row in rows]


def read_lines(start: int, end: int) -> dict[int, bytes]:
    """Return the line of each leaf in `range(start, end)`, by index and in order."""
    return {
        index: entry.line for index, entry, _ in read_entries(Leaf.objects.in_range(start, end))
    }


def load_tree(size: int) -> Tree:
    """Return the tree of the first `size` leaves, from the stored subtree roots."""
    return Tree(size, _load_subtree_roots([merkle.split_range(0, size)])[0])


def load_audit_path(index: int, size: int) -> tuple[bytes, ...]:
    peak_groups = _load_subtree_roots(merkle.get_audit_subtrees(index, size))
    return tuple(map(merkle.compute_root, peak_groups))


def insert_leaves(leaves: Iterable[tuple[int, LeafEntry, bytes]]) -> None:
    """Insert leaves, each given as its index, entry and nodes."""
    copy_rows(
        Leaf,
        ["index", *LeafEntry._fields, "nodes"],
        (
            (index, *entry[:-1], bytes.fromhex(entry.commitment), nodes)
            for index, entry, nodes in leaves
        ),
    )


def copy_rows(model: type[Model], columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Insert `rows` with a binary COPY, which is several times as fast as `bulk_create`."""
    statement = f"COPY {model._meta.db_table} ({', '.join(columns)}) FROM STDIN (FORMAT BINARY)"
    types = {field.column: field.db_type(connection) for field in model._meta.fields}
    with connection.connection.cursor() as cursor, cursor.copy(statement) as stream:
        stream.set_types([types[column] for column in columns])
        for row in rows:
            stream.write_row(row)


def _load_subtree_roots(groups: list[list[Subtree]]) -> list[list[bytes]]:
    """Return the stored root of each subtree. A missing root is empty, so it fails verification."""
    last_indexes = {subtree.last_index for group in groups for subtree in group}
    nodes = dict(Leaf.objects.filter(index__in=last_indexes).values_list("index", "nodes"))
    return [
        [
            bytes(nodes.get(last_index, b"")[height * HASH_BYTES :][:HASH_BYTES])
            for last_index, height in group
        ]
        for group in groups
    ]
