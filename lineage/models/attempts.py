"""Attempts, each of which is one try at a provider call, and their frame values."""

import json
from dataclasses import fields
from typing import TYPE_CHECKING, TypedDict, cast
from uuid import uuid7

import pgtrigger
from django.db import models
from django.db.models import Func, Q
from django.db.models.functions import Cast, Coalesce, NullIf
from django.utils import timezone

from lineage.admin_urls import reverse_admin
from lineage.fields import (
    CascadeConstraint,
    DigestField,
    EscapedTextField,
    IntegerArrayField,
    OwnerForeignKey,
    ReferenceForeignKey,
)
from lineage.formats import Json
from lineage.formats.base import Usage
from lineage.models.messages import Message
from lineage.models.organizations import Organization, Tier
from lineage.models.querysets import ProtectedQuerySet
from lineage.models.snapshots import Snapshot
from lineage.models.threads import Thread
from lineage.triggers import DeletedWithOwner, Frozen, NoTruncate, Refuse, Rule, kept_with, refuse

USAGE_FIELDS = tuple(field.name for field in fields(Usage))

SETTLEMENT_COLUMNS = [
    "status",
    "model_reported",
    "response_id",
    "envelope",
    "envelope_shape",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "latency_ms",
    "error",
]

MAX_HASHED_AMENDMENTS = 2000

# Only an amended call pays for lineage_amended_counts. The test for one hashes a small table once,
# and probes the index of a large one, which OFFSET 0 enforces. Left to itself, the planner scans a
# small table for every row of an aggregate, and hashes a large table for a page of 50 rows.
_AMENDED_COUNT_SQL = """
    CASE WHEN
        CASE WHEN EXISTS (SELECT FROM lineage_amendment OFFSET {limit})
        THEN EXISTS (
            SELECT FROM lineage_amendment candidate
            WHERE candidate.attempt_id = %(expressions)s AND candidate.{column} IS NOT NULL
            OFFSET 0)
        ELSE %(expressions)s IN (SELECT attempt_id FROM lineage_amendment LIMIT {limit})
        END
    THEN (SELECT {column} FROM lineage_amended_counts(%(expressions)s))
    END
"""


class Status(models.TextChoices):
    SENT = "sent"
    OK = "ok", "OK"
    ERROR = "error"
    TIMEOUT = "timeout"
    INCOMPLETE = "incomplete"


class FrameValue(models.Model):
    """JSON that a thread's calls repeat, such as tools or system text.

    It may be personal data, so threads never share a row.
    """

    thread = OwnerForeignKey(Thread, related_name="+", db_index=False)
    digest = DigestField()
    written = models.TextField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["thread", "digest"], name="frame_value_is_unique"),
            CascadeConstraint(field="thread", name="frame_value_goes_with_thread"),
        ]
        triggers = kept_with()

    def __str__(self) -> str:
        return f"Frame value {self.digest}"

    @property
    def value(self) -> Json:
        return json.loads(self.written)


class UsageAnnotations(TypedDict):
    amended_input_tokens: int | None
    amended_output_tokens: int | None
    amended_cache_read_tokens: int | None
    amended_cache_write_tokens: int | None
    context_tokens: int | None
    utilisation: float | None


class AttemptQuerySet[Model: Attempt = Attempt, Row = Model](ProtectedQuerySet[Model, Row]):
    def with_usage(self) -> AttemptQuerySet[AttemptWithUsage]:
        """Annotate each call with its token usage, amendments applied.

        - `amended_input_tokens`, `amended_output_tokens`, `amended_cache_read_tokens` and
          `amended_cache_write_tokens`: the latest amended count, else the call's own, else None.
        - `context_tokens`: `amended_input_tokens`, else `estimated_tokens`.
        - `utilisation`: `context_tokens / context_window`, or None if either is unknown.
        """
        annotated = self.annotate(
            **{f"amended_{name}": _build_amended_count(name) for name in USAGE_FIELDS},
            context_tokens=Coalesce(
                "amended_input_tokens", "estimated_tokens", output_field=models.BigIntegerField()
            ),
            utilisation=Cast("context_tokens", models.FloatField()) / NullIf("context_window", 0),
        )
        return cast("AttemptQuerySet[AttemptWithUsage]", annotated)


def _build_amended_count(column: str) -> Coalesce:
    """Return the expression for a token count, with amendments applied."""
    template = _AMENDED_COUNT_SQL.format(column=column, limit=MAX_HASHED_AMENDMENTS)
    return Coalesce(Func("pk", template=template, output_field=models.BigIntegerField()), column)


class Attempt(models.Model):
    """One try at a provider call. The manual and the console say "call"."""

    class Purpose(models.TextChoices):
        CONVERSATION = "conversation"
        SUMMARY = "summary"
        REPLAY = "replay"

    id = models.UUIDField(primary_key=True, default=uuid7, editable=False)
    organization = ReferenceForeignKey(Organization, related_name="attempts")
    thread = OwnerForeignKey(Thread, related_name="attempts", db_index=False)
    number = models.IntegerField(help_text="Its place in the thread, from 1.")
    created_at = models.DateTimeField(default=timezone.now)
    purpose = models.CharField(choices=Purpose, default=Purpose.CONVERSATION)
    tier = models.CharField(choices=Tier)
    api = models.CharField()
    provider = models.CharField()
    model = EscapedTextField(blank=True, help_text="The model asked for.")

    # The input: rows + frame = request.
    snapshot = ReferenceForeignKey(Snapshot, null=True, blank=True, related_name="attempts")
    source = ReferenceForeignKey(Message, null=True, blank=True, related_name="+")
    forms = models.JSONField(
        null=True,
        blank=True,
        help_text="By sequence number, the form and digest of each message that it wrote anew.",
    )
    last_seq = models.IntegerField(db_default=0, help_text="The thread's newest message then.")
    layout = models.TextField(help_text="The request's keys, numbers and switches, in order.")
    frame = DigestField(help_text="The digests of the layout's other values, end to end.")
    fingerprint = DigestField(help_text="SHA-256 of the messages, with sorted keys.")
    digest = DigestField(help_text="SHA-256 of the whole request, in its own key order.")
    items_length = models.IntegerField()
    items_digest = DigestField(help_text="Lets the next request match only what it adds.")
    store = models.UUIDField(null=True, blank=True, help_text="Where its payload was sent.")

    # How it was assembled.
    assembly_revision = models.CharField(blank=True)
    assembly_config = DigestField(null=True, blank=True, help_text="A frame value.")
    prompt_version = models.CharField(blank=True)
    prompt = ReferenceForeignKey("Prompt", null=True, blank=True, related_name="attempts")
    summary = ReferenceForeignKey("Summary", null=True, blank=True, related_name="attempts")
    pinned_facts = DigestField(null=True, blank=True, help_text="A frame value.")
    retrieved = IntegerArrayField(null=True, blank=True)
    context_window = models.IntegerField(null=True, blank=True)
    estimated_tokens = models.IntegerField(null=True, blank=True)
    idempotency_key = models.CharField(blank=True)
    lease_until = models.DateTimeField(
        null=True, blank=True, help_text="While it is unsettled, other turns give way until then."
    )

    status = models.CharField(choices=Status, default=Status.SENT)
    model_reported = EscapedTextField(blank=True, db_default="")
    response_id = EscapedTextField(blank=True, db_default="")
    envelope_shape = DigestField(null=True, blank=True, help_text="A frame value.")
    envelope = models.TextField(blank=True, db_default="", help_text="What fills the shape.")
    input_tokens = models.BigIntegerField(null=True, blank=True)
    output_tokens = models.BigIntegerField(null=True, blank=True)
    cache_read_tokens = models.BigIntegerField(null=True, blank=True)
    cache_write_tokens = models.BigIntegerField(null=True, blank=True)
    latency_ms = models.BigIntegerField(null=True, blank=True)
    error = EscapedTextField(blank=True, db_default="")

    objects = AttemptQuerySet.as_manager()

    class Meta:
        verbose_name = "call"
        ordering = ["number"]
        indexes = [
            models.Index(fields=["organization", "created_at"], name="attempts_by_time"),
            models.Index(
                fields=["organization", "status", "created_at"],
                condition=~Q(status="ok"),
                name="attempts_not_ok",
            ),
            models.Index(
                fields=["response_id"], condition=~Q(response_id=""), name="attempts_by_response"
            ),
            models.Index(
                fields=["thread", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                name="attempts_by_idempotency_key",
            ),
        ]
        constraints = [
            models.UniqueConstraint(fields=["thread", "number"], name="attempt_number_is_unique"),
            CascadeConstraint(field="thread", name="attempt_goes_with_thread"),
            models.CheckConstraint(
                condition=Q(status__in=Status.values), name="attempt_has_a_status"
            ),
            models.CheckConstraint(
                condition=Q(tier="fingerprint", snapshot=None, envelope_shape=None)
                | Q(tier__in=["full", "lean"], snapshot__isnull=False),
                name="attempt_keeps_what_its_tier_does",
            ),
        ]
        triggers = [
            Rule(
                name="starts_as_sent_in_its_thread",
                operation=pgtrigger.Insert,
                func=f"""
                    IF NEW.status <> 'sent' THEN {refuse("an attempt starts as sent")} END IF;
                    PERFORM FROM lineage_thread thread
                    WHERE id = NEW.thread_id AND organization_id = NEW.organization_id
                        AND NEW.number = 1 + coalesce((SELECT number FROM lineage_attempt
                            WHERE thread_id = thread.id ORDER BY number DESC LIMIT 1), 0)
                        AND (NEW.snapshot_id IS NULL OR thread.id = (
                            SELECT thread_id FROM lineage_snapshot WHERE id = NEW.snapshot_id))
                        AND (NEW.source_id IS NULL OR thread.id = (
                            SELECT thread_id FROM lineage_message WHERE id = NEW.source_id
                                AND role = 'user' AND seq <= thread.frozen_through))
                    FOR NO KEY UPDATE;
                    IF NOT FOUND THEN
                        {refuse("it is next in its thread, with a snapshot and user message of it")}
                    END IF;
                    FOR i IN 1 .. length(NEW.frame) BY 16 LOOP
                        PERFORM FROM lineage_framevalue
                        WHERE thread_id = NEW.thread_id AND digest = substr(NEW.frame, i, 16);
                        IF NOT FOUND THEN {refuse("its frame must be stored first")} END IF;
                    END LOOP;
                    RETURN NEW;
                """,
            ),
            Rule(
                name="pins_its_own",
                operation=pgtrigger.Insert,
                condition=pgtrigger.Condition("num_nonnulls(NEW.prompt_id, NEW.summary_id) > 0"),
                func=f"""
                    IF NEW.prompt_id IS NOT NULL AND NOT EXISTS (SELECT FROM lineage_prompt
                        WHERE id = NEW.prompt_id AND organization_id = NEW.organization_id)
                    OR NEW.summary_id IS NOT NULL AND NOT EXISTS (SELECT FROM lineage_summary
                        WHERE id = NEW.summary_id AND thread_id = NEW.thread_id)
                    THEN {refuse("its prompt or summary belongs elsewhere")} END IF;
                    RETURN NEW;
                """,
            ),
            Refuse(
                name="settled_once",
                operation=pgtrigger.Update,
                where="OLD.status <> 'sent' OR NEW.status = 'sent'",
                reason="an attempt changes only by being settled, once",
            ),
            Frozen(but=SETTLEMENT_COLUMNS),
            DeletedWithOwner(),
            NoTruncate(),
        ]

    def __str__(self) -> str:
        return f"Call {self.id}"

    def get_absolute_url(self) -> str:
        return reverse_admin("lineage_attempt_change", self.id)

    def get_usage(self) -> Usage:
        """Return the amended token counts: one query, or none if loaded by `with_usage()`."""
        names = [f"amended_{name}" for name in USAGE_FIELDS]
        if hasattr(self, names[0]):
            return Usage(*[getattr(self, name) for name in names])
        attempts = Attempt.objects.using(self._state.db).with_usage()
        return Usage(*attempts.values_list(*names).get(pk=self.pk))


if TYPE_CHECKING:
    from django_stubs_ext import WithAnnotations

    AttemptWithUsage = WithAnnotations[Attempt, UsageAnnotations]
else:
    AttemptWithUsage = Attempt
