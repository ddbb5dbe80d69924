"""Deletions and edits. The message row is kept, so that past calls still prove their input."""

import pgtrigger
from django.db import models
from django.utils import timezone

from lineage.fields import CascadeConstraint, OwnerForeignKey
from lineage.models.threads import Thread
from lineage.triggers import Rule, kept_with, refuse


class Hiding(models.Model):
    """The message was deleted, or, if there is a `revision`, edited."""

    thread = OwnerForeignKey(Thread, related_name="hidings", db_index=False)
    seq = models.PositiveIntegerField()
    revision = models.PositiveIntegerField(
        null=True, blank=True, help_text="The sequence number of the message that takes its place."
    )
    attempt_number = models.PositiveIntegerField(
        db_default=1, editable=False, help_text="The first call that it can affect."
    )
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["thread", "seq"], name="hidden_once"),
            CascadeConstraint(field="thread", name="hiding_goes_with_thread"),
        ]
        triggers = [
            Rule(
                name="moves_the_history",
                operation=pgtrigger.Insert,
                func=f"""
                    UPDATE lineage_thread SET version = gen_random_uuid(),
                        frozen_through = greatest(frozen_through, NEW.seq, NEW.revision)
                    WHERE id = NEW.thread_id;
                    PERFORM FROM lineage_message WHERE thread_id = NEW.thread_id AND seq = NEW.seq;
                    IF NOT FOUND THEN {refuse("it must name a message of its thread")} END IF;
                    IF NEW.revision IS NOT NULL AND NOT EXISTS (SELECT FROM lineage_message
                        WHERE thread_id = NEW.thread_id AND seq = NEW.revision
                            AND replaces = NEW.seq AND seq > replaces)
                    THEN {refuse("its revision must be a later message that replaces it")} END IF;
                    NEW.attempt_number := 1 + coalesce((SELECT number FROM lineage_attempt
                        WHERE thread_id = NEW.thread_id ORDER BY number DESC LIMIT 1), 0);
                    RETURN NEW;
                """,
            ),
            *kept_with(),
        ]

    def __str__(self) -> str:
        return f"Hiding of message {self.seq}"
