"""Files and decides requests about personal data, for Python, the console, the API and commands."""

from datetime import date, datetime

from django.db import connection
from django.utils import timezone

from archive import access_log
from archive.access_log import AccessTarget, Actor, get_actor_name, get_audit_actor_name
from archive.erasure import job, journal
from archive.erasure.scope import Scope
from archive.erasure.steps import lock_request
from archive.exceptions import NothingMatched
from archive.models import Access, ApprovalRule, Ground, Reason, Receipt, Refusal, RightsRequest
from archive.models.requests import RightsRequestQuerySet, get_current_date, get_due_date
from archive.targets import (
    KeyOrInstance,
    Target,
    find_target,
    get_organization,
    resolve_keys,
    validate_reason,
)
from lineage.db.connections import independent_transaction
from lineage.exceptions import InvalidRequest
from lineage.identifiers import compute_keyed_hashes
from lineage.models import Organization

Kind, Status = RightsRequest.Kind, RightsRequest.Status


def erase(
    subject: KeyOrInstance = None,
    *,
    reason: str,
    by: Actor,
    thread: KeyOrInstance = None,
    ground: str = Ground.REQUEST,
    received_on: date | None = None,
    org: str | None = None,
) -> Receipt:
    """Erase a subject or one thread, and return the receipt.

    If it cannot finish, it raises `Pending` or `OnHold` and the request stays open. Calling it
    again resumes the same request, or returns its receipt.
    """
    with independent_transaction():
        found = _find_target_or_erasure(subject, thread, org)
        if isinstance(found, Target):
            actor_name = get_audit_actor_name(by, found.subject_id)
            found = _get_or_create_request(
                Kind.ERASURE, found, reason, actor_name, ground, received_on
            )
            if found.status == Status.WAITING and not found.needs_second_person:
                _start_erasure(found, actor_name)
    return job.carry_out(found)


def receive(
    subject: KeyOrInstance = None,
    *,
    reason: str,
    by: Actor,
    thread: KeyOrInstance = None,
    ground: str = Ground.REQUEST,
    received_on: date | None = None,
    org: str | None = None,
    kind: str = Kind.ERASURE,
) -> RightsRequest:
    """File a request, to be decided later. Return the target's open one of this `kind`, if any."""
    _validate_choice("kind", kind, Kind.values)
    if kind == Kind.ACCESS and thread is not None:
        raise InvalidRequest("`thread` must be None: a request for access covers a whole subject.")
    with independent_transaction():
        target = find_target(subject, thread, org)
        actor_name = get_audit_actor_name(by, target.subject_id)
        return _get_or_create_request(kind, target, reason, actor_name, ground, received_on)


def receive_or_find_erasure(
    subject: KeyOrInstance = None,
    *,
    reason: str,
    by: Actor,
    thread: KeyOrInstance = None,
    ground: str = Ground.REQUEST,
    received_on: date | None = None,
    org: str | None = None,
) -> RightsRequest:
    """Like `receive`, but if the target has already been erased, return that erasure."""
    with independent_transaction():
        found = _find_target_or_erasure(subject, thread, org)
        if isinstance(found, RightsRequest):
            return found
        actor_name = get_audit_actor_name(by, found.subject_id)
        return _get_or_create_request(Kind.ERASURE, found, reason, actor_name, ground, received_on)


def approve(erasure: RightsRequest, *, by: Actor) -> None:
    """Start an erasure, making its data unreadable at once. `carry_out` or upkeep finishes it."""
    with independent_transaction():
        if lock_request(erasure).status != Status.WAITING or erasure.kind != Kind.ERASURE:
            raise InvalidRequest("This is not an erasure that awaits approval.")
        actor_name = get_audit_actor_name(by, Scope.from_request(erasure).subject_id)
        erasure.needs_second_person |= ApprovalRule.needs_second_person(erasure.organization)
        if erasure.needs_second_person and erasure.is_requested_by(actor_name):
            raise InvalidRequest("Somebody other than the requester must approve this erasure.")
        _start_erasure(erasure, actor_name)


def refuse(request: RightsRequest, *, refusal: str, reason: str, by: Actor) -> None:
    """Close a request as refused. Data that it has not yet erased is retained."""
    _validate_choice("refusal", refusal, Refusal.values)
    with independent_transaction():
        _lock_open_request(request)
        was_started = request.status != Status.WAITING
        request.refused_by = _store_reason(request, Reason.Kind.REFUSAL, reason, by)
        request.status, request.refusal, request.closed_at = Status.REFUSED, refusal, timezone.now()
        request.waiting_for, request.error = [], ""
        request.save()
        if was_started:
            Scope.from_request(request).set_erasing(False)
            journal.write_entry(request)


def extend(request: RightsRequest, *, reason: str, by: Actor) -> None:
    """Add the two months that GDPR Article 12(3) allows. Possible once, within the first month."""
    with independent_transaction():
        _lock_open_request(request)
        if request.extended or request.overdue:
            raise InvalidRequest("A request can be extended once, and only before it is due.")
        _store_reason(request, Reason.Kind.EXTENSION, reason, by)
        request.due_on = get_due_date(request.received_on, extended=True)
        request.save()


def require_second_person(required: bool, *, by: Actor, org: str | None = None) -> ApprovalRule:
    """Set whether erasures need a second person. Requests that already need one still do."""
    with independent_transaction():
        return ApprovalRule.objects.create(
            organization=get_organization(org), second_person=required, set_by=get_actor_name(by)
        )


def about(
    subject: KeyOrInstance = None, *, thread: KeyOrInstance = None, org: str | None = None
) -> RightsRequestQuerySet:
    """Return the requests about a key, newest first. The lookup by hash works after erasure."""
    subject_key, thread_key, slug = resolve_keys(subject, thread, org)
    found = RightsRequest.objects.filter(organization__slug=slug).select_related("organization")
    if subject_key:
        found = found.filter(subject_hash__in=compute_keyed_hashes("subject", slug, subject_key))
    if thread_key:
        found = found.filter(thread_hash__in=compute_keyed_hashes("thread", slug, thread_key))
    return found.order_by("-requested_at")


def find_erasures(
    subject: KeyOrInstance = None, *, thread: KeyOrInstance = None, org: str | None = None
) -> RightsRequestQuerySet:
    """Return the erasures of exactly this subject or thread, newest first, except refused ones."""
    erasures = about(subject, thread=thread, org=org).erasures()
    return erasures.filter(thread_id__isnull=thread is None).exclude(status=Status.REFUSED)


def _find_target_or_erasure(
    subject: KeyOrInstance, thread: KeyOrInstance, org: str | None
) -> Target | RightsRequest:
    """Return the target or, if it no longer exists, its latest erasure."""
    try:
        return find_target(subject, thread, org)
    except NothingMatched:
        if erasure := find_erasures(subject, thread=thread, org=org).first():
            return erasure
        raise


def _get_or_create_request(
    kind: str, target: Target, reason: str, actor_name: str, ground: str, received_on: date | None
) -> RightsRequest:
    """Lock and return the target's open request of this `kind`, creating it if there is none."""
    validate_reason(reason)
    _validate_choice("ground", ground, Ground.values)
    received_on = _validate_received_on(received_on or get_current_date())
    organization = target.organization
    open_requests = RightsRequest.objects.open().for_target(target.subject_id, target.thread_id)
    request, created = open_requests.select_for_update(no_key=True).get_or_create(
        kind=kind,
        defaults={
            "organization": organization,
            "subject_id": target.subject_id,
            "thread_id": target.thread_id,
            "subject_hash": _hash_key("subject", organization, target.subject_key),
            "thread_hash": _hash_key("thread", organization, target.thread_key),
            "ground": ground,
            "received_on": received_on,
            "due_on": get_due_date(received_on),
            "requested_by": actor_name,
        },
    )
    awaits_approval = (request.kind, request.status) == (Kind.ERASURE, Status.WAITING)
    if awaits_approval and ApprovalRule.needs_second_person(organization):
        request.needs_second_person = True
        request.save()
    if created:
        request.reasons.create(
            subject=target.subject,
            thread=target.thread,
            kind=Reason.Kind.REQUEST,
            text=reason,
            by=actor_name,
        )
    return request


def _start_erasure(erasure: RightsRequest, approver_name: str) -> None:
    erasure.approved_by = approver_name
    job.begin_erasure(erasure)
    access_log.insert_entries(
        connection.connection,
        Access.Action.ERASE,
        [AccessTarget(erasure.organization_id, erasure.subject_id, erasure.thread_id)],
        by=approver_name,
        purpose=Access.Purpose.RIGHTS,
    )


def _lock_open_request(request: RightsRequest) -> None:
    if not lock_request(request).is_open:
        raise InvalidRequest("This request is closed.")


def _store_reason(request: RightsRequest, kind: str, reason: str, by: Actor) -> str:
    """Store `reason`, to be deleted with its subject or thread, and return the actor's name."""
    scope = Scope.from_request(request)
    subject = scope.subject.first()
    thread = scope.threads.first() if request.thread_id else None
    text, actor_name = validate_reason(reason), get_audit_actor_name(by, scope.subject_id)
    if subject or thread:
        request.reasons.create(subject=subject, thread=thread, kind=kind, text=text, by=actor_name)
    return actor_name


def _hash_key(kind: str, organization: Organization, key: str | None) -> str | None:
    return key and compute_keyed_hashes(kind, organization.slug, key)[0]


def _validate_choice(parameter: str, value: str, choices: list[str]) -> None:
    if value not in choices:
        raise InvalidRequest(f"`{parameter}` must be one of {', '.join(choices)}.")


def _validate_received_on(received_on: date) -> date:
    if isinstance(received_on, datetime) or not isinstance(received_on, date):
        raise InvalidRequest(f"`received_on` must be a date, not {type(received_on).__name__}.")
    if received_on > get_current_date():
        raise InvalidRequest("A request cannot have been received in the future.")
    return received_on
