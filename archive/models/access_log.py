"""The access log. It outlives erasure, so it contains opaque ids and codes, never content."""

from typing import Self
from uuid import UUID

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from lineage.models import Organization, Thread
from lineage.triggers import append_only


class AccessQuerySet(models.QuerySet["Access"]):
    def for_thread(self, thread_id: UUID) -> Self:
        """Entries about one thread, which need not exist any more."""
        entries = self.filter(thread_id=thread_id)
        # Entries are indexed by subject, not by thread.
        for subject_id in Thread.objects.filter(id=thread_id).values_list("subject_id", flat=True):
            return entries.filter(Q(subject_id=subject_id) | Q(subject_id=None))
        return entries

    def by_people(self) -> Self:
        """Entries other than the application's own reads."""
        return self.exclude(purpose=Access.Purpose.APPLICATION)


class Access(models.Model):
    """One entry. Only `archive.access_log` writes them."""

    class Action(models.TextChoices):
        READ = "read"
        SEARCH = "search"
        EXPORT = "export"
        REPLAY = "replay"
        ERASE = "erase"

    class Purpose(models.TextChoices):
        APPLICATION = "application", "The application's own use"
        SUPPORT = "support", "Answering a customer"
        DISPUTE = "dispute", "A dispute or complaint"
        RIGHTS = "rights", "A request about personal data"
        LEGAL = "legal", "A legal obligation"
        AUDIT = "audit", "An audit"
        QUALITY = "quality", "Quality review"

    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+", db_index=False)
    at = models.DateTimeField(db_default=Now())
    by = models.CharField()
    action = models.CharField(choices=Action)
    purpose = models.CharField(choices=Purpose)
    subject_id = models.UUIDField(null=True, blank=True, db_index=True)
    thread_id = models.UUIDField(null=True, blank=True)
    call_id = models.UUIDField(null=True, blank=True)

    objects = AccessQuerySet.as_manager()

    class Meta:
        verbose_name = "access log entry"
        verbose_name_plural = "access log"
        default_permissions = ()
        # The partial indexes exclude the application's own reads, which stay cheap to log.
        indexes = [
            models.Index(fields=["organization", "at"], name="access_by_time"),
            models.Index(
                fields=["by", "at"], condition=~Q(by="application"), name="access_by_person"
            ),
            models.Index(
                fields=["purpose", "at"],
                condition=~Q(purpose="application"),
                name="access_by_purpose",
            ),
            models.Index(
                fields=["action", "at"], condition=~Q(action="read"), name="access_by_action"
            ),
        ]
        triggers = append_only()

    def __str__(self) -> str:
        return f"{self.get_action_display()} by {self.by}"
