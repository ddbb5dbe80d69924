"""Upkeep's queue of object deletions, and the results of its periodic tasks."""

from django.db import models
from django.db.models.functions import Now

from lineage.triggers import Frozen, NoTruncate


class Sweep(models.Model):
    """A queued deletion of objects, because their thread was deleted or they have expired.

    The transaction that decides it inserts the row. A deleted thread's row stays until its prefix
    has been rechecked for late writes.
    """

    organization_id = models.UUIDField()
    subject_id = models.UUIDField(db_index=True)
    thread_id = models.UUIDField(db_index=True)
    store = models.UUIDField()
    queued_at = models.DateTimeField(db_default=Now())
    cleared_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        default_permissions = ()
        triggers = [Frozen(but=["cleared_at"]), NoTruncate()]

    def __str__(self) -> str:
        return f"Sweep of thread {self.thread_id}"


class ChoreRun(models.Model):
    """The latest run of one of upkeep's periodic tasks."""

    name = models.CharField(primary_key=True)
    started_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True, blank=True)
    succeeded_at = models.DateTimeField(null=True, blank=True)
    done = models.PositiveBigIntegerField(default=0, help_text="How many things it dealt with.")
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["name"]
        default_permissions = ("view",)

    def __str__(self) -> str:
        return self.name
