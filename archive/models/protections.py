"""Holds and restrictions. Their triggers maintain the flags that `lineage` checks."""

from typing import Self
from uuid import uuid7

import pgtrigger
from django.db import models
from django.db.models import Q
from django.utils import timezone

from archive.models.requests import RightsRequest
from lineage.fields import CascadeConstraint, EscapedTextField, OwnerForeignKey
from lineage.models import Organization, Subject, Thread
from lineage.triggers import Frozen, NoTruncate, Refuse, Rule, refuse


class ProtectionQuerySet[P: Protection](models.QuerySet[P]):
    def active(self) -> Self:
        return self.filter(released_at=None)

    def released(self) -> Self:
        return self.exclude(released_at=None)

    def for_subject(self, subject: Subject) -> Self:
        """Protections on `subject` or on any of its threads, side threads included."""
        return self.filter(Q(subject=subject) | Q(thread__in=subject.threads.all()))

    def blocking(self, erasure: RightsRequest) -> Self:
        """The holds that stopped `erasure` when it last ran."""
        return self.filter(id__in=erasure.waiting_for)


class Protection(models.Model):
    """Applies to one subject or one thread, and is erased with it: its reasons are free text."""

    id = models.UUIDField(primary_key=True, default=uuid7, editable=False)
    organization = models.ForeignKey(Organization, models.PROTECT, related_name="%(class)ss")
    subject = OwnerForeignKey(Subject, null=True, blank=True, related_name="%(class)ss")
    thread = OwnerForeignKey(Thread, null=True, blank=True, related_name="%(class)ss")
    reason = EscapedTextField()
    owner = models.CharField(help_text="Who answers for it.")
    placed_by = models.CharField()
    placed_at = models.DateTimeField(default=timezone.now)
    released_by = models.CharField(blank=True, db_default="")
    released_at = models.DateTimeField(null=True, blank=True)
    release_reason = EscapedTextField(blank=True, db_default="")

    objects = ProtectionQuerySet.as_manager()

    class Meta:
        abstract = True
        ordering = ["placed_at"]
        constraints = [
            CascadeConstraint(field="subject", name="%(class)s_goes_with_subject"),
            CascadeConstraint(field="thread", name="%(class)s_goes_with_thread"),
            models.CheckConstraint(
                condition=Q(subject=None) ^ Q(thread=None), name="%(class)s_has_one_target"
            ),
            models.CheckConstraint(
                condition=Q(released_at=None) ^ ~Q(released_by=""),
                name="%(class)s_release_is_signed",
            ),
        ]

    def __str__(self) -> str:
        return f"{self._meta.object_name} {self.id}"

    @property
    def active(self) -> bool:
        return self.released_at is None


def _build_triggers(flag: str, table: str) -> list[Rule]:
    """Return the triggers of a protection's `table`, which maintain `flag` on its targets."""
    active = f"SELECT FROM {table} WHERE released_at IS NULL"
    return [
        # Lock first, so that the update sees a concurrent transaction's protection too.
        Rule(
            name=f"sets_{flag}",
            when=pgtrigger.After,
            operation=pgtrigger.Insert | pgtrigger.Update,
            func=f"""
                PERFORM FROM lineage_subject WHERE id = NEW.subject_id FOR NO KEY UPDATE;
                UPDATE lineage_subject
                SET {flag} = EXISTS ({active} AND subject_id = NEW.subject_id)
                WHERE id = NEW.subject_id;

                PERFORM FROM lineage_thread WHERE id = NEW.thread_id FOR NO KEY UPDATE;
                WITH RECURSIVE family AS (
                    SELECT NEW.thread_id AS id UNION ALL
                    SELECT side.id FROM family, lineage_thread side WHERE parent_id = family.id
                )
                UPDATE lineage_thread SET {flag} = EXISTS ({active} AND thread_id = NEW.thread_id)
                WHERE id = ANY (ARRAY(SELECT id FROM family));
                RETURN NULL;
            """,
        ),
        Refuse(
            name="released_once",
            operation=pgtrigger.Update,
            where="OLD.released_at IS NOT NULL",
            reason="it has been released already",
        ),
        Frozen(but=["released_by", "released_at", "release_reason"]),
        Rule(
            name="deleted_with_its_target",
            when=pgtrigger.After,
            operation=pgtrigger.Delete,
            func=f"""
                IF EXISTS (SELECT FROM lineage_subject WHERE id = OLD.subject_id)
                OR EXISTS (SELECT FROM lineage_thread WHERE id = OLD.thread_id)
                THEN {refuse("it is released, and deleted only with what it was on")} END IF;
                RETURN NULL;
            """,
        ),
        NoTruncate(),
    ]


class Hold(Protection):
    """Blocks erasure, expiry and deletion until it is released."""

    class Meta(Protection.Meta):
        triggers = _build_triggers("held", "archive_hold")


class Restriction(Protection):
    """Retains data, but denies it to support staff, replay and new calls (GDPR Article 18)."""

    class Meta(Protection.Meta):
        triggers = _build_triggers("restricted", "archive_restriction")
