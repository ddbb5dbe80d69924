"""Selects the rows that an erasure covers, and previews what it would delete."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from django.db import connection
from django.db.models import CASCADE, Model, Q, QuerySet

from archive import deletion
from archive.models import Access, ApprovalRule, Hold, RightsRequest, Stub, Sweep
from archive.models.receipts import COUNT_KINDS, OUT_OF_REACH
from archive.targets import KeyOrInstance, find_target
from lineage.db.connections import fetch_rows, independent_transaction
from lineage.db.deletion import cascade_in_sql, iter_referencing_fields
from lineage.models import Subject, Thread

BLOCKS_DELETION = "in the way"
_ON_DELETE_EFFECTS = {
    "CASCADE": "deleted",
    "cascade_in_sql": "deleted",
    "PROTECT": BLOCKS_DELETION,
    "RESTRICT": BLOCKS_DELETION,
    "DO_NOTHING": "left as they are",
}


@dataclass(frozen=True, slots=True)
class Scope:
    """All of a subject's data or, if `thread_id` is set, one thread's."""

    subject_id: UUID | None
    thread_id: UUID | None

    @classmethod
    def from_request(cls, erasure: RightsRequest) -> Self:
        if erasure.subject_id or not erasure.thread_id:
            return cls(erasure.subject_id, erasure.thread_id)
        # An imported thread may have been given a subject since the request was filed.
        thread = Thread.objects.filter(id=erasure.thread_id)
        return cls(thread.values_list("subject_id", flat=True).first(), erasure.thread_id)

    @property
    def subject(self) -> QuerySet[Subject]:
        return Subject.objects.filter(Q(id=self.subject_id))

    @property
    def threads(self) -> QuerySet[Thread]:
        """The threads, without their side threads, which are deleted with them."""
        if self.thread_id:
            return Thread.objects.filter(id=self.thread_id)
        return Thread.objects.top_level().filter(subject=self.subject_id)

    @property
    def stubs(self) -> QuerySet[Stub]:
        """The stubs. For a thread, these include those of expired threads that had its key."""
        stubs = Stub.objects.filter(subject=self.subject_id)
        if self.thread_id is None:
            return stubs
        own_stubs = stubs.filter(thread_id=self.thread_id)
        return stubs.filter(
            Q(thread_key__in=self.threads.values("key"))
            | Q(thread_key__in=own_stubs.values("thread_key"))
        )

    @property
    def sweeps(self) -> QuerySet[Sweep]:
        return Sweep.objects.filter(
            Q(thread_id=self.thread_id) if self.thread_id else Q(subject_id=self.subject_id)
        )

    def has_stubs(self) -> bool:
        return Stub.objects.filter(subject=self.subject_id).exists() and self.stubs.exists()

    def is_held(self) -> bool:
        """Return whether a hold covers the entire scope."""
        statement = """
            SELECT FROM lineage_subject WHERE id = %s AND held
            UNION ALL SELECT FROM lineage_thread WHERE id = %s AND held
        """
        return bool(fetch_rows(connection.connection, statement, self.subject_id, self.thread_id))

    def find_holds(self) -> list[Hold]:
        """Return the active holds that cover any part of the scope."""
        # A side thread's hold is on its top-level thread, at any depth.
        on_threads = Q(thread__in=self.threads)
        if self.thread_id and (thread := self.threads.first()):
            on_threads |= Q(thread=thread.get_root())
        on_subject = Q(subject=self.subject_id) if self.subject_id else Q()
        return list(Hold.objects.active().filter(on_subject | on_threads).select_related("thread"))

    def list_exports(self) -> list[dict[str, str]]:
        """Return the logged exports of the data. An erasure cannot delete those copies."""
        entries = Access.objects.filter(action=Access.Action.EXPORT, subject_id=self.subject_id)
        if self.thread_id:
            subject_exports = Q(thread_id=None, subject_id__isnull=False)
            entries = entries.filter(Q(thread_id=self.thread_id) | subject_exports)
        return [
            {"at": at.isoformat(), "by": by, "purpose": purpose}
            for at, by, purpose in entries.order_by("at").values_list("at", "by", "purpose")
        ]

    def set_erasing(self, erasing: bool) -> None:
        """Set the `erasing` flag, which blocks every read and write in the scope."""
        if self.thread_id is None:
            self.subject.update(erasing=erasing)
            return
        threads = self.threads
        while threads.update(erasing=erasing):
            threads = Thread.objects.filter(parent__in=threads)


@dataclass(frozen=True, slots=True)
class HostRows:
    """A host's rows that reference the data through one field. The field names are JSON keys."""

    model: str
    field: str
    count: int
    fate: str
    """The effect of `on_delete`: "deleted", "unlinked", "in the way" or "left as they are"."""


@dataclass(frozen=True, slots=True)
class Preview:
    """What an erasure would do. The field names are the keys of `muniment erase --json`."""

    counts: dict[str, int]
    """The records that would be deleted now, by kind. Held records are excluded."""
    holds: list[Hold]
    host_rows: list[HostRows]
    providers: dict[str, int]
    exports: list[dict[str, str]]
    needs_second_person: bool
    out_of_reach: tuple[str, ...] = OUT_OF_REACH

    @property
    def blocking_rows(self) -> list[HostRows]:
        """The host's rows whose `on_delete` would stop the erasure."""
        return [rows for rows in self.host_rows if rows.fate == BLOCKS_DELETION]


def preview(
    subject: KeyOrInstance = None, *, thread: KeyOrInstance = None, org: str | None = None
) -> Preview:
    """Return what erasing a subject or one thread would do, without changing anything."""
    with independent_transaction():
        target = find_target(subject, thread, org)
        scope = Scope(target.subject_id, target.thread_id)
        holds = scope.find_holds()
        totals, host_rows = deletion.DeletionCounts(), []
        if not any(hold.subject_id or target.thread_id for hold in holds):
            threads = deletion.include_side_threads(list(scope.threads.filter(held=False)))
            thread_ids = [each.id for each in threads]
            totals.add(deletion.count_thread_records(thread_ids))
            totals.add(deletion.count_stubs(scope.stubs))
            roots: list[QuerySet[Any]] = [Thread.objects.filter(id__in=thread_ids), scope.stubs]
            if not holds and not target.thread_id:
                totals.counts["subjects"] = 1
                roots = [scope.subject]
            host_rows = [found for rows in roots for found in _find_host_rows(rows, ())]
        return Preview(
            counts=dict.fromkeys(COUNT_KINDS, 0) | totals.counts,
            holds=holds,
            host_rows=host_rows,
            providers=dict(totals.providers),
            exports=scope.list_exports(),
            needs_second_person=ApprovalRule.needs_second_person(target.organization),
        )


def _find_host_rows(rows: QuerySet[Any], visited: tuple[type[Model], ...]) -> Iterator[HostRows]:
    """Follow every cascade from `rows`, Muniment's and the host's, and yield the host's rows."""
    visited = (*visited, rows.model)
    for field in iter_referencing_fields(rows.model):
        on_delete, meta = field.remote_field.on_delete, field.model._meta
        referencing = field.model._base_manager.filter(**{f"{field.name}__in": rows})
        if meta.app_label not in deletion.MUNIMENT_APP_LABELS:
            if not (row_count := referencing.count()):
                continue
            effect = _ON_DELETE_EFFECTS.get(on_delete.__name__, "unlinked")
            yield HostRows(meta.label, field.name, row_count, effect)
        if on_delete in (CASCADE, cascade_in_sql) and field.model not in visited:
            yield from _find_host_rows(referencing, visited)
