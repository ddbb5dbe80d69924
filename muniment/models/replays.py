"""Replay runs and their calls.

A run holds no personal data. Each `Replay` is deleted with the call that it repeats.
"""

from datetime import timedelta
from typing import Self

from django.db import models
from django.db.models import Case, Count, OuterRef, Q, Subquery, When
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from lineage.admin_urls import reverse_admin
from lineage.fields import CascadeConstraint, OwnerForeignKey, ReferenceForeignKey
from lineage.models import Attempt, Organization, Prompt

LEASE_DURATION = timedelta(seconds=10)


class ReplayRunQuerySet(models.QuerySet["ReplayRun"]):
    def with_call_count(self) -> Self:
        """Annotate `call_count`, by a subquery, so that only the runs on a page are counted."""
        replays = Replay.objects.filter(run=OuterRef("pk")).values("run")
        call_count = Subquery(replays.annotate(count=Count("*")).values("count"))
        return self.annotate(call_count=Coalesce(call_count, 0))

    def idle(self) -> Self:
        """Return the runs on which no process holds a lease."""
        return self.filter(Q(lease_until=None) | Q(lease_until__lt=Now()))


class ReplayQuerySet(models.QuerySet["Replay"]):
    def done(self) -> Self:
        return self.filter(state=Replay.State.DONE)

    def unfinished(self) -> Self:
        """Return the replays that resuming their run would send."""
        return self.filter(state__in=[Replay.State.WAITING, Replay.State.FAILED])

    def most_changed_first(self) -> Self:
        """Return the replays that were tried: done, then failed, then skipped.

        Changed tool calls come first, because they change what an application does.
        """
        states = (Replay.State.DONE, Replay.State.FAILED, Replay.State.SKIPPED)
        rank = Case(*(When(state=state, then=index) for index, state in enumerate(states)))
        return self.filter(state__in=states).order_by(rank, "-tools_changed", "-change", "id")


class ReplayRun(models.Model):
    organization = models.ForeignKey(Organization, models.PROTECT, related_name="replay_runs")
    created_at = models.DateTimeField("started", default=timezone.now)
    by = models.CharField()
    purpose = models.CharField()
    selection = models.CharField(help_text="Which calls were chosen, in words.")
    ticket = models.UUIDField(
        null=True, blank=True, unique=True, help_text="The form it came from."
    )

    provider = models.CharField()
    model = models.CharField(blank=True, help_text="Blank keeps each call's own.")
    prompt = models.ForeignKey(Prompt, models.PROTECT, null=True, blank=True, related_name="+")
    concurrency = models.PositiveSmallIntegerField()

    runner = models.UUIDField(null=True, blank=True, help_text="The process that may send.")
    lease_until = models.DateTimeField(null=True, blank=True)
    stopped_because = models.CharField(blank=True)

    objects = ReplayRunQuerySet.as_manager()

    class Meta:
        verbose_name = "replay"
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Replay {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse_admin("muniment_replayrun_change", self.pk)

    @property
    def candidate(self) -> str:
        """The candidate as text, such as "gpt-5 with prompt support@3"."""
        return " with ".join(
            filter(None, [self.model, f"prompt {self.prompt}" if self.prompt else ""])
        )

    @property
    def is_running(self) -> bool:
        return self.lease_until is not None and self.lease_until > timezone.now()

    def get_counts(self) -> dict[str, int]:
        """Count this run's replays. The keys are those of `muniment replay --json`."""
        done = Q(state=Replay.State.DONE)
        return self.replays.aggregate(
            calls=Count("id"),
            **{state: Count("id", filter=Q(state=state)) for state in Replay.State.values},
            changed=Count("id", filter=done & (Q(change__gt=0) | Q(tools_changed=True))),
            other_tools=Count("id", filter=done & Q(tools_changed=True)),
        )

    def get_failure_cause(self) -> str:
        """Return why the run stopped early, else why its first failed call failed, else ""."""
        causes = self.replays.filter(state=Replay.State.FAILED).values_list("cause", flat=True)
        return self.stopped_because or causes.first() or ""


class Replay(models.Model):
    class State(models.TextChoices):
        WAITING = "waiting"
        DONE = "done"
        FAILED = "failed"
        SKIPPED = "skipped"

    run = OwnerForeignKey(ReplayRun, related_name="replays", db_index=False)
    original = OwnerForeignKey(Attempt, related_name="replays")
    candidate = ReferenceForeignKey(Attempt, null=True, blank=True, related_name="+")
    state = models.CharField(choices=State, default=State.WAITING)
    cause = models.CharField(blank=True, help_text="Why it failed or was skipped. Never content.")
    change = models.FloatField(default=0, help_text="The share of words that differ.")
    tools_changed = models.BooleanField(default=False)

    objects = ReplayQuerySet.as_manager()

    class Meta:
        verbose_name = "replayed call"
        constraints = [
            models.UniqueConstraint(fields=["run", "original"], name="replayed_once_a_run"),
            CascadeConstraint(field="run", name="replay_goes_with_run"),
            CascadeConstraint(field="original", name="replay_goes_with_call"),
        ]

    def __str__(self) -> str:
        return f"Replay of call {self.original_id}"
