"""Requests about personal data. They outlive the subject, so store only ids, hashes and codes."""

from datetime import date
from typing import Any, NamedTuple, Self
from uuid import UUID, uuid7

import pgtrigger
from dateutil.relativedelta import relativedelta
from django.db import models
from django.db.models import Count, F, Min, Q
from django.db.models.functions import Coalesce
from django.utils import timezone

from lineage.admin_urls import reverse_admin
from lineage.fields import CascadeConstraint, DigestField, EscapedTextField, OwnerForeignKey
from lineage.models import Organization, Subject, Thread
from lineage.triggers import Frozen, NoDelete, NoTruncate, Refuse, append_only


class Ground(models.TextChoices):
    """Why data is erased. All but the first are those of GDPR Article 17(1)."""

    REQUEST = "request", "The person asked for it"
    NOT_NEEDED = "not_needed", "The data is no longer needed"
    CONSENT_WITHDRAWN = "consent_withdrawn", "Consent was withdrawn"
    OBJECTION = "objection", "The person objected to the processing"
    UNLAWFUL = "unlawful", "The processing was unlawful"
    LEGAL_OBLIGATION = "legal_obligation", "The law requires the erasure"
    CHILD = "child", "The data was collected from a child"


class Refusal(models.TextChoices):
    """Why a request is refused: GDPR Articles 17(3), 12(5) and 12(6)."""

    LEGAL_CLAIMS = "legal_claims", "The data is needed for legal claims"
    LEGAL_OBLIGATION = "legal_obligation", "The law requires keeping the data"
    PUBLIC_INTEREST = "public_interest", "Public health, archiving or research"
    EXPRESSION = "expression", "Freedom of expression and information"
    UNFOUNDED = "unfounded", "The request is unfounded or excessive"
    UNVERIFIED = "unverified", "The person's identity could not be confirmed"
    WITHDRAWN = "withdrawn", "The request was withdrawn"


def get_due_date(received_on: date, *, extended: bool = False) -> date:
    """Return the same day 1 month later (3 if `extended`), or else that month's last day."""
    return received_on + relativedelta(months=3 if extended else 1)


def get_current_date() -> date:
    return timezone.localdate() if timezone.is_aware(now := timezone.now()) else now.date()


class DueSummary(NamedTuple):
    open_count: int
    overdue_count: int
    first_due_on: date | None


class RightsRequestQuerySet(models.QuerySet["RightsRequest"]):
    def open(self) -> Self:
        return self.filter(status__in=RightsRequest.OPEN)

    def closed(self) -> Self:
        return self.exclude(status__in=RightsRequest.OPEN)

    def overdue(self) -> Self:
        return self.open().filter(_build_past_due_filter())

    def erasures(self) -> Self:
        return self.filter(kind=RightsRequest.Kind.ERASURE)

    def for_subject(self, subject: Subject) -> Self:
        """Requests about `subject` or any of its threads, side threads included."""
        # A request about an imported thread may predate the thread's subject.
        on_threads = Q(subject_id=None, thread_id__in=subject.threads.values("id"))
        return self.filter(Q(subject_id=subject.id) | on_threads)

    def for_target(self, subject_id: UUID | None, thread_id: UUID | None) -> Self:
        """Requests about exactly this thread or, if `thread_id` is None, this entire subject."""
        if thread_id:
            return self.filter(thread_id=thread_id)
        return self.filter(subject_id=subject_id, thread_id=None) if subject_id else self.none()

    def blocked_by(self, protection: Any) -> Self:
        """Erasures that resume when `protection`, a hold or restriction, is released."""
        return self.filter(
            organization=protection.organization_id,
            status=RightsRequest.Status.HELD,
            waiting_for__contains=[str(protection.id)],
        )

    def summarize_due_dates(self) -> DueSummary:
        """Aggregate the open requests in one query."""
        return DueSummary(
            **self.open().aggregate(
                open_count=Count("id"),
                overdue_count=Count("id", filter=_build_past_due_filter()),
                first_due_on=Min("due_on"),
            )
        )


def _build_past_due_filter() -> Q:
    return Q(due_on__lt=get_current_date())


class RightsRequest(models.Model):
    """A request for access or erasure. An erasure's row is also the job that carries it out."""

    class Kind(models.TextChoices):
        ERASURE = "erasure"
        ACCESS = "access"

    class Status(models.TextChoices):
        WAITING = "waiting", "Awaiting a decision"
        RUNNING = "running", "In progress"
        HELD = "held", "Stopped by a hold"
        COMPLETED = "completed"
        REFUSED = "refused"

    OPEN = (Status.WAITING, Status.RUNNING, Status.HELD)

    id = models.UUIDField(primary_key=True, default=uuid7, editable=False)
    organization = models.ForeignKey(
        Organization, models.PROTECT, related_name="requests", db_index=False
    )
    kind = models.CharField(choices=Kind, default=Kind.ERASURE)
    subject_id = models.UUIDField(null=True, blank=True, db_index=True)
    thread_id = models.UUIDField(null=True, blank=True, help_text="Empty for a whole subject.")
    subject_hash = DigestField(null=True, blank=True, db_index=True)
    thread_hash = DigestField(null=True, blank=True, db_index=True)
    ground = models.CharField(choices=Ground, default=Ground.REQUEST)
    received_on = models.DateField(default=get_current_date)
    requested_by = models.CharField()
    requested_at = models.DateTimeField(default=timezone.now)
    reapplied = models.BooleanField(default=False, help_text="Run again on a restored backup.")

    status = models.CharField(choices=Status, default=Status.WAITING)
    due_on = models.DateField()
    needs_second_person = models.BooleanField(default=False)
    approved_by = models.CharField(blank=True)
    refusal = models.CharField(choices=Refusal, blank=True)
    refused_by = models.CharField(blank=True)
    closed_at = models.DateTimeField(null=True, blank=True)
    counts = models.JSONField(default=dict, blank=True, help_text="What has gone so far, by kind.")
    providers = models.JSONField(default=dict, blank=True, help_text="Calls, by provider.")
    waiting_for = models.JSONField(default=list, blank=True, help_text="The ids of holds.")
    error = models.TextField(blank=True, help_text="Why the last try did not finish.")

    objects = RightsRequestQuerySet.as_manager()

    class Meta:
        verbose_name = "request"
        ordering = ["due_on", "requested_at"]
        indexes = [
            models.Index(fields=["organization", "due_on"], name="requests_by_due_date"),
        ]
        constraints = [
            models.UniqueConstraint(
                Coalesce("thread_id", "subject_id"),
                "kind",
                condition=Q(status__in=["waiting", "running", "held"]),
                name="one_open_request_each",
            ),
            models.CheckConstraint(
                condition=Q(status__in=["waiting", "refused"])
                | ~Q(approved_by="")
                & (Q(needs_second_person=False) | ~Q(approved_by__iexact=F("requested_by"))),
                name="request_is_approved",
            ),
            models.CheckConstraint(
                condition=Q(kind="erasure") | ~Q(status__in=["running", "held"]),
                name="only_an_erasure_runs",
            ),
            models.CheckConstraint(
                condition=~Q(status="refused") | ~Q(refusal="") & ~Q(refused_by=""),
                name="refusal_is_explained",
            ),
        ]
        triggers = [
            Refuse(
                name="closed_once",
                operation=pgtrigger.Update,
                where="OLD.status IN ('completed', 'refused')",
                reason="a closed request never changes",
            ),
            Refuse(
                name="second_person_stays_needed",
                operation=pgtrigger.Update,
                where="OLD.needs_second_person > NEW.needs_second_person",
                reason="the request needs a second person",
            ),
            Frozen(
                but=[
                    *("status", "due_on", "needs_second_person", "approved_by", "refusal"),
                    *("refused_by", "closed_at", "counts", "providers", "waiting_for", "error"),
                ]
            ),
            NoDelete(),
            NoTruncate(),
        ]

    def __str__(self) -> str:
        return f"Request for {self.kind} {self.id}"

    def get_absolute_url(self) -> str:
        return reverse_admin("archive_rightsrequest_change", self.pk)

    @property
    def is_open(self) -> bool:
        return self.status in self.OPEN

    @property
    def extended(self) -> bool:
        return self.due_on > get_due_date(self.received_on)

    @property
    def days_left(self) -> int:
        """The days until `due_on`, negative after it."""
        return (self.due_on - get_current_date()).days

    @property
    def overdue(self) -> bool:
        return self.is_open and self.days_left < 0

    def is_requested_by(self, name: str) -> bool:
        """Return whether `name` filed it, and so cannot be the second person."""
        return name.casefold() == self.requested_by.casefold()


class ReasonQuerySet(models.QuerySet["Reason"]):
    def for_subject(self, subject: Subject) -> Self:
        return self.filter(request__in=RightsRequest.objects.for_subject(subject))


class Reason(models.Model):
    """Free text about a request. It may name the person, so it is deleted with their data."""

    class Kind(models.TextChoices):
        REQUEST = "request"
        EXTENSION = "extension"
        REFUSAL = "refusal"

    request = models.ForeignKey(RightsRequest, models.PROTECT, related_name="reasons")
    subject = OwnerForeignKey(Subject, null=True, blank=True, related_name="+")
    thread = OwnerForeignKey(Thread, null=True, blank=True, related_name="+")
    kind = models.CharField(choices=Kind)
    text = EscapedTextField()
    by = models.CharField()
    at = models.DateTimeField(default=timezone.now)

    objects = ReasonQuerySet.as_manager()

    class Meta:
        ordering = ["id"]
        default_permissions = ()
        constraints = [
            CascadeConstraint(field="subject", name="reason_goes_with_subject"),
            CascadeConstraint(field="thread", name="reason_goes_with_thread"),
            models.CheckConstraint(
                condition=~Q(subject=None, thread=None), name="reason_has_an_owner"
            ),
        ]
        triggers = [Frozen(), NoTruncate()]

    def __str__(self) -> str:
        return f"Reason for the {self.kind}"


class ErasedThread(models.Model):
    """A thread that an erasure deleted: its prefix is checked, and its key hash journaled."""

    erasure = models.ForeignKey(
        RightsRequest, models.PROTECT, related_name="threads", db_index=False
    )
    thread_id = models.UUIDField()
    hash = DigestField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["erasure", "thread_id"], name="thread_is_erased_once"),
        ]
        triggers = append_only()

    def __str__(self) -> str:
        return f"Erased thread {self.thread_id}"


class ApprovalRule(models.Model):
    """Whether an organization's erasures need a second person. The newest rule applies."""

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="approval_rules")
    second_person = models.BooleanField()
    set_by = models.CharField()
    set_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-id"]
        triggers = append_only()

    def __str__(self) -> str:
        return "A second person approves" if self.second_person else "One person may erase"

    @classmethod
    def needs_second_person(cls, organization: Organization) -> bool:
        rules = cls.objects.filter(organization=organization)
        return bool(rules.values_list("second_person", flat=True).first())
