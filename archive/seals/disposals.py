"""Signs and verifies disposals: the notes that say why sealed records were deleted.

Only a disposal's signed note is trusted, never the other columns of its row.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from archive.models import Disposal, Stub
from archive.seals import signing
from archive.seals.signing import PublicKey, SigningKey
from lineage.models import Subject, Thread
from lineage.ranges import iter_ranges, pack_ranges
from lineage.serialization import serialize

logger = logging.getLogger("muniment")

NOTE_HEADER = "Muniment disposal 1\n"


@dataclass(frozen=True)
class DisposalNote:
    """The content of a verified disposal. It covers only those leaves that belong to `owner`."""

    owner: UUID
    leaf_ranges: tuple[int, ...]


def record_disposals(rows: QuerySet[Any], ground: str) -> None:
    """Sign disposals for the threads, subjects or stubs in `rows`, and for what cascades from them.

    Call it in the deleting transaction, just before the deletion. It locks the rows, so a sealer
    has either committed their leaves or will skip them. An unsealed record needs no disposal.
    """
    ids = list(rows.values_list("pk", flat=True))
    id_lists = [ids if issubclass(rows.model, model) else [] for model in (Subject, Thread, Stub)]
    statement = "SELECT * FROM archive_leaves_to_dispose(%s::uuid[], %s::uuid[], %s::uuid[])"
    with connection.cursor() as cursor:
        cursor.execute(statement, id_lists)
        leaves = cursor.fetchall()
    try:
        if leaves:
            create_disposals(leaves, Disposal.Ground(ground), signing.load_keyring().signing_key)
    except signing.NoSigningKey as error:
        logger.error("Deleted records will be findings until they are signed off. %s", error)


def create_disposals(
    leaves: Iterable[tuple[int, UUID, UUID]], ground: str, key: SigningKey, by: str = ""
) -> None:
    """Create one disposal per owner. Each leaf is given as its index, organization and owner."""
    indexes_by_owner = defaultdict(list)
    for index, organization_id, owner in sorted(set(leaves)):
        indexes_by_owner[organization_id, owner].append(index)
    now, disposals = timezone.now(), []
    for (organization_id, owner), indexes in indexes_by_owner.items():
        content = {
            "owner": str(owner),
            "ground": ground,
            "by": by,
            "at": signing.format_timestamp(now),
            "leaves": pack_ranges(indexes),
        }
        disposals.append(
            Disposal(
                organization_id=organization_id,
                owner=owner,
                ground=ground,
                by=by,
                at=now,
                note=key.sign(f"{NOTE_HEADER}{serialize(content)}\n"),
            )
        )
    Disposal.objects.bulk_create(disposals, batch_size=1000)


def find_disposed_leaves(
    owners_by_index: Mapping[int, UUID], trusted_keys: tuple[PublicKey, ...]
) -> set[int]:
    """Return the indexes in `owners_by_index` that a trusted disposal of their owner names."""
    disposals = Disposal.objects.filter(owner__in=set(owners_by_index.values()))
    min_index, max_index = min(owners_by_index, default=0), max(owners_by_index, default=0)
    return {
        index
        for note in disposals.values_list("note", flat=True)
        if (disposal := parse_trusted_note(note, trusted_keys))
        for first, last in iter_ranges(disposal.leaf_ranges)
        for index in range(max(first, min_index), min(last, max_index) + 1)
        if owners_by_index.get(index) == disposal.owner
    }


@lru_cache(maxsize=4096)
def parse_trusted_note(note: str, trusted_keys: tuple[PublicKey, ...]) -> DisposalNote | None:
    """Return the content of `note`, or None unless it is a disposal that a trusted key signed."""
    try:
        text = signing.verify_note(note, trusted_keys)
    except signing.VerificationError:
        return None
    if not text.startswith(NOTE_HEADER):
        return None
    content = json.loads(text.removeprefix(NOTE_HEADER))
    return DisposalNote(UUID(content["owner"]), tuple(content["leaves"]))
