"""Support's request that a compliance officer put a thread on hold."""

from typing import Self

from django.db import models
from django.utils import timezone

from lineage.exceptions import Erased
from lineage.fields import CascadeConstraint, OwnerForeignKey
from lineage.models import Subject, Thread


class HoldRequestQuerySet(models.QuerySet["HoldRequest"]):
    def waiting(self) -> Self:
        return self.filter(outcome=HoldRequest.Outcome.WAITING)

    def covered_by(self, row: Subject | Thread) -> Self:
        """Requests about one thread, or about any thread of a subject."""
        return (
            self.filter(thread=row) if isinstance(row, Thread) else self.filter(thread__subject=row)
        )

    def submit(self, thread: Thread, *, reason: str, by: str) -> HoldRequest:
        """Return the waiting request for `thread`, which is created if there is none."""
        validate_holdable(thread)
        return self.get_or_create(
            thread=thread,
            outcome=HoldRequest.Outcome.WAITING,
            defaults={"reason": reason, "asked_by": by},
        )[0]

    def decide(self, outcome: HoldRequest.Outcome, *, by: str) -> int:
        """Set `outcome` on the requests that are still waiting, and return their number."""
        return self.waiting().update(outcome=outcome, decided_by=by, decided_at=timezone.now())


def validate_holdable(thread: Thread) -> None:
    """Raise `Erased` if `thread` would be deleted before an officer could decide on a request."""
    if thread.is_erasing:
        raise Erased("This thread is being erased. Tell a compliance officer at once.")


class HoldRequest(models.Model):
    """Protects nothing by itself. Its reason is free text, so it is deleted with the thread."""

    class Outcome(models.TextChoices):
        WAITING = "waiting"
        PLACED = "placed"
        DECLINED = "declined"

    thread = OwnerForeignKey(Thread, related_name="hold_requests")
    reason = models.TextField()
    asked_by = models.CharField()
    asked_at = models.DateTimeField(default=timezone.now)
    outcome = models.CharField(choices=Outcome, default=Outcome.WAITING)
    decided_by = models.CharField(blank=True)
    decided_at = models.DateTimeField(null=True, blank=True)

    objects = HoldRequestQuerySet.as_manager()

    class Meta:
        verbose_name = "request for a hold"
        verbose_name_plural = "requests for a hold"
        default_permissions = ()
        ordering = ["id"]
        constraints = [
            CascadeConstraint(field="thread", name="hold_request_goes_with_thread"),
            models.UniqueConstraint(
                fields=["thread"],
                condition=models.Q(outcome="waiting"),
                name="one_hold_request_waits",
            ),
        ]

    def __str__(self) -> str:
        return f"Request for a hold, from {self.asked_by}"
