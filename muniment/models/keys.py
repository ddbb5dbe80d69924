"""API keys, which are stored only as hashes, and the records of idempotent API writes."""

import hashlib
import secrets
from typing import Self
from uuid import uuid7

import pgtrigger
from django.db import models
from django.utils import timezone

from lineage.admin_urls import reverse_admin
from lineage.fields import DigestField
from lineage.models import Organization
from lineage.triggers import Frozen, NoDelete, NoTruncate, Refuse

SECRET_PREFIX = "mnt_"
START_LENGTH = len(SECRET_PREFIX) + 10
MAX_NAME_LENGTH = 100


class Scope(models.TextChoices):
    RECORD = "record", "Record: calls and amendments, and with Read, turns"
    READ = "read", "Read: threads, evidence and exports"
    ERASE = "erase", "Erase: holds, erasures and receipts"


def generate_secret() -> str:
    return SECRET_PREFIX + secrets.token_hex(24)


def hash_secret(secret: str) -> str:
    """Return the stored hash of `secret`. A secret has 192 random bits, so a fast hash suffices."""
    return "sha256$" + hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class KeyQuerySet(models.QuerySet["Key"]):
    def active(self) -> Self:
        return self.filter(revoked_at=None)

    def with_prefix(self, text: str) -> Self:
        """Filter by `Key.start`. `text` is that start, or any longer prefix of the secret."""
        return self.filter(start=text.strip()[:START_LENGTH])


class Key(models.Model):
    """A key to the API and the gateway. The access log names keys, so none is ever deleted."""

    id = models.UUIDField(primary_key=True, default=uuid7, editable=False)
    organization = models.ForeignKey(Organization, models.PROTECT, related_name="keys")
    name = models.CharField(
        max_length=MAX_NAME_LENGTH, blank=True, help_text="The application that uses it."
    )
    scopes = models.JSONField()
    hash = models.CharField(unique=True, editable=False)
    start = models.CharField("starts with", unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    created_by = models.CharField(editable=False)
    revoked_at = models.DateTimeField(null=True, editable=False)
    revoked_by = models.CharField(blank=True, editable=False)

    objects = KeyQuerySet.as_manager()

    class Meta:
        verbose_name = "API key"
        ordering = ["-created_at"]
        default_permissions = ["add", "change", "view"]
        triggers = [
            Frozen(but=["revoked_at", "revoked_by"]),
            Refuse(
                name="stays_revoked",
                operation=pgtrigger.Update,
                where="OLD.revoked_at IS NOT NULL",
                reason="a revoked key stays revoked",
            ),
            NoDelete(),
            NoTruncate(),
        ]

    def __str__(self) -> str:
        return f"{self.start}… ({self.name})" if self.name else f"{self.start}…"

    def get_absolute_url(self) -> str:
        return reverse_admin("muniment_key_change", self.pk)


class IdempotentWrite(models.Model):
    """The hold or erasure that an idempotency key created.

    It has only keyed hashes and an id, so it can outlive the erasure of its subject.
    """

    key_hash = DigestField(primary_key=True)
    body_hash = DigestField()
    result_id = models.UUIDField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"Write of {self.result_id}"
