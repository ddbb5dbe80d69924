"""Signs off an organization's retention schedule, and expires what is past its periods.

Nothing expires while it is on hold, restricted or being erased.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import connection
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce

from archive import deletion
from archive.access_log import Actor, get_actor_name
from archive.batching import process_batches
from archive.models import PayloadExpiry, RightsRequest, Schedule, Stub
from archive.models.retention import Period
from archive.targets import get_organization
from lineage.db.connections import fetch_rows, independent_transaction
from lineage.db.pagination import iter_pages, iter_rows
from lineage.exceptions import InvalidRequest
from lineage.models import Attempt, Organization, Subject, Thread


@dataclass(frozen=True, slots=True)
class SchedulePreview:
    """What is already past a schedule's periods, and so would go on upkeep's next run."""

    text_thread_count: int
    """Threads that would lose their text."""
    stub_thread_count: int
    """Those among them whose stubs would go too."""
    has_expired_stubs: bool
    """Whether any existing stub would go."""


def sign_schedule(
    *,
    by: Actor,
    payload_days: int | None,
    text_days: int | None = None,
    stub_days: int | None = None,
    org: str | None = None,
) -> Schedule:
    """Store a new schedule, which takes effect at once. A period of None never expires."""
    with independent_transaction():
        schedule = build_schedule(
            get_organization(org),
            by=by,
            payload_days=payload_days,
            text_days=text_days,
            stub_days=stub_days,
        )
        schedule.save()
    return schedule


def build_schedule(organization: Organization, *, by: Actor, **periods: int | None) -> Schedule:
    """Return an unsaved schedule with these periods, or raise `InvalidRequest`."""
    for period, days in periods.items():
        if days is not None and type(days) is not int:
            raise InvalidRequest(f"`{period}` must be an int or None, not {type(days).__name__}.")
    schedule = Schedule(organization=organization, signed_by=get_actor_name(by), **periods)
    try:
        schedule.full_clean()
    except ValidationError as error:
        raise InvalidRequest(" ".join(error.messages)) from None
    return schedule


def preview_schedule(schedule: Schedule) -> SchedulePreview:
    """Count what `schedule`, which may be unsaved, would delete now."""
    organization = schedule.organization
    text_cutoff, stub_cutoff = schedule.get_cutoff("text_days"), schedule.get_cutoff("stub_days")
    return SchedulePreview(
        _select_idle_threads(organization, text_cutoff).count() if text_cutoff else 0,
        _select_idle_threads(organization, stub_cutoff).count() if stub_cutoff else 0,
        stub_cutoff is not None and _select_old_stubs(organization, stub_cutoff).exists(),
    )


def expire_payloads() -> Iterator[int]:
    """Queue the deletion of payloads that are past their period. The text stays in the rows."""
    return _apply_period("payload_days", _select_threads_with_old_payloads, _expire_payloads)


def expire_text() -> Iterator[int]:
    """Replace each idle thread with a stub for each of its calls."""
    return _apply_period("text_days", _select_idle_threads, _expire_threads)


def expire_stubs() -> Iterator[int]:
    """Delete the stubs that are past their period."""
    return _apply_period("stub_days", _select_old_stubs, _expire_stubs)


def expire_subjects() -> Iterator[int]:
    """Delete the key and labels of each subject that has no thread, stub or open request."""
    return _apply_period("stub_days", _select_unused_subjects, _expire_subjects)


def _apply_period(
    period: Period,
    select: Callable[[Organization, datetime], QuerySet[Any]],
    expire: Callable[[QuerySet[Any], datetime], int],
) -> Iterator[int]:
    """Select expired rows without locks, then select each batch again under locks and expire it."""

    def iter_batches() -> Iterator[list[tuple[Organization, Any]]]:
        for organization in iter_rows(Organization.objects.all()):
            with independent_transaction():
                cutoff = _get_cutoff(organization, period)
            for page in iter_pages(select(organization, cutoff)) if cutoff else ():
                yield from deletion.split_into_batches(
                    ((organization, row), getattr(row, "frozen_through", 0)) for row in page
                )

    def expire_batch(batch: list[tuple[Organization, Any]]) -> int:
        organization, rows = batch[0][0], [row for _, row in batch]
        with independent_transaction():
            if not (cutoff := _get_cutoff(organization, period)):
                return 0
            _lock_subjects([row.subject_id for row in rows if hasattr(row, "subject_id")])
            expired = select(organization, cutoff).filter(pk__in=[row.pk for row in rows])
            return expire(expired.select_for_update(of=["self"], skip_locked=True), cutoff)

    return process_batches(iter_batches(), expire_batch)


def _get_cutoff(organization: Organization, period: Period) -> datetime | None:
    return Schedule.get_current(organization).get_cutoff(period)


def _lock_subjects(subject_ids: Sequence[UUID | None]) -> None:
    """Take share locks, so that a concurrent hold is either visible or waits for our commit."""
    statement = "SELECT FROM lineage_subject WHERE id = ANY(%s::uuid[]) ORDER BY id FOR SHARE"
    fetch_rows(connection.connection, statement, list({id for id in subject_ids if id}))


def _select_calls_with_payloads(thread: Any, thread_in_subquery: Any) -> QuerySet[Attempt]:
    """Both arguments refer to one thread. An `OuterRef` needs one more level in the second."""
    expiry = PayloadExpiry.objects.filter(thread=thread_in_subquery)
    through = Coalesce(Subquery(expiry.values("through")), 0)
    return Attempt.objects.filter(thread=thread, number__gt=through, store__isnull=False)


def _select_threads_with_old_payloads(
    organization: Organization, cutoff: datetime
) -> QuerySet[Thread]:
    calls = _select_calls_with_payloads(OuterRef("pk"), OuterRef(OuterRef("pk")))
    threads = organization.threads.expirable().filter(created_at__lt=cutoff)
    # Only the oldest call is checked, so each thread costs one index lookup.
    return threads.alias(oldest=Subquery(calls.values("created_at")[:1])).filter(oldest__lt=cutoff)


def _expire_payloads(threads: QuerySet[Thread], cutoff: datetime) -> int:
    expired_count = 0
    for thread in threads:
        calls = _select_calls_with_payloads(thread, thread.pk).only("number", "store", "created_at")
        if old_calls := list(takewhile(lambda call: call.created_at < cutoff, calls)):
            deletion.expire_payloads(thread, old_calls)
            expired_count += len(old_calls)
    return expired_count


def _select_idle_threads(organization: Organization, cutoff: datetime) -> QuerySet[Thread]:
    return organization.threads.expirable().top_level().filter(active_at__lt=cutoff)


def _expire_threads(threads: QuerySet[Thread], cutoff: datetime) -> int:
    if expired := deletion.include_side_threads(list(threads), lock=True):
        deletion.delete_threads(expired, "expiry")
    return len(expired)


def _select_old_stubs(organization: Organization, cutoff: datetime) -> QuerySet[Stub]:
    return organization.stubs.expirable().filter(idle_since__lt=cutoff)


def _expire_stubs(stubs: QuerySet[Stub], cutoff: datetime) -> int:
    if expired := list(stubs):
        deletion.delete_stubs(expired, "expiry")
    return len(expired)


def _build_unused_filter() -> Q:
    subject = OuterRef("pk")
    return ~Q(
        Exists(Thread.objects.filter(subject=subject))
        | Exists(Stub.objects.filter(subject=subject))
        | Exists(RightsRequest.objects.open().filter(subject_id=subject))
    )


def _select_unused_subjects(organization: Organization, cutoff: datetime) -> QuerySet[Subject]:
    return organization.subjects.expirable().filter(_build_unused_filter(), created_at__lt=cutoff)


def _expire_subjects(subjects: QuerySet[Subject], cutoff: datetime) -> int:
    # A thread may have been committed while the locks were being acquired, so check again.
    locked_ids = [subject.id for subject in subjects]
    expired = list(Subject.objects.filter(_build_unused_filter(), id__in=locked_ids))
    for subject in expired:
        deletion.delete_subject(subject, "expiry")
    return len(expired)
