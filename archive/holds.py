"""Places and releases holds and restrictions. Each change commits independently and at once."""

from django.db.models import QuerySet
from django.utils import timezone

from archive.access_log import Actor, get_actor_name
from archive.erasure import try_carry_out
from archive.models import Hold, Restriction, RightsRequest
from archive.targets import KeyOrInstance, Target, find_target, validate_reason
from lineage.db.connections import independent_transaction
from lineage.exceptions import Erased, InvalidRequest
from lineage.models import Subject, Thread


def hold(
    subject: KeyOrInstance = None,
    *,
    reason: str,
    by: Actor,
    thread: KeyOrInstance = None,
    owner: Actor | None = None,
    org: str | None = None,
) -> Hold:
    """Block the erasure, expiry and deletion of a subject, or of one thread."""
    return _create_protection(Hold, subject, thread, org, reason, by, owner)


def restrict(
    subject: KeyOrInstance = None,
    *,
    reason: str,
    by: Actor,
    thread: KeyOrInstance = None,
    owner: Actor | None = None,
    org: str | None = None,
) -> Restriction:
    """Retain a subject or one thread, but deny it to support staff, replay and new calls."""
    return _create_protection(Restriction, subject, thread, org, reason, by, owner)


def release(protection: Hold | Restriction, *, by: Actor, reason: str = "") -> list[RightsRequest]:
    """End a hold or restriction. Resume the erasures that it blocked, and return them."""
    changes = {
        "released_by": get_actor_name(by),
        "released_at": timezone.now(),
        "release_reason": reason and validate_reason(reason),
    }
    with independent_transaction():
        if not type(protection).objects.active().filter(id=protection.id).update(**changes):
            raise InvalidRequest(f"This {protection._meta.verbose_name} is no longer in force.")
        erasures = list(RightsRequest.objects.blocked_by(protection))
    vars(protection).update(changes)
    for erasure in erasures:
        try_carry_out(erasure)
    return erasures


def find_active[P: (Hold, Restriction)](
    model: type[P],
    subject: KeyOrInstance = None,
    *,
    thread: KeyOrInstance = None,
    org: str | None = None,
) -> QuerySet[P]:
    """Return the unreleased protections on `thread`, or else on `subject` and all its threads."""
    target = find_target(subject, thread, org)
    active = model.objects.active().select_related("thread")
    if target.subject and not target.thread_id:
        return active.for_subject(target.subject)
    return active.filter(thread=target.thread.get_root()) if target.thread else active.none()


def _create_protection[P: (Hold, Restriction)](
    model: type[P],
    subject: KeyOrInstance,
    thread: KeyOrInstance,
    org: str | None,
    reason: str,
    by: Actor,
    owner: Actor | None,
) -> P:
    with independent_transaction():
        target = find_target(subject, thread, org)
        row = _lock_target(target)
        return model.objects.create(
            organization=target.organization,
            reason=validate_reason(reason),
            placed_by=get_actor_name(by),
            owner=get_actor_name(owner or by),
            **{"thread" if target.thread else "subject": row},
        )


def _lock_target(target: Target) -> Subject | Thread:
    """Lock and return the row to protect."""
    row = target.thread.get_root() if target.thread else target.subject
    if row is None or (target.thread_id and not target.thread):
        raise InvalidRequest("Only stubs of this thread are left. Protect its subject instead.")
    if not type(row).objects.filter(id=row.id).select_for_update(no_key=True).exists():
        raise Erased(f"The {row._meta.verbose_name} was deleted before it could be protected.")
    return row
