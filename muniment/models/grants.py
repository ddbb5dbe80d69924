"""Roles: groups of permissions, each granted to a user in one organization.

A group's Muniment permissions count only where the group is granted. Plain membership gives none,
so nobody reaches every tenant by accident.
"""

from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import Group, Permission
from django.db import DEFAULT_DB_ALIAS, models, router
from django.db.models.signals import post_migrate
from django.dispatch import receiver
from django.utils import timezone

from lineage.models import Organization


class ConsolePermission(models.TextChoices):
    BROWSE = "browse", "Can see subjects, threads and calls, without their content"
    READ = "read_content", "Can read messages, inputs and labels"
    READ_RESTRICTED = "read_restricted", "Can read restricted content too"
    ASK_FOR_HOLD = "ask_for_hold", "Can ask for a hold"
    HOLD = "hold", "Can place and release holds and restrictions"
    EXPORT = "export", "Can export a subject's data"
    ERASE = "erase", "Can log, approve and carry out erasures and other requests"
    SET_RETENTION = "set_retention", "Can sign off retention and require approvals"
    AUDIT = "audit", "Can see the access log, requests, holds, receipts, retention and seals"
    ADMINISTER = "administer", "Can grant roles, manage keys and choose the tier"


SUPPORT = "Muniment support"
COMPLIANCE = "Muniment compliance"
AUDITORS = "Muniment auditors"
ADMINISTRATORS = "Muniment administrators"

ROLE_PERMISSIONS: dict[str, list[ConsolePermission]] = {
    SUPPORT: [ConsolePermission.BROWSE, ConsolePermission.READ, ConsolePermission.ASK_FOR_HOLD],
    COMPLIANCE: [each for each in ConsolePermission if each != ConsolePermission.ADMINISTER],
    AUDITORS: [ConsolePermission.BROWSE, ConsolePermission.AUDIT],
    ADMINISTRATORS: [
        ConsolePermission.BROWSE,
        ConsolePermission.AUDIT,
        ConsolePermission.ADMINISTER,
    ],
}


class Grant(models.Model):
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, related_name="muniment_grants", db_index=False
    )
    group = models.ForeignKey(Group, models.CASCADE, related_name="+", verbose_name="role")
    organization = models.ForeignKey(Organization, models.CASCADE, related_name="grants")
    created_at = models.DateTimeField("granted", default=timezone.now, editable=False)

    class Meta:
        verbose_name = "role"
        default_permissions = ()
        permissions = [*ConsolePermission.choices]
        constraints = [
            models.UniqueConstraint(
                fields=["user", "organization", "group"],
                name="grant_is_unique",
                violation_error_message="This person already has that role there.",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.group} in {self.organization} for {self.user}"


def grant(user: Any, group: str, organization: Organization) -> Grant:
    """Give a user the group of this name in one organization."""
    role = Group.objects.get(name=group)
    return Grant.objects.get_or_create(user=user, group=role, organization=organization)[0]


@receiver(post_migrate)
def create_groups(app_config: AppConfig, using: str = DEFAULT_DB_ALIAS, **kwargs: Any) -> None:
    """Add the ready-made groups that are missing. One that a host has changed is left alone."""
    if app_config.label != Grant._meta.app_label or not router.allow_migrate_model(using, Group):
        return
    if "apps" in kwargs and "grant" not in kwargs["apps"].all_models[app_config.label]:
        return  # Migrated only part of the way.
    create_permissions(app_config, using=using, verbosity=0)
    app_permissions = Permission.objects.using(using).filter(
        content_type__app_label=app_config.label
    )
    for name, permissions in ROLE_PERMISSIONS.items():
        group, created = Group.objects.using(using).get_or_create(name=name)
        if created:
            group.permissions.set(app_permissions.filter(codename__in=permissions))
