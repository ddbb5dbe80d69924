"""Subjects and their threads, with the protection flags that `archive` sets and `lineage` obeys.

Code that adds a protection updates the row, and code that might violate one locks the row. That
also works at REPEATABLE READ, where a transaction with an older snapshot fails on the lock.
"""

import uuid
from typing import Self
from uuid import uuid7

import pgtrigger
from django.db import models
from django.utils import timezone

from lineage.admin_urls import reverse_admin
from lineage.fields import CascadeConstraint, DigestField, OwnerForeignKey
from lineage.models.organizations import Organization
from lineage.models.querysets import ProtectedQuerySet
from lineage.triggers import NoTruncate, Refuse, Rule, append_only, refuse

MAX_KEY_LENGTH = 255


class KeyedModel(models.Model):
    """A row that the application identifies by its own key."""

    id = models.UUIDField(primary_key=True, default=uuid7, editable=False)
    organization = models.ForeignKey(
        Organization, models.PROTECT, related_name="%(class)ss", db_index=False
    )
    key = models.CharField(max_length=MAX_KEY_LENGTH)
    labels = models.JSONField(default=dict, db_default={}, blank=True)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    held = models.BooleanField(default=False, db_default=False, editable=False)
    restricted = models.BooleanField(default=False, db_default=False, editable=False)
    erasing = models.BooleanField(default=False, db_default=False, editable=False)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.key

    @property
    def is_held(self) -> bool:
        """Whether a hold covers this row, as in `ProtectedQuerySet.held`."""
        return any(row.held for row in self._get_covering_rows())

    @property
    def is_restricted(self) -> bool:
        """Whether a restriction covers this row, as in `ProtectedQuerySet.restricted`."""
        return any(row.restricted for row in self._get_covering_rows())

    @property
    def is_erasing(self) -> bool:
        """Whether an erasure covers this row, as in `ProtectedQuerySet.erasing`."""
        return any(row.erasing for row in self._get_covering_rows())

    def _get_covering_rows(self) -> list[KeyedModel]:
        """Return the rows whose flags apply to this one."""
        return [self]


class SubjectQuerySet[Model: Subject = Subject, Row = Model](ProtectedQuerySet[Model, Row]):
    flag_prefixes = ("",)


class Subject(KeyedModel):
    """The person that data is about."""

    objects = SubjectQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["organization", "key"], name="subject_key_is_unique"),
        ]
        triggers = [
            Refuse(
                name="keeps_its_identity",
                operation=pgtrigger.Update,
                where="(NEW.id, NEW.organization_id, NEW.key)"
                " <> (OLD.id, OLD.organization_id, OLD.key)",
                reason="a subject keeps its id, organization and key",
            ),
            Refuse(
                name="hold_stops_deletion",
                operation=pgtrigger.Delete,
                where="OLD.held",
                reason="the subject is on hold",
            ),
            NoTruncate(),
        ]

    def get_absolute_url(self) -> str:
        return reverse_admin("lineage_subject_change", self.id)


class ThreadQuerySet[Model: Thread = Thread, Row = Model](ProtectedQuerySet[Model, Row]):
    flag_prefixes = ("", "subject__", "parent__")

    def top_level(self) -> Self:
        """Exclude side threads, such as those of replays and summaries."""
        return self.filter(parent=None)


class Thread(KeyedModel):
    """One conversation of one subject. Only an imported thread may have no subject."""

    subject = OwnerForeignKey(Subject, null=True, blank=True, related_name="threads")
    parent = OwnerForeignKey(
        "self",
        null=True,
        blank=True,
        related_name="side_threads",
        help_text="Set on a thread that only serves another, such as a replay.",
    )
    active_at = models.DateTimeField(default=timezone.now, editable=False)
    frozen_through = models.IntegerField(
        default=0,
        db_default=0,
        editable=False,
        help_text="The highest sequence number that a snapshot refers to.",
    )
    version = models.UUIDField(
        default=uuid.uuid4, editable=False, help_text="Replaced whenever the history moves."
    )

    objects = ThreadQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["organization", "key"], name="thread_key_is_unique"),
            CascadeConstraint(field="subject", name="thread_goes_with_subject"),
            CascadeConstraint(field="parent", name="thread_goes_with_parent"),
        ]
        triggers = [
            Refuse(
                name="keeps_its_identity",
                operation=pgtrigger.Update,
                where="""
                    (NEW.id, NEW.organization_id, NEW.key, NEW.parent_id, NEW.subject_id)
                    IS DISTINCT FROM (OLD.id, OLD.organization_id, OLD.key, OLD.parent_id,
                                      coalesce(OLD.subject_id, NEW.subject_id))
                """,
                reason="a thread keeps its id, organization, key, parent and subject",
            ),
            Refuse(
                name="never_thaws",
                operation=pgtrigger.Update,
                where="NEW.frozen_through < OLD.frozen_through",
                reason="referenced messages stay frozen",
            ),
            Rule(
                name="stays_with_its_subject",
                operation=pgtrigger.Insert | pgtrigger.UpdateOf("subject_id"),
                func=f"""
                    IF (SELECT organization_id <> NEW.organization_id
                        FROM lineage_subject WHERE id = NEW.subject_id)
                    OR (SELECT (organization_id, subject_id)
                            IS DISTINCT FROM (NEW.organization_id, NEW.subject_id)
                        FROM lineage_thread WHERE id = NEW.parent_id)
                    THEN {refuse("its subject or parent belongs elsewhere")} END IF;
                    RETURN NEW;
                """,
            ),
            Rule(
                name="hold_stops_deletion",
                operation=pgtrigger.Delete,
                func=f"""
                    IF OLD.held
                    OR (SELECT held FROM lineage_subject WHERE id = OLD.subject_id FOR SHARE)
                    THEN {refuse("the thread is on hold")} END IF;
                    RETURN OLD;
                """,
            ),
            NoTruncate(),
        ]

    def get_absolute_url(self) -> str:
        return reverse_admin("lineage_thread_change", self.id)

    def get_root(self) -> Thread:
        """Return the top-level thread, through which a side thread at any depth is protected."""
        thread = self
        while thread.parent:
            thread = thread.parent
        return thread

    def _get_covering_rows(self) -> list[KeyedModel]:
        return [row for row in (self, self.subject, self.parent) if row is not None]


class ErasedKey(models.Model):
    """The keyed hash of an erased thread's key, so that resent history cannot recreate it."""

    hash = DigestField(primary_key=True)
    organization = models.ForeignKey(Organization, models.PROTECT, related_name="+", db_index=False)

    class Meta:
        triggers = append_only()

    def __str__(self) -> str:
        return str(self.hash)
