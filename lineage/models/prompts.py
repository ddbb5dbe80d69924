"""Registered system prompts. They belong to the organization, so must contain no personal data."""

from django.db import models
from django.utils import timezone

from lineage.fields import EscapedTextField
from lineage.models.organizations import Organization
from lineage.triggers import append_only


class Prompt(models.Model):
    organization = models.ForeignKey(
        Organization, models.PROTECT, related_name="prompts", db_index=False
    )
    name = models.CharField(max_length=200)
    version = models.PositiveIntegerField()
    text = EscapedTextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["name", "version"]
        constraints = [
            models.UniqueConstraint(
                fields=["organization", "name", "version"], name="prompt_version_is_unique"
            ),
        ]
        triggers = append_only()

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"
