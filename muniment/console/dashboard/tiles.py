"""The dashboard's top row: what may need attention, whichever period is selected."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.http import HttpRequest
from django.template.defaultfilters import date, filesizeformat, pluralize
from django.utils import timezone
from django.utils.timesince import timesince

from archive.models import ChoreRun, RightsRequest
from lineage.admin_urls import reverse_admin
from lineage.models import Organization, Status
from muniment.console.dashboard.storage import estimate_storage
from muniment.console.permissions import has_permission
from muniment.models.grants import ConsolePermission
from muniment.models.hold_requests import HoldRequest

STUCK_CALL_AGE = timedelta(minutes=15)
MAX_UPKEEP_AGE = timedelta(days=1)
MAX_COUNTED_CALLS = 10_000


@dataclass(frozen=True, slots=True)
class Tile:
    value: str
    label: str
    note: str
    url: str
    css_class: str = ""


def build_tiles(request: HttpRequest, organization: Organization) -> list[Tile]:
    """Return the tiles that the user's permissions in `organization` allow."""
    tiles = [_build_stuck_calls_tile(organization)]
    if has_permission(request, ConsolePermission.HOLD, organization.id):
        tiles += filter(None, [_build_hold_requests_tile(organization)])
    if has_permission(request, ConsolePermission.AUDIT, organization.id):
        tiles += [
            _build_erasures_tile(organization),
            _build_storage_tile(organization),
            _build_upkeep_tile(organization),
        ]
    return tiles


def build_call_list_url(organization: Organization, **filters: object) -> str:
    """Return the URL of the organization's calls. `filters` are fields of the list's form."""
    query = {
        name: value.isoformat() if isinstance(value, datetime) else str(value)
        for name, value in {"organization": organization.slug, **filters}.items()
    }
    return reverse_admin("lineage_attempt_changelist", query=query)


def _build_stuck_calls_tile(organization: Organization) -> Tile:
    cutoff = timezone.now() - STUCK_CALL_AGE
    stuck_calls = organization.attempts.filter(status=Status.SENT, created_at__lt=cutoff)
    count = stuck_calls.order_by()[: MAX_COUNTED_CALLS + 1].count()
    return Tile(
        f"{MAX_COUNTED_CALLS:,}+" if count > MAX_COUNTED_CALLS else f"{count:,}",
        "stuck at sent",
        f"for over {STUCK_CALL_AGE.seconds // 60} minutes",
        build_call_list_url(organization, status=Status.SENT, until=cutoff),
        "warn" if count else "",
    )


def _build_hold_requests_tile(organization: Organization) -> Tile | None:
    count = HoldRequest.objects.waiting().filter(thread__organization=organization).count()
    if not count:
        return None
    label, url = f"hold{pluralize(count)} asked for", reverse_admin("archive_hold_changelist")
    return Tile(f"{count:,}", label, "awaiting a decision", url, "warn")


def _build_erasures_tile(organization: Organization) -> Tile:
    erasures = RightsRequest.objects.erasures().filter(organization=organization)
    summary = erasures.summarize_due_dates()
    if summary.overdue_count:
        note = f"{summary.overdue_count:,} overdue"
    elif summary.open_count:
        note = f"the next by {date(summary.first_due_on, 'j M')}"
    else:
        note = "none is open"
    query = {"organization": organization.slug, "show": "erasures"}
    return Tile(
        f"{summary.open_count:,}",
        f"erasure{pluralize(summary.open_count)} due",
        note,
        reverse_admin("archive_rightsrequest_changelist", query=query),
        "bad" if summary.overdue_count else "",
    )


def _build_storage_tile(organization: Organization) -> Tile:
    storage = estimate_storage(organization)
    return Tile(
        filesizeformat(storage.database_bytes),
        "in the database",
        f"and about {storage.payload_count:,} object{pluralize(storage.payload_count)}",
        f"{organization.get_absolute_url()}#storage",
    )


def _build_upkeep_tile(organization: Organization) -> Tile:
    label, url = "upkeep last ran", f"{organization.get_absolute_url()}#upkeep"
    runs = list(ChoreRun.objects.all())
    finished_at = max((run.finished_at for run in runs if run.finished_at), default=None)
    if finished_at is None:
        return Tile("Never", label, "nothing expires until it does", url, "warn")
    age = timezone.now() - finished_at
    value = "Just now" if age < timedelta(minutes=1) else f"{timesince(finished_at, depth=1)} ago"
    if failure_count := sum(bool(run.error) for run in runs):
        note = f"{failure_count} chore{pluralize(failure_count)} failed"
        return Tile(value, label, note, url, "bad")
    if age > MAX_UPKEEP_AGE:
        return Tile(value, label, "it seems to have stopped", url, "warn")
    return Tile(value, label, "without a failure", url)
