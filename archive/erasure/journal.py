"""Journals erasures in the store, so that they are reapplied to a database restored from backup.

An entry contains what its request does: ids, keyed hashes and codes. It is signed, so that write
access to the store is not enough to have a subject erased.
"""

import json
from collections.abc import Iterator
from typing import Any
from uuid import UUID

from archive.batching import process_items
from archive.erasure import outbox, steps
from archive.erasure.scope import Scope
from archive.models import RightsRequest
from archive.stores import get_store
from lineage.db.connections import independent_transaction
from lineage.db.pagination import iter_rows
from lineage.exceptions import Error
from lineage.identifiers import compute_keyed_hashes
from lineage.models import Organization

PREFIX = "erasures"
FIELDS = (
    *("subject_id", "thread_id", "subject_hash", "thread_hash", "ground", "received_on", "due_on"),
    *("requested_by", "requested_at", "needs_second_person", "approved_by"),
    *("refusal", "refused_by", "closed_at"),
)
"""The `RightsRequest` fields in an entry. Stored entries use these names as JSON keys."""

Status = RightsRequest.Status


class InvalidSignature(Error):
    """An entry's signature matches none of this installation's secrets."""


def write_entry(erasure: RightsRequest, *, complete: bool = False) -> None:
    """Write a locked erasure's entry. The lock stops an older entry from replacing a newer one."""
    threads = erasure.threads.values_list("thread_id", "hash")
    name = f"{PREFIX}/{erasure.organization_id}/{erasure.id}"
    entry = {field: getattr(erasure, field) for field in FIELDS}
    entry["complete"] = complete
    entry["threads"] = {str(thread_id): key_hash for thread_id, key_hash in threads}
    body = json.dumps(entry, default=str)
    signature = compute_keyed_hashes("erasure", name, body)[0]
    get_store().write(name, f"{signature}\n{body}".encode())


def reapply_erasures() -> Iterator[int]:
    """Reopen each erasure whose journal entry is ahead of the database."""
    get_store().ensure_identity()  # A store that has never been written to may not exist yet.
    return process_items(_iter_unclosed_entries(), lambda item: _reapply_entry(*item))


def _iter_unclosed_entries() -> Iterator[tuple[Organization, str]]:
    """Yield the organization and name of each entry whose request is open or missing."""
    for organization in iter_rows(Organization.objects.all()):
        with independent_transaction():
            closed_ids = set(map(str, organization.requests.closed().values_list("id", flat=True)))
        for name in get_store().list_names(f"{PREFIX}/{organization.id}/"):
            if name.rpartition("/")[2] not in closed_ids:
                yield organization, name


def _read_entry(name: str) -> dict[str, Any]:
    signature, _, body = get_store().read(name).decode(errors="replace").partition("\n")
    if signature not in compute_keyed_hashes("erasure", name, body):
        raise InvalidSignature(
            f"The journal entry {name} is corrupt, or was signed with an unknown secret."
        )
    return dict(json.loads(body))


def _reapply_entry(organization: Organization, name: str) -> int:
    """Bring the database up to date with one entry. Return 1 if that reopened or erased data."""
    entry = _read_entry(name)
    key_hashes = {UUID(thread_id): key_hash for thread_id, key_hash in entry.pop("threads").items()}
    complete = entry.pop("complete")
    with independent_transaction():
        erasure, created = RightsRequest.objects.get_or_create(
            id=name.rpartition("/")[2],
            organization=organization,
            defaults={**entry, "reapplied": True},
        )
        # Upkeep resumes one that had started, so skip it unless it was refused after the backup.
        was_started = steps.lock_request(erasure).status != Status.WAITING
        if not erasure.is_open or (was_started and not entry["refusal"]):
            return 0
        steps.create_tombstones(erasure, key_hashes)
        row = RightsRequest.objects.filter(id=erasure.id)
        if complete:
            Scope.from_request(erasure).set_erasing(True)
            return row.update(**entry, status=Status.RUNNING)
        # Delete again what had been deleted. The rest needs a new approval, because the hold that
        # protected it may be newer than the backup.
        deleted_keys = steps.delete_unheld_threads(erasure, list(key_hashes))
        outbox.create_notices(erasure, "thread", deleted_keys)
        if entry["refusal"]:
            row.update(**entry, status=Status.REFUSED, waiting_for=[], error="")
            Scope.from_request(erasure).set_erasing(False)
        return int(created or bool(deleted_keys))
