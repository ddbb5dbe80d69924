"""Organizations, which are the tenants, and their storage tiers."""

from uuid import uuid7

import pgtrigger
from django.db import models
from django.utils import timezone

from lineage.admin_urls import reverse_admin
from lineage.triggers import NoTruncate, Refuse


class Tier(models.TextChoices):
    FULL = "full", "Full: rows, and each request as an object"
    LEAN = "lean", "Lean: rows only"
    FINGERPRINT = "fingerprint", "Fingerprint: digests, provenance and usage, but no text"


class Organization(models.Model):
    DEFAULT = "default"

    id = models.UUIDField(primary_key=True, default=uuid7, editable=False)
    slug = models.SlugField(max_length=255, unique=True)
    tier = models.CharField(choices=Tier, default=Tier.FULL, help_text="Applies to later calls.")
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        ordering = ["slug"]
        constraints = [
            models.CheckConstraint(
                condition=models.Q(tier__in=Tier.values), name="organization_has_a_tier"
            ),
        ]
        triggers = [
            # The hash of an erased key includes the slug.
            Refuse(
                name="keeps_its_name",
                operation=pgtrigger.Update,
                where="(NEW.id, NEW.slug) <> (OLD.id, OLD.slug)",
                reason="an organization keeps its id and slug",
            ),
            NoTruncate(),
        ]

    def __str__(self) -> str:
        return self.slug

    def get_absolute_url(self) -> str:
        return reverse_admin("lineage_organization_change", self.id)
