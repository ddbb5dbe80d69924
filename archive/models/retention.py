"""Retention schedules, and the records that expiry creates."""

from datetime import datetime, timedelta
from typing import Literal
from uuid import UUID

import pgtrigger
from django.db import models
from django.db.models import F, Q
from django.utils import timezone

from lineage.fields import CascadeConstraint, DigestField, EscapedTextField, OwnerForeignKey
from lineage.models import Attempt, Organization, Status, Subject, Thread
from lineage.models.querysets import ProtectedQuerySet
from lineage.triggers import DeletedWithOwner, Frozen, NoTruncate, Rule, append_only, refuse

Period = Literal["payload_days", "text_days", "stub_days"]

MAX_DAYS = 36_500


class Schedule(models.Model):
    """An organization's retention periods. The newest applies. A null period never expires."""

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="schedules")
    payload_days = models.PositiveIntegerField(
        null=True,
        blank=True,
        default=90,
        help_text="Days after a call until its archived request goes. The text stays in the rows.",
    )
    text_days = models.PositiveIntegerField(
        null=True,
        blank=True,
        help_text="Days after a thread's last activity until its text goes and leaves stubs.",
    )
    stub_days = models.PositiveIntegerField(
        null=True,
        blank=True,
        help_text="Days after a thread's last activity until its stubs go too.",
    )
    signed_by = models.CharField()
    signed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name = "retention schedule"
        ordering = ["-id"]
        constraints = [
            models.CheckConstraint(condition=~Q(signed_by=""), name="schedule_is_signed"),
            models.CheckConstraint(
                condition=Q(
                    payload_days__range=(1, MAX_DAYS),
                    text_days__range=(1, MAX_DAYS),
                    stub_days__range=(1, MAX_DAYS),
                ),
                name="schedule_has_sound_periods",
                violation_error_message=f"A period is 1 to {MAX_DAYS:,} days, or empty.",
            ),
            models.CheckConstraint(
                condition=Q(stub_days=None)
                | Q(text_days__isnull=False, stub_days__gte=F("text_days")),
                name="stubs_outlast_text",
                violation_error_message="Stubs cannot expire before the text does.",
            ),
        ]
        triggers = append_only()

    def __str__(self) -> str:
        return f"Schedule signed by {self.signed_by}" if self.pk else "The default schedule"

    @classmethod
    def get_current(cls, organization: Organization) -> Schedule:
        """Return the newest signed schedule, or else an unsaved default."""
        signed = cls.objects.filter(organization=organization).first()
        return signed or cls(organization=organization)

    def get_cutoff(self, period: Period) -> datetime | None:
        """Return the time before which records are past `period`, or None if they never are."""
        days = getattr(self, period)
        return None if days is None else timezone.now() - timedelta(days=days)


class PayloadExpiry(models.Model):
    """Records that a thread's payloads have expired, up to and including call `through`."""

    thread = OwnerForeignKey(Thread, related_name="+", db_index=False)
    through = models.PositiveIntegerField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["thread"], name="one_payload_expiry_each"),
            CascadeConstraint(field="thread", name="payload_expiry_goes_with_thread"),
        ]
        triggers = [Frozen(but=["through"]), DeletedWithOwner(), NoTruncate()]

    def __str__(self) -> str:
        return f"Payloads expired through call {self.through}"

    @classmethod
    def is_expired(cls, thread_id: UUID, call_number: int) -> bool:
        return cls.objects.filter(thread=thread_id, through__gte=call_number).exists()


class StubQuerySet(ProtectedQuerySet["Stub"]):
    flag_prefixes = ("subject__",)


class Stub(models.Model):
    """The remainder of a call whose text has expired: digests, provenance and amended usage."""

    id = models.UUIDField(primary_key=True, help_text="The call's id.")
    organization = models.ForeignKey(
        Organization, models.PROTECT, related_name="stubs", db_index=False
    )
    subject = OwnerForeignKey(Subject, related_name="stubs")
    thread_id = models.UUIDField()
    thread_key = models.CharField()
    idle_since = models.DateTimeField()

    number = models.PositiveIntegerField()
    created_at = models.DateTimeField()
    purpose = models.CharField(choices=Attempt.Purpose)
    api = models.CharField()
    provider = models.CharField()
    model = EscapedTextField(blank=True)
    fingerprint = DigestField()
    digest = DigestField()
    assembly_revision = models.CharField(blank=True)
    prompt_version = models.CharField(blank=True)
    context_window = models.PositiveIntegerField(null=True, blank=True)
    estimated_tokens = models.PositiveIntegerField(null=True, blank=True)
    status = models.CharField(choices=Status)
    model_reported = EscapedTextField(blank=True)
    response_id = EscapedTextField(blank=True)
    input_tokens = models.PositiveBigIntegerField(null=True, blank=True)
    output_tokens = models.PositiveBigIntegerField(null=True, blank=True)
    cache_read_tokens = models.PositiveBigIntegerField(null=True, blank=True)
    cache_write_tokens = models.PositiveBigIntegerField(null=True, blank=True)
    latency_ms = models.PositiveBigIntegerField(null=True, blank=True)

    objects = StubQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["organization", "idle_since"], name="stubs_by_age"),
            models.Index(fields=["organization", "thread_key"], name="stubs_by_thread"),
        ]
        constraints = [CascadeConstraint(field="subject", name="stub_goes_with_subject")]
        triggers = [
            Rule(
                name="hold_stops_deletion",
                operation=pgtrigger.Delete,
                func=f"""
                    IF (SELECT held FROM lineage_subject WHERE id = OLD.subject_id FOR SHARE)
                    THEN {refuse("the subject is on hold")} END IF;
                    RETURN OLD;
                """,
            ),
            Frozen(),
            NoTruncate(),
        ]

    def __str__(self) -> str:
        return f"Stub of call {self.id}"
