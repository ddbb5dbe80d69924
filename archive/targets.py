"""Resolves the `subject`, `thread` and `org` arguments of compliance functions to rows."""

from dataclasses import dataclass
from uuid import UUID

from archive.exceptions import NothingMatched
from archive.models import Stub
from lineage.conf import get_setting
from lineage.exceptions import InvalidRequest
from lineage.identifiers import Key, resolve_organization_slug, validate_key
from lineage.models import Organization, Subject, Thread

KeyOrInstance = Key | Subject | Thread | None
"""The application's key for a subject or thread, or the model instance."""

MAX_REASON_LENGTH = 10_000


@dataclass(frozen=True, slots=True)
class Target:
    """A subject, or one thread. An expired thread has a `thread_id` but no `thread`."""

    organization: Organization
    subject: Subject | None
    thread: Thread | None = None
    thread_id: UUID | None = None
    thread_key: str | None = None

    @property
    def subject_id(self) -> UUID | None:
        return self.subject.id if self.subject else None

    @property
    def subject_key(self) -> str | None:
        return self.subject.key if self.subject else None


def find_target(subject: KeyOrInstance, thread: KeyOrInstance, org: str | None) -> Target:
    """Return the target, or raise `NothingMatched`. If both are given, `subject` owns `thread`."""
    subject_key, thread_key, slug = resolve_keys(subject, thread, org)
    if thread_key is None:
        subjects = Subject.objects.filter(organization__slug=slug, key=subject_key)
        for found_subject in subjects.select_related("organization"):
            return Target(found_subject.organization, found_subject)
        raise NothingMatched(f"Nothing matched: {slug} has no subject with this key.")

    filters = {"organization__slug": slug}
    if subject_key is not None:
        filters["subject__key"] = subject_key
    threads = Thread.objects.filter(key=thread_key, **filters)
    for found in threads.select_related("organization", "subject"):
        return Target(found.organization, found.subject, found, found.id, thread_key)
    for stub in Stub.objects.filter(thread_key=thread_key, **filters).order_by("-idle_since")[:1]:
        return Target(stub.organization, stub.subject, None, stub.thread_id, thread_key)
    owner = slug if subject_key is None else "this subject"
    raise NothingMatched(f"Nothing matched: {owner} has no thread with this key.")


def resolve_keys(
    subject: KeyOrInstance, thread: KeyOrInstance, org: str | None
) -> tuple[str | None, str | None, str]:
    """Return the validated subject key, thread key and organization slug."""
    if isinstance(subject, Subject):
        org, subject = subject.organization.slug, subject.key
    if isinstance(thread, Thread):
        org, thread = thread.organization.slug, thread.key
    if subject is None and thread is None:
        raise InvalidRequest("Either `subject` or `thread` is required.")
    return (
        None if subject is None else validate_key(subject, "subject key"),
        None if thread is None else validate_key(thread, "thread key"),
        resolve_organization_slug(org),
    )


def get_organization(org: str | None) -> Organization:
    """Return the organization for `org`. The default is created, to allow setup before a call."""
    slug = resolve_organization_slug(org)
    if org is None:
        defaults = {"tier": get_setting("TIER")}
        return Organization.objects.get_or_create(slug=slug, defaults=defaults)[0]
    for organization in Organization.objects.filter(slug=slug):
        return organization
    raise NothingMatched(f"Nothing matched: there is no organization {slug}.")


def validate_reason(reason: object) -> str:
    if not isinstance(reason, str) or not reason.strip():
        raise InvalidRequest("`reason` must be a non-empty string.")
    if len(reason) > MAX_REASON_LENGTH:
        raise InvalidRequest(
            f"`reason` has {len(reason):,} characters; the limit is {MAX_REASON_LENGTH:,}."
        )
    return reason
