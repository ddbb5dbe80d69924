"""Messages, each stored once."""

import json

import pgtrigger
from django.db import models
from django.utils import timezone

from lineage import formats
from lineage.admin_urls import reverse_admin
from lineage.fields import (
    CascadeConstraint,
    DigestField,
    EscapedTextField,
    OwnerForeignKey,
    ReferenceForeignKey,
)
from lineage.json_templates import fill_text_template
from lineage.models.querysets import ProtectedQuerySet
from lineage.models.threads import Thread
from lineage.triggers import Frozen, NoTruncate, Rule, refuse

_REFUSE = refuse("a referenced message or recorded reply changes never, and goes with its thread")


class MessageQuerySet[Model: Message = Message, Row = Model](ProtectedQuerySet[Model, Row]):
    organization_lookup = "thread__organization"


class Message(models.Model):
    class Role(models.TextChoices):
        SYSTEM = "system"
        USER = "user"
        ASSISTANT = "assistant"
        TOOL = "tool"

    thread = OwnerForeignKey(Thread, related_name="messages", db_index=False)
    seq = models.IntegerField(help_text="Its place in the order of storing, from 1.")
    follows = models.IntegerField(
        null=True, blank=True, help_text="The sequence number before it on its branch."
    )
    replaces = models.IntegerField(
        null=True, blank=True, help_text="The sequence number of which it is a revision."
    )
    backfilled = models.BooleanField(
        default=False,
        db_default=False,
        help_text="Imported after later messages, so the current branch stays.",
    )
    role = models.CharField(choices=Role)
    text = EscapedTextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    api = models.CharField(default="openai.chat", db_default="openai.chat")
    form = models.TextField(blank=True, db_default="", help_text="The JSON around the text.")
    key = DigestField(null=True, blank=True, help_text="The same for every echo.")
    digest = DigestField(null=True, blank=True, help_text="Of the JSON as first written.")

    attempt = ReferenceForeignKey("Attempt", null=True, blank=True, related_name="replies")
    snapshot = ReferenceForeignKey("Snapshot", null=True, blank=True, related_name="+")
    source = ReferenceForeignKey("self", null=True, blank=True, related_name="+")

    objects = MessageQuerySet.as_manager()

    class Meta:
        ordering = ["seq"]
        indexes = [
            models.Index(
                fields=["attempt"], condition=models.Q(attempt__isnull=False), name="replies"
            ),
        ]
        constraints = [
            models.UniqueConstraint(fields=["thread", "seq"], name="message_seq_is_unique"),
            CascadeConstraint(field="thread", name="message_goes_with_thread"),
            models.CheckConstraint(
                condition=models.Q(seq__gt=0, role__in=["system", "user", "assistant", "tool"]),
                name="message_has_a_seq_and_role",
            ),
            models.CheckConstraint(
                condition=models.Q(attempt=None, snapshot=None, source=None)
                | models.Q(role="assistant", attempt__isnull=False, snapshot__isnull=False),
                name="only_a_reply_has_lineage",
            ),
        ]
        triggers = [
            Rule(
                name="lineage_is_its_attempts",
                operation=pgtrigger.Insert,
                condition=pgtrigger.Condition("NEW.attempt_id IS NOT NULL"),
                func=f"""
                    PERFORM FROM lineage_attempt
                    WHERE id = NEW.attempt_id AND status = 'sent'
                        AND (thread_id, snapshot_id, source_id)
                        IS NOT DISTINCT FROM (NEW.thread_id, NEW.snapshot_id, NEW.source_id)
                    FOR NO KEY UPDATE;
                    IF NOT FOUND THEN
                        {refuse("a reply has the thread, snapshot and source of an open attempt")}
                    END IF;
                    RETURN NEW;
                """,
            ),
            Frozen(but=["role", "text", "form", "key", "digest"]),
            # Updating the thread row waits for any open transaction that refers to the message.
            Rule(
                name="referenced_never_changes",
                operation=pgtrigger.Update,
                func=f"""
                    UPDATE lineage_thread SET version = gen_random_uuid()
                    WHERE id = OLD.thread_id AND frozen_through < OLD.seq;
                    IF NOT FOUND OR OLD.attempt_id IS NOT NULL THEN {_REFUSE} END IF;
                    IF NEW.text <> OLD.text AND NEW.form = OLD.form THEN NEW.form := ''; END IF;
                    NEW.key := NULL;
                    NEW.digest := NULL;
                    RETURN NEW;
                """,
            ),
            Rule(
                name="referenced_stays",
                when=pgtrigger.After,
                operation=pgtrigger.Delete,
                level=pgtrigger.Statement,
                referencing=pgtrigger.Referencing(old="gone"),
                func=f"""
                    UPDATE lineage_thread SET version = gen_random_uuid()
                    WHERE id = ANY (ARRAY(SELECT DISTINCT thread_id FROM gone));
                    IF FOUND AND EXISTS (
                        SELECT FROM gone JOIN lineage_thread thread ON thread.id = gone.thread_id
                        WHERE gone.seq <= thread.frozen_through OR gone.attempt_id IS NOT NULL
                    ) THEN {_REFUSE} END IF;
                    RETURN NULL;
                """,
            ),
            NoTruncate(),
        ]

    def __str__(self) -> str:
        # Omit the text: Django puts this string in logs and on confirmation pages.
        return f"Message {self.seq} ({self.role})"

    def get_absolute_url(self) -> str:
        return reverse_admin("lineage_thread_message", self.thread_id, self.seq)

    @property
    def item(self) -> formats.Json:
        """The message's JSON, as first serialized."""
        if not self.form:
            return formats.get_format(self.api).build_message(self.role, self.text)  # type: ignore[arg-type]
        return json.loads(fill_text_template(self.form, self.text))

    @property
    def parts(self) -> list[formats.Part]:
        return formats.get_format(self.api).get_parts(self.item)
