"""The transactions that erase rows. Each locks the request, then the subject, then the threads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from uuid import UUID

from django.db import connection

from archive import deletion
from archive.erasure import outbox
from archive.erasure.scope import Scope
from archive.models import ErasedThread, RightsRequest
from lineage.db.connections import fetch_rows, independent_transaction
from lineage.identifiers import compute_keyed_hashes
from lineage.models import ErasedKey, Subject, Thread

STUB_BATCH_SIZE = 2000


def lock_request(request: RightsRequest) -> RightsRequest:
    """Lock the request's row, then refresh and return the instance."""
    organization = request.organization
    request.refresh_from_db(from_queryset=RightsRequest.objects.select_for_update(no_key=True))
    request.organization = organization
    return request


def erase_threads(erasure: RightsRequest, thread_ids: Sequence[UUID]) -> int:
    """Erase one batch of threads, send their signals, and return how many were erased."""
    with independent_transaction():
        if lock_request(erasure).status != RightsRequest.Status.RUNNING:
            return 0
        keys = delete_unheld_threads(erasure, thread_ids)
        notices = outbox.create_notices(erasure, "thread", keys)
    outbox.send_notices(notices)
    return len(keys)


def delete_unheld_threads(erasure: RightsRequest, thread_ids: Sequence[UUID]) -> list[str]:
    """Delete the threads that no hold protects, with their side threads, and return the keys."""
    if _lock_subject_and_check_hold(erasure):
        return []
    unheld = Thread.objects.filter(id__in=thread_ids, held=False).order_by("id").select_for_update()
    if not (threads := deletion.include_side_threads(list(unheld), lock=True)):
        return []
    keys = {thread.id: thread.key for thread in threads}
    create_tombstones(erasure, _hash_keys(erasure, keys))
    _add_counts(erasure, deletion.delete_threads(threads, "erasure"))
    return list(keys.values())


def erase_stubs(erasure: RightsRequest) -> bool:
    """Erase one batch of the stubs that expiry has left, and return whether there were any."""
    scope = Scope.from_request(erasure)
    with independent_transaction():
        is_running = lock_request(erasure).status == RightsRequest.Status.RUNNING
        if not is_running or _lock_subject_and_check_hold(erasure):
            return False
        stubs = scope.stubs.exclude(thread_key__in=scope.threads.filter(held=True).values("key"))
        if erasure.thread_id:
            # The scope finds older stubs through the thread's own, so delete those last.
            stubs = stubs.order_by("idle_since")
        if not (batch := list(stubs[:STUB_BATCH_SIZE])):
            return False
        keys = {stub.thread_id: stub.thread_key for stub in batch}
        create_tombstones(erasure, _hash_keys(erasure, keys))
        _add_counts(erasure, deletion.delete_stubs(batch, "erasure"))
    return True


def erase_subject(erasure: RightsRequest, subject: Subject) -> None:
    """Delete a locked subject that has no threads or stubs left."""
    outbox.create_notices(erasure, "subject", [subject.key])
    _add_counts(erasure, deletion.delete_subject(subject, "erasure"))


def create_tombstones(erasure: RightsRequest, key_hashes: Mapping[UUID, str]) -> None:
    """Store the key hash of each thread id, so that the key can never be recorded again."""
    ErasedKey.objects.bulk_create(
        (
            ErasedKey(hash=key_hash, organization_id=erasure.organization_id)
            for key_hash in key_hashes.values()
        ),
        ignore_conflicts=True,
    )
    ErasedThread.objects.bulk_create(
        (
            ErasedThread(erasure=erasure, thread_id=thread_id, hash=key_hash)
            for thread_id, key_hash in key_hashes.items()
        ),
        ignore_conflicts=True,
    )


def _hash_keys(erasure: RightsRequest, keys: Mapping[UUID, str]) -> dict[UUID, str]:
    slug = erasure.organization.slug
    return {id: compute_keyed_hashes("thread", slug, key)[0] for id, key in keys.items()}


def _add_counts(erasure: RightsRequest, deleted: deletion.DeletionCounts) -> None:
    erasure.counts = dict(Counter(erasure.counts) + deleted.counts)
    erasure.providers = dict(Counter(erasure.providers) + deleted.providers)
    erasure.save(update_fields=["counts", "providers"])


def _lock_subject_and_check_hold(erasure: RightsRequest) -> bool:
    """Return whether the subject is held. The share lock blocks a new hold, but not new calls."""
    statement = "SELECT held FROM lineage_subject WHERE id = %s FOR SHARE"
    subject_id = Scope.from_request(erasure).subject_id
    return fetch_rows(connection.connection, statement, subject_id) == [(True,)]
