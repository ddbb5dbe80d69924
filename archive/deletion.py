"""Deletes subjects, threads and stubs, and then their payload objects.

Rows are deleted in the caller's transaction, which also queues a `Sweep` for their objects. So a
hold that commits before the deletion preserves both, and a crash after it orphans no object.

Only a `Sweep` or an erasure deletes an object. A missing row is never a reason: the database may
be a restored backup, or the wrong one.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal
from uuid import UUID

from django.apps import apps
from django.db import connection
from django.db.models import Count, Model, QuerySet
from django.db.models.signals import pre_delete
from django.utils import timezone

from archive import stores
from archive.batching import process_batches
from archive.models import PayloadExpiry, Stub, Sweep
from archive.seals.disposals import record_disposals
from lineage.db.connections import fetch_value, independent_transaction
from lineage.db.deletion import delete_instances
from lineage.db.pagination import iter_pages
from lineage.models import Attempt, Subject, Thread

# This module is imported at startup, which should not load compression or recording code.
lazy from archive import payloads

DeletionCause = Literal["erasure", "expiry"]

MUNIMENT_APP_LABELS = {"lineage", "archive", "muniment"}
MAX_BATCH_WEIGHT = 5000
"""The size of one transaction, in messages."""
THREAD_WEIGHT = 50
"""The fixed cost of deleting a thread, in messages."""
MAX_WRITE_DELAY = timedelta(minutes=15)
"""An in-flight write completes within this time: S3 rejects a request with an older signature."""

_INTERNAL_ORIGIN: Any = object()


class WrongStore(stores.StoreError):
    """The configured store is not the one that the payloads were written to."""

    def __init__(self, identities: Iterable[UUID]) -> None:
        super().__init__(
            f"Payloads were written to the archive {', '.join(sorted(map(str, identities)))},"
            f" which is not the one at {stores.get_store().location}."
        )


@dataclass(slots=True)
class DeletionCounts:
    counts: Counter[str] = field(default_factory=Counter)
    """Records by kind. A host's rows are counted under their model's label."""
    providers: Counter[str] = field(default_factory=Counter)
    """Calls by provider."""

    def add(self, other: DeletionCounts) -> None:
        self.counts.update(other.counts)
        self.providers.update(other.providers)


def count_thread_records(thread_ids: Sequence[UUID]) -> DeletionCounts:
    result = fetch_value(connection.connection, "SELECT archive_count_rows(%s)", list(thread_ids))
    return DeletionCounts(Counter(result["counts"]), Counter(result["providers"]))


def count_stubs(stubs: QuerySet[Stub]) -> DeletionCounts:
    providers = Counter(dict(stubs.values_list("provider").annotate(Count("id"))))
    return DeletionCounts(Counter(stubs=providers.total()), providers)


def count_subject_records(subject: Subject) -> dict[str, int]:
    """Return the number of records of each kind that are stored about `subject`."""
    with independent_transaction():
        totals = count_thread_records(list(subject.threads.values_list("id", flat=True)))
        return {**totals.counts, "stubs": subject.stubs.count()}


def include_side_threads(threads: Sequence[Thread], *, lock: bool = False) -> list[Thread]:
    """Return `threads` followed by all their descendants, which are locked if `lock` is set."""
    queryset = Thread.objects.select_for_update() if lock else Thread.objects.all()
    result = list(threads)
    while threads := list(queryset.filter(parent__in=threads)):
        result += threads
    return result


def split_into_batches[T](items: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Group (thread, message count) pairs into batches. A long thread gets a batch of its own."""
    batch: list[T] = []
    weight = 0
    for item, message_count in items:
        if batch and weight + message_count > MAX_BATCH_WEIGHT:
            yield batch
            batch, weight = [], 0
        batch.append(item)
        weight += message_count + THREAD_WEIGHT
    if batch:
        yield batch


def delete_threads(threads: Sequence[Thread], cause: DeletionCause) -> DeletionCounts:
    """Delete locked threads of one organization. Expiry creates a stub for each call."""
    thread_ids = [thread.id for thread in threads]
    totals = count_thread_records(thread_ids)
    if cause == "expiry":
        fetch_value(connection.connection, "SELECT archive_create_stubs(%s)", thread_ids)
    totals.counts.update(_delete_rows(threads, cause))
    return totals


def delete_stubs(stubs: Sequence[Stub], cause: DeletionCause) -> DeletionCounts:
    providers = Counter(stub.provider for stub in stubs)
    return DeletionCounts(Counter(stubs=len(stubs), **_delete_rows(stubs, cause)), providers)


def delete_subject(subject: Subject, cause: DeletionCause) -> DeletionCounts:
    return DeletionCounts(Counter(subjects=1, **_delete_rows([subject], cause)))


def expire_payloads(thread: Thread, calls: Sequence[Attempt]) -> None:
    """Queue the deletion of the payloads of a locked thread's oldest `calls`, given in order."""
    PayloadExpiry.objects.bulk_create(
        [PayloadExpiry(thread=thread, through=calls[-1].number)],
        update_conflicts=True,
        update_fields=["through"],
        unique_fields=["thread"],
    )
    ids: dict[str, Any] = {
        "organization_id": thread.organization_id,
        "subject_id": thread.subject_id,
        "thread_id": thread.id,
    }
    store_ids = {call.store for call in calls if call.store}
    Sweep.objects.bulk_create(Sweep(store=store_id, **ids) for store_id in store_ids)


def connect_deletion_receivers() -> None:
    """Record a signed disposal for a host's own `delete()`, which is legitimate too."""
    for model in apps.get_models():
        if issubclass(model, Subject | Thread | Stub):
            pre_delete.connect(_record_host_deletion, sender=model)


def _record_host_deletion(
    sender: type[Model], instance: Model, origin: object, **kwargs: Any
) -> None:
    if origin is not _INTERNAL_ORIGIN:
        record_disposals(sender._base_manager.filter(pk=instance.pk), "deletion")


def _delete_rows(rows: Sequence[Model], cause: DeletionCause) -> dict[str, int]:
    """Delete through the ORM, which applies a host's `on_delete`, and count the host's rows."""
    record_disposals(type(rows[0])._base_manager.filter(pk__in=[row.pk for row in rows]), cause)
    _redact_admin_log(rows)
    deleted = delete_instances(rows, origin=_INTERNAL_ORIGIN)
    return {
        label: count
        for label, count in deleted.items()
        if label.partition(".")[0] not in MUNIMENT_APP_LABELS
    }


def _redact_admin_log(rows: Sequence[Model]) -> None:
    """Overwrite `LogEntry.object_repr`, which contains the key of a subject or thread."""
    if apps.is_installed("django.contrib.admin"):
        entries = apps.get_model("admin.LogEntry").objects
        entries.filter(object_id__in=[str(row.pk) for row in rows]).update(object_repr="(erased)")


def run_pending_sweeps() -> Iterator[int]:
    """Delete the objects of deleted threads and of expired payloads."""
    return _run_sweeps(Sweep.objects.filter(cleared_at=None))


def recheck_cleared_sweeps() -> Iterator[int]:
    """Delete each cleared prefix again, until `MAX_WRITE_DELAY` has passed."""
    return _run_sweeps(Sweep.objects.exclude(cleared_at=None))


def schedule_sweep_recheck(
    organization_id: str, subject_id: str, thread_id: str, store: UUID
) -> None:
    """Queue a sweep for a call whose thread is gone: its payload may be newer than every sweep."""
    with independent_transaction():
        Sweep.objects.create(
            organization_id=organization_id,
            subject_id=subject_id,
            thread_id=thread_id,
            store=store,
            cleared_at=timezone.now(),
        )


def delete_prefixes(prefixes: Iterable[str], expected_identities: set[UUID]) -> None:
    """Delete all objects under `prefixes`. Raise `WrongStore` if the store lacks an identity."""
    store = stores.get_store()
    if not expected_identities:
        store.ensure_identity()  # A store that has never been written to may not exist yet.
    for prefix in prefixes:
        store.delete_prefix(prefix)
    if expected_identities and (missing := expected_identities - store.list_identities()):
        raise WrongStore(missing)


def _run_sweeps(sweeps: QuerySet[Sweep]) -> Iterator[int]:
    with independent_transaction():
        if not sweeps.exists():
            return iter(())
    identities = stores.get_store().list_identities()
    batches = iter_pages(sweeps, size=100)
    return process_batches(batches, lambda batch: _run_sweep_batch(batch, identities))


def _run_sweep_batch(sweeps: list[Sweep], store_identities: set[UUID]) -> int:
    if missing := {sweep.store for sweep in sweeps} - store_identities:
        raise WrongStore(missing)
    started_at = timezone.now()
    with independent_transaction():
        threads = Thread.objects.filter(id__in=[sweep.thread_id for sweep in sweeps])
        existing_ids = set(threads.values_list("id", flat=True))
    deletions = [sweep for sweep in sweeps if sweep.thread_id not in existing_ids]
    expiries = [sweep for sweep in sweeps if sweep.thread_id in existing_ids]
    prefixes = (payloads.get_prefix(*_get_path_ids(sweep)) for sweep in deletions)
    deleted_count = sum(map(stores.get_store().delete_prefix, prefixes))
    with independent_transaction():
        rows = Sweep.objects.filter(id__in=[sweep.id for sweep in deletions])
        rows.filter(cleared_at__lt=started_at - MAX_WRITE_DELAY).delete()
        rows.filter(cleared_at=None).update(cleared_at=timezone.now())
    return deleted_count + sum(map(_delete_expired_payloads, expiries))


def _delete_expired_payloads(sweep: Sweep) -> int:
    """Delete the expired payloads of a thread that still exists, unless it is on hold."""
    with independent_transaction():
        through = PayloadExpiry.objects.filter(thread=sweep.thread_id).values("through")
        calls = Attempt.objects.filter(thread=sweep.thread_id, number__lte=through)
        names = [
            payloads.get_object_name(*_get_path_ids(sweep), call_id)
            for call_id in calls.values_list("id", flat=True)
        ]
        # Checked second: if the thread was deleted meanwhile, the sweep must stay for its prefix.
        thread = Thread.objects.filter(id=sweep.thread_id)
        if not thread.exclude(thread.build_flag_condition("held")).exists():
            return 0
    deleted_count = stores.get_store().delete(names)
    with independent_transaction():
        Sweep.objects.filter(id=sweep.id).delete()
    return deleted_count


def _get_path_ids(sweep: Sweep) -> tuple[UUID, UUID, UUID]:
    return sweep.organization_id, sweep.subject_id, sweep.thread_id
