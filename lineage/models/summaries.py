"""Summaries, which replace earlier messages in a request."""

import pgtrigger
from django.db import models
from django.utils import timezone

from lineage import ranges
from lineage.fields import (
    CascadeConstraint,
    EscapedTextField,
    IntegerArrayField,
    OwnerForeignKey,
    ReferenceForeignKey,
)
from lineage.models.threads import Thread
from lineage.triggers import Rule, kept_with, refuse

_REFUSE = refuse("it must stand in for messages of its own thread")


class Summary(models.Model):
    thread = OwnerForeignKey(Thread, related_name="summaries")
    text = EscapedTextField()
    runs = IntegerArrayField(help_text="The sequence numbers that it stands in for, as runs.")
    written_by = ReferenceForeignKey(
        "Attempt",
        null=True,
        blank=True,
        related_name="+",
        help_text="The call that wrote it, on a side thread. None if the application did.",
    )
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name_plural = "summaries"
        ordering = ["id"]
        constraints = [CascadeConstraint(field="thread", name="summary_goes_with_thread")]
        triggers = [
            Rule(
                name="covers_its_own_messages",
                operation=pgtrigger.Insert,
                func=f"""
                    UPDATE lineage_thread SET frozen_through = greatest(
                        frozen_through, (SELECT max(seq) FROM unnest(NEW.runs) seq))
                    WHERE id = NEW.thread_id;
                    FOR i IN 1 .. greatest(cardinality(NEW.runs), 1) BY 2 LOOP
                        IF (SELECT count(*) > 0 AND count(*) = NEW.runs[i + 1] - NEW.runs[i] + 1
                            FROM lineage_message WHERE thread_id = NEW.thread_id
                                AND seq BETWEEN NEW.runs[i] AND NEW.runs[i + 1]) IS NOT TRUE
                        THEN {_REFUSE} END IF;
                    END LOOP;
                    IF NEW.written_by_id IS NOT NULL AND NOT EXISTS (
                        SELECT FROM lineage_attempt attempt
                        JOIN lineage_thread side ON side.id = attempt.thread_id
                        WHERE attempt.id = NEW.written_by_id AND side.parent_id = NEW.thread_id)
                    THEN {refuse("its call must be on a side thread of its own")} END IF;
                    RETURN NEW;
                """,
            ),
            *kept_with(),
        ]

    def __str__(self) -> str:
        return f"Summary {self.id}"

    def get_seqs(self) -> list[int]:
        """Return the sequence numbers of the summarized messages, in conversation order."""
        return ranges.unpack_ranges(self.runs)
