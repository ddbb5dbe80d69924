"""The proof of an erasure. It contains no content, no hash of content, and no key."""

from collections.abc import Iterable
from itertools import product
from typing import Any, Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from archive.models.requests import Ground, RightsRequest
from lineage.admin_urls import reverse_admin
from lineage.identifiers import compute_keyed_hashes
from lineage.models import Organization
from lineage.triggers import append_only


class ReceiptQuerySet(models.QuerySet["Receipt"]):
    def for_key(self, key: str, organizations: Iterable[Organization]) -> Self:
        """Receipts whose subject or thread had `key`, with or without surrounding whitespace."""
        candidates = list(product([each.slug for each in organizations], {key, key.strip()}))
        subject_hashes, thread_hashes = (
            [digest for pair in candidates for digest in compute_keyed_hashes(kind, *pair)]
            for kind in ("subject", "thread")
        )
        return self.filter(
            Q(erasure__subject_hash__in=subject_hashes) | Q(erasure__thread_hash__in=thread_hashes)
        )


class Receipt(models.Model):
    """Issued only after a check has found no remaining data. It has its erasure's id."""

    id = models.UUIDField(primary_key=True, editable=False)
    erasure = models.OneToOneField(RightsRequest, models.PROTECT, related_name="receipt")
    organization = models.ForeignKey(Organization, models.PROTECT, related_name="receipts")
    issued_at = models.DateTimeField(default=timezone.now)
    scope = models.CharField(choices=[("subject", "A subject"), ("thread", "One thread")])
    ground = models.CharField(choices=Ground)
    received_on = models.DateField()
    requested_by = models.CharField()
    approved_by = models.CharField()
    counts = models.JSONField(help_text="What was erased, by kind.")
    providers = models.JSONField(help_text="How many calls each provider had received.")
    exports = models.JSONField(help_text="Who had taken a copy, when and why.")
    store = models.CharField(help_text="The archive that was checked.")
    out_of_reach = models.JSONField(help_text="Where copies may remain.")

    objects = ReceiptQuerySet.as_manager()

    class Meta:
        ordering = ["-issued_at"]
        triggers = append_only()

    def __str__(self) -> str:
        return f"Receipt {self.id}"

    def get_absolute_url(self) -> str:
        return reverse_admin("archive_receipt_change", self.pk)

    def as_json(self) -> dict[str, Any]:
        return {
            "id": str(self.id),
            "organization": self.organization.slug,
            "scope": self.scope,
            "ground": str(self.ground),
            "received_on": self.received_on.isoformat(),
            "issued_at": self.issued_at.isoformat(),
            "requested_by": self.requested_by,
            "approved_by": self.approved_by,
            "counts": self.counts,
            "providers": self.providers,
            "exports": self.exports,
            "store": self.store,
            "out_of_reach": self.out_of_reach,
        }


COUNT_KINDS = (
    "subjects",
    "threads",
    "messages",
    "calls",
    "payloads",
    "summaries",
    "amendments",
    "stubs",
)

OUT_OF_REACH = (
    "Copies that the model providers keep under their own terms.",
    "Exports and other downloads taken before the erasure.",
    "Database backups and write-ahead logs, until they expire. A restored backup is erased again.",
    "Backups and replicas of the archive.",
    "Freed disk space, until the database and the file system reuse it.",
    "The application's own tables, caches and logs.",
)
