"""Amendments: facts about a call that were learned after it was settled."""

import json

import pgtrigger
from django.db import models
from django.utils import timezone

from lineage.fields import CascadeConstraint, DigestField, OwnerForeignKey, ReferenceForeignKey
from lineage.formats import Json
from lineage.models.attempts import Attempt
from lineage.models.threads import Thread
from lineage.triggers import Rule, kept_with, refuse


class Amendment(models.Model):
    thread = OwnerForeignKey(Thread, related_name="amendments")
    attempt = ReferenceForeignKey(Attempt, related_name="amendments")
    source = models.CharField()
    created_at = models.DateTimeField(default=timezone.now)
    written = models.TextField(help_text="Every fact, as one JSON object.")
    digest = DigestField(help_text="Of the source and facts: a second delivery adds nothing.")
    input_tokens = models.PositiveBigIntegerField(null=True, blank=True)
    output_tokens = models.PositiveBigIntegerField(null=True, blank=True)
    cache_read_tokens = models.PositiveBigIntegerField(null=True, blank=True)
    cache_write_tokens = models.PositiveBigIntegerField(null=True, blank=True)

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["attempt", "digest"], name="amendment_is_unique"),
            CascadeConstraint(field="thread", name="amendment_goes_with_thread"),
        ]
        triggers = [
            Rule(
                name="amends_a_call_of_its_thread",
                operation=pgtrigger.Insert,
                func=f"""
                    PERFORM FROM lineage_attempt
                    WHERE id = NEW.attempt_id AND thread_id = NEW.thread_id;
                    IF NOT FOUND THEN {refuse("it must amend an attempt of its thread")} END IF;
                    RETURN NEW;
                """,
            ),
            *kept_with(),
        ]

    def __str__(self) -> str:
        # Omit `source`: the console treats it as content, and Django puts this string on pages.
        return f"Amendment {self.id}"

    @property
    def facts(self) -> dict[str, Json]:
        return dict(json.loads(self.written))
