"""Runs an approved erasure. Every step is idempotent, so any process can resume after a crash.

The order is: threads in batches, payload objects, the subject, the signals, the receipt.
"""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from uuid import UUID

import psycopg
from django.db import Error as DatabaseError
from django.utils import timezone

from archive import deletion, payloads
from archive.batching import describe_failure, process_batches, process_items
from archive.erasure import journal, outbox, steps
from archive.erasure.scope import Scope
from archive.erasure.steps import lock_request
from archive.exceptions import ErasureIncomplete, Held, PartlyHeld, Unfinished
from archive.models import Hold, Notice, Receipt, RightsRequest, Sweep
from archive.models.receipts import COUNT_KINDS, OUT_OF_REACH
from archive.stores import StoreError, get_store
from lineage.db.connections import independent_transaction
from lineage.db.pagination import iter_rows
from lineage.exceptions import InvalidRequest

Status = RightsRequest.Status

INTERACTIVE_TIMEOUT_SECONDS = 2


def carry_out(erasure: RightsRequest, *, seconds: float = math.inf) -> Receipt:
    """Run for about `seconds` at most. Return the receipt, or raise `ErasureIncomplete`."""
    if erasure.kind != RightsRequest.Kind.ERASURE:
        raise InvalidRequest(f"The request's kind is {erasure.kind}; expected erasure.")
    try:
        if receipt := _run_erasure(erasure, time.monotonic() + seconds):
            return receipt
    except Exception as error:
        cause = describe_failure(error)
        with suppress(DatabaseError, psycopg.Error), independent_transaction():
            _record_failure(erasure, cause, write_journal=not isinstance(error, StoreError))
        if erasure.status != Status.COMPLETED:
            raise Unfinished(f"The erasure is not finished. {cause}", erasure) from None
    return _get_receipt(erasure)


def try_carry_out(erasure: RightsRequest, *, seconds: float = INTERACTIVE_TIMEOUT_SECONDS) -> None:
    """Run briefly while a user waits. The outcome is in `erasure`, and upkeep does the rest."""
    with suppress(ErasureIncomplete, InvalidRequest):
        carry_out(erasure, seconds=seconds)


def get_progress(erasure: RightsRequest) -> tuple[int, int]:
    """Return the number of threads erased so far, and the total."""
    erased_count: int = erasure.counts.get("threads", 0)
    remaining_count = Scope.from_request(erasure).threads.count() if erasure.is_open else 0
    return erased_count, erased_count + remaining_count


def resume_open_erasures() -> Iterator[int]:
    """Resume each erasure that was interrupted, or whose hold has been released."""
    outbox.send_stored_notices(Notice.objects.exclude(erasure__status=Status.RUNNING))
    started = RightsRequest.objects.filter(status__in=[Status.RUNNING, Status.HELD])
    return process_items(iter_rows(started), _resume_erasure)


def begin_erasure(erasure: RightsRequest) -> None:
    """Make a locked erasure's data unreadable and unwritable, unless a hold covers all of it."""
    scope = Scope.from_request(erasure)
    holds = scope.find_holds() if scope.is_held() else []
    if not holds:
        scope.set_erasing(True)
    erasure.status = Status.HELD if holds else Status.RUNNING
    erasure.waiting_for = [str(hold.id) for hold in holds]
    erasure.save(update_fields=["status", "waiting_for", "approved_by", "needs_second_person"])


def _resume_erasure(erasure: RightsRequest) -> int:
    # Until one of its holds is released, do not erase what the subject has recorded meanwhile.
    if erasure.waiting_for:
        with independent_transaction():
            active_count = Hold.objects.blocking(erasure).active().count()
        if active_count == len(erasure.waiting_for):
            return 0
    with suppress(Held):
        carry_out(erasure)
        return 1
    return 0


def _record_failure(erasure: RightsRequest, cause: str, *, write_journal: bool) -> None:
    if lock_request(erasure).status == Status.RUNNING:
        erasure.error = cause
        erasure.save(update_fields=["error"])
        if write_journal:
            with suppress(StoreError):
                journal.write_entry(erasure)


def _run_erasure(erasure: RightsRequest, deadline: float) -> Receipt | None:
    """Run the remaining steps. Return the receipt if this call issued it."""
    with independent_transaction():
        scope = Scope.from_request(erasure)
        # Each step checks the status again under a lock, so a running erasure needs none here.
        if erasure.status != Status.RUNNING and lock_request(erasure).status == Status.HELD:
            begin_erasure(erasure)
        if erasure.status != Status.RUNNING:
            return None
        threads = list(scope.threads.filter(held=False).values_list("id", "frozen_through"))
        had_stubs = scope.has_stubs()

    while had_stubs and steps.erase_stubs(erasure):
        pass
    batches = list(deletion.split_into_batches(threads))
    results = process_batches(batches, partial(steps.erase_threads, erasure))
    for finished_count, _ in enumerate(results, 1):
        if finished_count < len(batches) and time.monotonic() > deadline:
            return None

    with independent_transaction():
        has_rows = scope.threads.exists() or (had_stubs and scope.has_stubs())
        holds = scope.find_holds() if has_rows or not erasure.thread_id else []
        prefixes, stores_by_sweep = _find_prefixes(erasure, all_erased=not (has_rows or holds))
    if prefixes:
        deletion.delete_prefixes(prefixes, set(stores_by_sweep.values()))
    if holds:
        _mark_held(erasure, holds)
    return None if has_rows or holds else _complete_erasure(erasure, list(stores_by_sweep))


def _find_prefixes(
    erasure: RightsRequest, *, all_erased: bool
) -> tuple[list[str], dict[int, UUID]]:
    """Return the prefixes to delete, and the store identity of each sweep that they cover."""
    organization_id, subject_id = erasure.organization_id, erasure.subject_id
    pending_sweeps = Sweep.objects.filter(cleared_at=None)
    if all_erased and subject_id and not erasure.thread_id:
        stores_by_sweep = pending_sweeps.filter(subject_id=subject_id).values_list("id", "store")
        return [payloads.get_prefix(organization_id, subject_id)], dict(stores_by_sweep)
    thread_ids = set(erasure.threads.values_list("thread_id", flat=True))
    if all_erased and erasure.thread_id:
        thread_ids.add(erasure.thread_id)  # It may have been deleted outside this erasure.
    sweeps = list(pending_sweeps.filter(thread_id__in=thread_ids))
    id_pairs = {(sweep.subject_id, sweep.thread_id) for sweep in sweeps}
    if subject_id:
        id_pairs |= {(subject_id, thread_id) for thread_id in thread_ids}
    prefixes = [payloads.get_prefix(organization_id, *pair) for pair in id_pairs]
    return prefixes, {sweep.id: sweep.store for sweep in sweeps}


def _mark_held(erasure: RightsRequest, holds: list[Hold]) -> None:
    """Suspend the erasure. Held data is retained in order to be used, so it becomes readable."""
    with independent_transaction():
        if lock_request(erasure).status == Status.RUNNING:
            erasure.status, erasure.error = Status.HELD, ""
            erasure.waiting_for = [str(hold.id) for hold in holds]
            erasure.save(update_fields=["status", "error", "waiting_for"])
            Scope.from_request(erasure).set_erasing(False)
            if erasure.counts:
                journal.write_entry(erasure)


def _complete_erasure(erasure: RightsRequest, cleared_sweep_ids: list[int]) -> Receipt | None:
    """Verify that no data remains, delete the subject, send the signals, and issue the receipt."""
    with independent_transaction():
        scope = Scope.from_request(erasure)
        if lock_request(erasure).status != Status.RUNNING:
            return None
        journal.write_entry(erasure, complete=True)
        Sweep.objects.filter(id__in=cleared_sweep_ids).update(cleared_at=timezone.now())
        subject = None if erasure.thread_id else scope.subject.select_for_update().first()
        pending_sweeps = scope.sweeps.filter(cleared_at=None)
        if scope.threads.exists() or scope.has_stubs() or pending_sweeps.exists():
            raise Unfinished("The final check found threads, stubs or payloads that remain.")
        if subject:
            steps.erase_subject(erasure, subject)
        if not erasure.notices.exists():
            return _issue_receipt(erasure)
    outbox.send_stored_notices(erasure.notices.all())
    return _complete_erasure(erasure, [])


def _issue_receipt(erasure: RightsRequest) -> Receipt:
    """Close the erasure. Call it in the transaction that verified that no data remains."""
    erasure.status, erasure.error = Status.COMPLETED, ""
    erasure.closed_at = timezone.now()
    erasure.save(update_fields=["status", "error", "closed_at"])
    return Receipt.objects.create(
        id=erasure.id,
        erasure=erasure,
        organization=erasure.organization,
        scope="thread" if erasure.thread_id else "subject",
        ground=erasure.ground,
        received_on=erasure.received_on,
        requested_by=erasure.requested_by,
        approved_by=erasure.approved_by,
        counts=dict.fromkeys(COUNT_KINDS, 0) | erasure.counts,
        providers=erasure.providers,
        exports=Scope.from_request(erasure).list_exports(),
        store=get_store().location,
        out_of_reach=list(OUT_OF_REACH),
    )


def _get_receipt(erasure: RightsRequest) -> Receipt:
    """Return the receipt, or raise the exception that explains why there is none."""
    with independent_transaction():
        if lock_request(erasure).status == Status.REFUSED:
            raise InvalidRequest("This request for erasure has been refused.")
        if erasure.status == Status.COMPLETED:
            return erasure.receipt
        raise _build_incomplete_error(erasure)


def _build_incomplete_error(erasure: RightsRequest) -> ErasureIncomplete:
    if erasure.status == Status.WAITING:
        approver = "a second person's " if erasure.needs_second_person else ""
        return Unfinished(f"The request is filed, and awaits {approver}approval.", erasure)
    if erasure.status == Status.RUNNING:
        return Unfinished("The erasure is under way.", erasure)
    holds = Scope.from_request(erasure).find_holds()
    suffix = "The request stays open, and resumes on release."
    if erasure.thread_id or any(hold.subject_id for hold in holds):
        return Held(f"A hold stops this erasure. {suffix}", erasure)
    keys = ", ".join(sorted({hold.thread.key for hold in holds if hold.thread}))
    return PartlyHeld(f"Everything is erased but the threads on hold: {keys}. {suffix}", erasure)
