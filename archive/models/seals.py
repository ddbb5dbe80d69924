"""The seal log. Only salts are ever deleted; other rows hold opaque ids, codes and salted hashes.

No row is trusted by itself: only a signed note, or a leaf in a signed tree, is evidence.
"""

from collections.abc import Iterable
from typing import Self
from uuid import UUID

from django.db import models
from django.db.models import Exists, OuterRef, Q, Subquery
from django.utils import timezone

from archive.models.retention import Stub
from lineage.fields import CascadeConstraint, DigestField, OwnerForeignKey, ReferenceForeignKey
from lineage.models import Subject, Thread
from lineage.triggers import Frozen, NoTruncate, append_only

SALT_OWNERS: dict[str, type[models.Model]] = {"thread": Thread, "subject": Subject, "stub": Stub}
"""The foreign keys of `Salt` through which it is deleted with its record, and their models."""


class LeafQuerySet(models.QuerySet["Leaf"]):
    def in_range(self, start: int, end: int) -> Self:
        """Return the leaves whose index is in `range(start, end)`, in order."""
        return self.filter(index__gte=start, index__lt=end).order_by("index")


class Leaf(models.Model):
    """The Merkle tree leaf of one sealed record."""

    index = models.BigIntegerField(primary_key=True)
    sealed_at = models.DateTimeField()
    record = models.UUIDField(help_text="The record's id. A number is padded with zeros.")
    organization_id = models.UUIDField()
    owner = models.UUIDField(help_text="The thread, subject or organization that it lasts with.")
    version = models.SmallIntegerField(help_text="Of the list of fields that was sealed.")
    late = models.BooleanField(help_text="It claims a time at which it would have been sealed.")
    kind = models.CharField()
    commitment = DigestField(help_text="SHA-256 of the salt and the sealed bytes.")
    nodes = models.BinaryField(help_text="The roots of the subtrees that end here, lowest first.")

    objects = LeafQuerySet.as_manager()

    class Meta:
        verbose_name_plural = "leaves"
        default_permissions = ()
        indexes = [models.Index(fields=["kind", "record"], name="leaves_by_record")]
        triggers = append_only()

    def __str__(self) -> str:
        return f"Leaf {self.index}"


class Salt(models.Model):
    """A leaf's salt, deleted with its record so that no guess can be tested against the leaf."""

    leaf = models.OneToOneField(
        Leaf, models.DO_NOTHING, primary_key=True, db_constraint=False, related_name="salt"
    )
    thread = OwnerForeignKey(Thread, null=True, blank=True, related_name="+", db_index=False)
    subject = OwnerForeignKey(Subject, null=True, blank=True, related_name="+", db_index=False)
    stub = OwnerForeignKey(Stub, null=True, blank=True, related_name="+", db_index=False)
    value = DigestField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=[owner], condition=~Q(**{owner: None}), name=f"salts_by_{owner}")
            for owner in SALT_OWNERS
        ]
        constraints = [
            CascadeConstraint(field=owner, name=f"salt_goes_with_{owner}") for owner in SALT_OWNERS
        ]
        triggers = [Frozen(), NoTruncate()]

    def __str__(self) -> str:
        return f"Salt of leaf {self.leaf_id}"


class Checkpoint(models.Model):
    """The signed size and root of the tree. Each has a copy in the checkpoint store."""

    size = models.BigIntegerField(primary_key=True)
    created_at = models.DateTimeField(default=timezone.now)
    note = models.TextField()
    public_key = models.CharField(help_text="Only a reminder: trust comes from the key file.")

    class Meta:
        default_permissions = ()
        triggers = append_only()

    def __str__(self) -> str:
        return f"Checkpoint {self.size}"


class DisposalQuerySet(models.QuerySet["Disposal"]):
    def sign_offs(self) -> Self:
        """Return the disposals in which a person accepted a finding."""
        return self.exclude(by="")


class Disposal(models.Model):
    """A signed note that names leaves whose records were deleted, and why."""

    class Ground(models.TextChoices):
        ERASURE = "erasure"
        EXPIRY = "expiry"
        DELETION = "deletion"
        INTENDED = "intended", "It was done on purpose, outside Muniment"
        RESTORE = "restore", "It was lost when a backup was restored"
        INCIDENT = "incident", "It was investigated as an incident"

    SIGN_OFFS = (Ground.INTENDED, Ground.RESTORE, Ground.INCIDENT)

    organization_id = models.UUIDField()
    owner = models.UUIDField(db_index=True)
    ground = models.CharField(choices=Ground)
    by = models.CharField(blank=True, help_text="Who signed it off.")
    at = models.DateTimeField(default=timezone.now)
    note = models.TextField()

    objects = DisposalQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["at"], condition=~Q(by=""), name="sign_offs")]
        triggers = append_only()

    def __str__(self) -> str:
        return f"Disposal {self.id}"


class Verification(models.Model):
    """The totals of one run of `muniment verify`."""

    started_at = models.DateTimeField()
    finished_at = models.DateTimeField(default=timezone.now)
    leaves = models.BigIntegerField()
    calls = models.BigIntegerField()
    objects_read = models.BigIntegerField()
    unlisted = models.BigIntegerField(help_text="Damage beyond the findings that were kept.")

    class Meta:
        verbose_name = verbose_name_plural = "seals"
        get_latest_by = "id"
        default_permissions = ()
        triggers = append_only()

    def __str__(self) -> str:
        return f"Verification {self.id}"


class FindingQuerySet(models.QuerySet["Finding"]):
    def from_latest_verification(self) -> Self:
        latest_id = Verification.objects.order_by("-id").values("id")[:1]
        return self.filter(verification=Subquery(latest_id))

    def visible_to(self, organization_ids: Iterable[UUID]) -> Self:
        """Return the findings of these organizations, and those about the shared log."""
        return self.filter(Q(organization_id=None) | Q(organization_id__in=organization_ids))

    def damage(self) -> Self:
        """Return the findings for which `is_damage` is true."""
        return self.exclude(kind=Finding.Kind.NOT_YET_SEALED)

    def with_signed_off(self) -> Self:
        """Annotate `signed_off`: whether the owner has a sign-off since the verification began."""
        sign_offs = Disposal.objects.sign_offs().filter(
            owner=OuterRef("owner"), at__gt=OuterRef("verification__started_at")
        )
        return self.annotate(signed_off=Exists(sign_offs))


class Finding(models.Model):
    """One problem that a verification found, with the number of an owner's records that have it."""

    class Kind(models.TextChoices):
        ALTERED = "altered"
        MISSING = "missing"
        PLANTED = "planted"
        ROLLED_BACK = "rolled back", "Rolled back"
        UNGUARDED = "unguarded"
        NOT_YET_SEALED = "not yet sealed", "Not yet sealed"

    verification = ReferenceForeignKey(Verification, related_name="findings")
    kind = models.CharField(choices=Kind)
    problem = models.CharField()
    first = models.CharField(help_text="The first thing that has this problem.")
    count = models.BigIntegerField(default=1)
    organization_id = models.UUIDField(null=True, blank=True)
    owner = models.UUIDField(null=True, blank=True)
    excusable = models.BooleanField(default=False, help_text="An officer may sign it off.")

    objects = FindingQuerySet.as_manager()

    class Meta:
        ordering = ["id"]
        default_permissions = ()
        indexes = [models.Index(fields=["verification"], name="findings_by_verification")]
        triggers = append_only()

    def __str__(self) -> str:
        suffix = f" and {self.count - 1:,} more" if self.count > 1 else ""
        return f"{self.kind}: {self.first}{suffix}: {self.problem}"

    @property
    def is_damage(self) -> bool:
        return self.kind != self.Kind.NOT_YET_SEALED
