"""The permissions of a request's user in each organization, looked up once per request.

The console calls the backend's lookup directly, so it works without the backend being installed.
"""

from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from django.core.exceptions import PermissionDenied
from django.db.models import Model, Q, QuerySet
from django.http import Http404, HttpRequest

from lineage.models import Organization
from muniment.backends import get_granted_organizations, is_active_superuser
from muniment.models.grants import ConsolePermission
from muniment.ownership import get_organization_path

_CACHE_ATTRIBUTE = "_muniment_permissions"


def get_organization_ids(request: HttpRequest, permission: ConsolePermission) -> list[UUID]:
    """Return the ids of the organizations in which the user holds `permission`."""
    if not hasattr(request, _CACHE_ATTRIBUTE):
        setattr(request, _CACHE_ATTRIBUTE, get_granted_organizations(request.user))
    return list(getattr(request, _CACHE_ATTRIBUTE)[permission])


def get_organizations(
    request: HttpRequest, permission: ConsolePermission
) -> QuerySet[Organization]:
    return Organization.objects.filter(id__in=get_organization_ids(request, permission))


def has_permission(
    request: HttpRequest, permission: ConsolePermission, organization_id: UUID | None = None
) -> bool:
    """Return whether the user holds `permission` in this organization or, given none, in any."""
    organization_ids = get_organization_ids(request, permission)
    if organization_id is None:
        return bool(organization_ids) or is_active_superuser(request.user)
    return organization_id in organization_ids


def get_permission_flags(
    request: HttpRequest, organization_id: UUID | None = None
) -> dict[str, bool]:
    """Return `has_permission` for each codename, so that a template can test `can.erase`."""
    return {
        permission.value: has_permission(request, permission, organization_id)
        for permission in ConsolePermission
    }


def require_permission(
    request: HttpRequest, permission: ConsolePermission, organization_id: UUID
) -> None:
    """Raise PermissionDenied without `permission`, or Http404 without any role there."""
    if has_permission(request, permission, organization_id):
        return
    if any(has_permission(request, other, organization_id) for other in ConsolePermission):
        raise PermissionDenied
    raise Http404


def exclude_other_organizations(
    request: HttpRequest, rows: QuerySet[Any], permission: ConsolePermission
) -> QuerySet[Any]:
    """Drop the rows, of any model, that belong to an organization without `permission`."""
    model: type[Model] = rows.model
    path = get_organization_path(model)
    if path is None:
        return rows
    permitted = Q(**{f"{path}__in": get_organization_ids(request, permission)})
    return rows.filter(permitted | Q(**{f"{path}__isnull": True}))


@dataclass(frozen=True, slots=True)
class OrganizationSelection:
    """The organization named by `?organization=`, or else the default or the user's first."""

    current: Organization | None
    choices: list[Organization]

    @classmethod
    def from_request(cls, request: HttpRequest, permission: ConsolePermission) -> Self:
        cache = vars(request).setdefault("_muniment_organizations", {})
        if permission not in cache:
            cache[permission] = list(get_organizations(request, permission))
        by_slug = {organization.slug: organization for organization in cache[permission]}
        slug = request.GET.get("organization")
        if slug and slug not in by_slug:
            raise Http404
        current = by_slug.get(slug or Organization.DEFAULT) or next(iter(by_slug.values()), None)
        return cls(current, list(by_slug.values()))
