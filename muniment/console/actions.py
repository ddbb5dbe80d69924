"""Confines an admin action to the rows for which the user holds its permission."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest

from archive.models import Access
from muniment.console.classification import ContentSource
from muniment.console.field_guards import filter_readable, log_readable_rows
from muniment.console.permissions import get_organization_ids
from muniment.models.grants import ConsolePermission
from muniment.ownership import get_owner_relation

# An action with one of these permissions reads its rows' content, and is logged as this.
_LOGGED_AS = {
    ConsolePermission.READ: Access.Action.READ,
    ConsolePermission.READ_RESTRICTED: Access.Action.READ,
    ConsolePermission.EXPORT: Access.Action.EXPORT,
}


def wrap_action(action: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `action` so that it gets only the rows where one of its `permissions` holds."""
    names = getattr(action, "allowed_permissions", ())
    if not any(name in ConsolePermission for name in names):
        return action

    @wraps(action)
    def run_scoped(model_admin: Any, request: HttpRequest, selected: QuerySet[Any]) -> Any:
        condition = Q(pk__in=[])
        for name in names:
            permitted = _filter_permitted(model_admin, request, selected, name)
            condition |= Q(pk__in=permitted.order_by().values("pk"))
        rows = selected.filter(condition)
        if skipped_count := selected.count() - rows.count():
            warning = f"Your role does not allow this for {skipped_count:,} of the selected rows."
            model_admin.message_user(request, warning, messages.WARNING)
        if not rows.exists():
            return None
        for logged_as in {_LOGGED_AS[name] for name in names if name in _LOGGED_AS}:
            log_readable_rows(request, logged_as, rows, [_get_own_content(rows)])
        return action(model_admin, request, rows)

    return run_scoped


def _filter_permitted(
    model_admin: Any, request: HttpRequest, rows: QuerySet[Any], name: str
) -> QuerySet[Any]:
    if name not in ConsolePermission:
        return rows if getattr(model_admin, f"has_{name}_permission")(request) else rows.none()
    organization_ids = get_organization_ids(request, ConsolePermission(name))
    rows = rows.filter(**{f"{model_admin.organization_path}__in": organization_ids})
    return filter_readable(request, rows, [_get_own_content(rows)]) if name in _LOGGED_AS else rows


def _get_own_content(rows: QuerySet[Any]) -> ContentSource:
    """Return the rows' own content or, for a host's model, that of the thread or subject."""
    field = get_owner_relation(rows.model)
    return ContentSource(field.related_model, field.name) if field else ContentSource(rows.model)
