"""The authentication backend that answers `has_perm` from the roles granted in organizations."""

from collections import defaultdict
from typing import Any
from uuid import UUID

from django.contrib.auth.backends import BaseBackend
from django.db.models import Model

from lineage.models import Organization
from muniment.models.grants import ConsolePermission, Grant
from muniment.ownership import build_readable_condition, get_organization_id, get_owner_relation

CONTENT_PERMISSIONS = {ConsolePermission.READ, ConsolePermission.READ_RESTRICTED}


class RoleBackend(BaseBackend):
    """Answers `user.has_perm("muniment.browse", row)` for an organization or any row of one.

    It authenticates nobody. Without a row it grants nothing, because a role counts only in the
    organization where it is granted.
    """

    def get_group_permissions(self, user_obj: Any, obj: Any = None) -> set[str]:
        organization_id = get_organization_id(obj) if isinstance(obj, Model) else None
        if organization_id is None:
            return set()
        granted = get_granted_organizations(user_obj)
        permissions = {name for name, ids in granted.items() if organization_id in ids}
        if permissions & CONTENT_PERMISSIONS:
            restricted_in = list(granted[ConsolePermission.READ_RESTRICTED])
            if not _is_readable(obj, restricted_in):
                permissions -= CONTENT_PERMISSIONS
        return {f"{Grant._meta.app_label}.{name}" for name in permissions}


def get_granted_organizations(user: Any) -> defaultdict[str, set[UUID]]:
    """Map each permission's codename to the ids of the organizations in which `user` holds it."""
    granted = defaultdict[str, set[UUID]](set)
    if is_active_superuser(user):
        organization_ids = set(Organization.objects.values_list("id", flat=True))
        granted.update(dict.fromkeys(ConsolePermission.values, organization_ids))
    elif user.is_active:
        grants = Grant.objects.filter(
            user=user.pk,
            group__permissions__content_type__app_label=Grant._meta.app_label,
            group__permissions__codename__in=ConsolePermission.values,
        )
        for name, organization_id in grants.values_list(
            "group__permissions__codename", "organization"
        ):
            granted[name].add(organization_id)
    return granted


def _is_readable(row: Model, restricted_in: list[UUID]) -> bool:
    """Return whether the row, or the row of Muniment's that a host's row refers to, is readable."""
    model = row._meta.model  # `type(row)` may be a lazy wrapper, as for `request.user`.
    if (field := get_owner_relation(model)) and (owner := getattr(row, field.name)):
        return _is_readable(owner, restricted_in)
    readable = build_readable_condition(model, restricted_in)
    return model._base_manager.filter(readable, pk=row.pk).exists()


def is_active_superuser(user: Any) -> bool:
    return bool(user.is_active and getattr(user, "is_superuser", False))
