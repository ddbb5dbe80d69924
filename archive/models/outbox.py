"""The outbox of erasure signals. No receipt is issued while an erasure has an unsent notice."""

from django.db import models

from archive.models.requests import RightsRequest
from lineage.triggers import Frozen, NoTruncate


class Notice(models.Model):
    """Stores an erased key from the commit that deletes its row until its signal has been sent."""

    class Kind(models.TextChoices):
        SUBJECT = "subject"
        THREAD = "thread"

    erasure = models.ForeignKey(RightsRequest, models.PROTECT, related_name="notices")
    kind = models.CharField(choices=Kind)
    key = models.CharField()

    class Meta:
        default_permissions = ()
        triggers = [Frozen(), NoTruncate()]

    def __str__(self) -> str:
        return f"Notice of an erased {self.kind}"
