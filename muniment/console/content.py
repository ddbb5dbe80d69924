"""Opens content: checks the permission and any restriction, gets a purpose, and writes the log."""

from collections.abc import Iterable
from uuid import UUID

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest

from archive.access_log import AccessTarget, log_bulk_access
from archive.evidence import Evidence, evidence
from archive.models import Access
from lineage.exceptions import Erased, Restricted
from lineage.models import Attempt, Subject, Thread
from lineage.models.threads import ThreadQuerySet
from muniment.console.permissions import get_organization_ids, has_permission, require_permission
from muniment.console.purposes import SEARCH_SCOPE_ID, require_purpose
from muniment.models.grants import ConsolePermission


def open_content(
    request: HttpRequest,
    row: Subject | Thread,
    action: str = Access.Action.READ,
    call_id: UUID | None = None,
) -> str:
    """Authorize and log a read of `row`, and return its purpose. Call before showing content."""
    purpose = authorize_content_access(request, row)
    if isinstance(row, Thread):
        target = AccessTarget(row.organization_id, row.subject_id, row.id, call_id)
    else:
        target = AccessTarget(row.organization_id, row.id, None, call_id)
    log_bulk_access(action, [target], by=request.user, purpose=purpose)
    return purpose


def open_evidence(
    request: HttpRequest, call: Attempt, action: str = Access.Action.READ
) -> Evidence:
    """Authorize and log a read of the call's input and reply, and return them."""
    purpose = authorize_content_access(request, call.thread)
    return evidence(call.id, by=request.user, purpose=purpose, action=action)


def authorize_content_access(request: HttpRequest, row: Subject | Thread) -> str:
    """Run the checks of `open_content`, and return the purpose. The caller must write the log."""
    require_permission(request, ConsolePermission.READ, row.organization_id)
    if row.is_erasing:
        raise Erased("This is being erased, so it can no longer be read.")
    if _is_barred_by_restriction(request, row):
        raise Restricted("Its use is restricted. Only a compliance officer can open it.")
    return require_row_purpose(request, row)


def can_read_content(request: HttpRequest, row: Subject | Thread) -> bool:
    """Return whether `authorize_content_access` would allow `row`, given a purpose."""
    return (
        has_permission(request, ConsolePermission.READ, row.organization_id)
        and not row.is_erasing
        and not _is_barred_by_restriction(request, row)
    )


def require_row_purpose(request: HttpRequest, row: Subject | Thread) -> str:
    """Return the purpose given for the row's subject or, without one, for its top-level thread."""
    scope = (row.subject or row.parent or row) if isinstance(row, Thread) else row
    return require_purpose(request, scope.id, scope.key)


def get_readable_threads(request: HttpRequest) -> ThreadQuerySet:
    """Return the threads that `open_content` would allow."""
    restricted_in = get_organization_ids(request, ConsolePermission.READ_RESTRICTED)
    threads = Thread.objects.readable(restricted_in=restricted_in)
    return threads.filter(organization__in=get_organization_ids(request, ConsolePermission.READ))


def authorize_search(request: HttpRequest) -> str:
    """Return the purpose for a search of `get_readable_threads`. Follow it with `log_search`."""
    if not has_permission(request, ConsolePermission.READ):
        raise PermissionDenied
    return require_purpose(request, SEARCH_SCOPE_ID)


def log_search(
    request: HttpRequest, threads: Iterable[Thread], purpose: str, *, is_global: bool
) -> None:
    """Log the `threads` that a search quotes and, if `is_global`, each organization searched."""
    searched = get_organization_ids(request, ConsolePermission.READ) if is_global else []
    targets = [*map(AccessTarget, searched), *map(AccessTarget.from_thread, threads)]
    log_bulk_access(Access.Action.SEARCH, targets, by=request.user, purpose=purpose)


def _is_barred_by_restriction(request: HttpRequest, row: Subject | Thread) -> bool:
    permission = ConsolePermission.READ_RESTRICTED
    return row.is_restricted and not has_permission(request, permission, row.organization_id)
