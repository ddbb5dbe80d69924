"""The dashboard's page. Each figure links to the rows that it counts."""

from collections import Counter
from datetime import datetime
from functools import partial
from typing import Any

from django import forms
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import date
from django.utils import timezone

from lineage.models import Organization, Status
from muniment.console import navigation, register
from muniment.console.access import ScopedAdmin
from muniment.console.dashboard.charts import Column, Segment, build_stacked_chart
from muniment.console.dashboard.statistics import (
    TimeRange,
    compute_call_statistics,
    select_time_range,
)
from muniment.console.dashboard.tiles import build_call_list_url, build_tiles
from muniment.console.forms import validate_year
from muniment.console.permissions import OrganizationSelection
from muniment.console.rendering import escape_control_characters
from muniment.models.dashboards import Dashboard
from muniment.models.grants import ConsolePermission

PERIODS = {1: "24 hours", 7: "7 days", 30: "30 days", 90: "90 days"}
DEFAULT_PERIOD_DAYS = 30
MAX_LISTED_MODELS = 20

_STATUS_CSS_CLASSES = {
    Status.OK: "accent",
    Status.INCOMPLETE: "info",
    Status.SENT: "warn",
    Status.TIMEOUT: "m-timeout",
    Status.ERROR: "bad",
}

navigation.add(
    "Conversations", "Dashboard", "admin:muniment_dashboard_changelist", ConsolePermission.BROWSE, 0
)


class PeriodForm(forms.Form):
    days = forms.TypedChoiceField(choices=PERIODS, coerce=int, required=False)
    until = forms.DateTimeField(required=False, validators=[validate_year])

    def clean_days(self) -> int:
        return self.cleaned_data["days"] or DEFAULT_PERIOD_DAYS

    def clean_until(self) -> datetime:
        return self.cleaned_data["until"] or timezone.now()


@register(Dashboard)
class DashboardAdmin(ScopedAdmin[Dashboard]):
    organization_path = "id"
    has_list_page = has_detail_page = False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        form = PeriodForm(request.GET)
        if not form.is_valid():
            raise BadRequest(f"Invalid query parameters: {', '.join(form.errors)}.")
        selection = OrganizationSelection.from_request(request, self.required_permission)
        context = {"selection": selection, "periods": PERIODS, "days": form.cleaned_data["days"]}
        if organization := selection.current:
            time_range = select_time_range(organization, **form.cleaned_data)
            context |= _build_call_context(organization, time_range)
            context["tiles"] = build_tiles(request, organization)
        context |= {"title": "Dashboard", **(extra_context or {})}
        return self.render_page(request, "console/dashboard.html", **context)


def _build_call_context(organization: Organization, time_range: TimeRange) -> dict[str, Any]:
    statistics = compute_call_statistics(organization, time_range)
    build_url = partial(
        build_call_list_url, organization, since=time_range.since, until=time_range.until
    )
    status_counts = statistics.by_status
    time_columns = [
        _build_time_column(build_url, bucket, counts, is_daily=bool(time_range.bucket_size.days))
        for bucket, counts in statistics.by_bucket
    ]
    decile_columns = [
        _build_decile_column(build_url, decile, count)
        for decile, count in enumerate(statistics.by_decile)
    ]
    return {
        "time_range": time_range,
        "call_count": status_counts.total(),
        "call_list_url": build_url(),
        "statuses": [
            Segment(status_counts[status], css_class, str(status.label), build_url(status=status))
            for status, css_class in _STATUS_CSS_CLASSES.items()
        ],
        "status_chart": build_stacked_chart(time_columns, width=640),
        "utilisation_chart": build_stacked_chart(decile_columns, width=420),
        "measured_count": sum(statistics.by_decile),
        "unmeasured_count": status_counts.total() - sum(statistics.by_decile),
        "models": [
            (row, build_url(model=escape_control_characters(row.model)))
            for row in statistics.by_model[:MAX_LISTED_MODELS]
        ],
        "unlisted_model_count": len(statistics.by_model[MAX_LISTED_MODELS:]),
    }


def _build_time_column(
    build_url: partial[str], bucket: TimeRange, counts: Counter[str], *, is_daily: bool
) -> Column:
    start = timezone.localtime(bucket.since)
    start_text = date(start, "j M" if is_daily else "j M, H:i")
    segments = [
        Segment(
            count,
            css_class,
            f"{start_text}: {count:,} {status.label}",
            build_url(since=bucket.since, until=bucket.until, status=status),
        )
        for status, css_class in _STATUS_CSS_CLASSES.items()
        if (count := counts[status])
    ]
    return Column(date(start, "j M" if is_daily else "H:i"), segments)


def _build_decile_column(build_url: partial[str], decile: int, count: int) -> Column:
    lower = decile * 10
    if decile == 9:
        segment = Segment(
            count, "warn", f"90% or more: {count:,}", build_url(utilisation_from=lower)
        )
    else:
        url = build_url(utilisation_from=lower, utilisation_to=lower + 10)
        segment = Segment(count, "accent", f"{lower}% to {lower + 10}%: {count:,}", url)
    return Column(f"{lower}%", [segment])
