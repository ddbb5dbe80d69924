"""The retention page: an organization's signed schedules, and the sign-off of a new one."""

import json
from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize

from archive import payloads, retention
from archive.models import Schedule
from archive.models.retention import MAX_DAYS
from lineage.models import Organization
from muniment.console import navigation, register
from muniment.console.forms import capture_form_errors
from muniment.console.long_lists import LongListAdmin
from muniment.console.permissions import (
    OrganizationSelection,
    get_permission_flags,
    require_permission,
)
from muniment.console.rendering import format_time
from muniment.models.grants import ConsolePermission

navigation.add(
    "Compliance", "Retention", "admin:archive_schedule_changelist", ConsolePermission.AUDIT, 40
)


class PeriodField(forms.IntegerField):
    def __init__(self, **options: Any) -> None:
        widget = forms.NumberInput({"placeholder": "Keep for ever"})
        super().__init__(min_value=1, max_value=MAX_DAYS, required=False, widget=widget, **options)


class ScheduleForm(forms.Form):
    payload_days = PeriodField(label="Archived requests", help_text="Days after each call.")
    text_days = PeriodField(label="Text", help_text="Days after a thread's last activity.")
    stub_days = PeriodField(label="Stubs", help_text="Days after a thread's last activity.")


@register(Schedule)
class ScheduleAdmin(LongListAdmin[Schedule]):
    required_permission = ConsolePermission.AUDIT
    change_list_template = "console/retention/list.html"
    list_display = ["sign_off_time", "signer", "payload_period", "text_period", "stub_period"]
    list_display_links = None
    list_per_page = 50
    ordering = ["-pk"]
    keyset_field = "pk"
    sortable_by = ()
    extra_parameters = ("organization",)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        """Also handle the schedule form, which posts to the same URL as the list's actions."""
        organization = self._select_organization(request).current
        if organization and any(name in request.POST for name in ScheduleForm.base_fields):
            require_permission(request, ConsolePermission.SET_RETENTION, organization.id)
            form = ScheduleForm(request.POST)
            if form.is_valid():
                with capture_form_errors(form):
                    return self._handle_schedule_form(request, organization, form)
            extra_context = {"form": form, **(extra_context or {})}
        return super().changelist_view(request, extra_context)

    def get_list_context(self, request: HttpRequest) -> dict[str, Any]:
        selection = self._select_organization(request)
        if selection.current is None:
            return {"selection": selection}
        schedule = Schedule.get_current(selection.current)
        return {
            "selection": selection,
            "schedule": schedule,
            "form": ScheduleForm(initial=vars(schedule)),
            "lifecycle_rule": _format_lifecycle_rule(schedule),
            "can": get_permission_flags(request, selection.current.id),
        }

    def filter_rows(self, request: HttpRequest, queryset: QuerySet[Schedule]) -> QuerySet[Schedule]:
        organization = self._select_organization(request).current
        return super().filter_rows(request, queryset.filter(organization=organization))

    def _select_organization(self, request: HttpRequest) -> OrganizationSelection:
        return OrganizationSelection.from_request(request, self.required_permission)

    def _handle_schedule_form(
        self, request: HttpRequest, organization: Organization, form: ScheduleForm
    ) -> HttpResponse:
        """Show what the schedule would delete or, once the user has seen that, sign it."""
        if request.POST.get("do") == "sign":
            retention.sign_schedule(by=request.user, org=organization.slug, **form.cleaned_data)
            self.message_user(request, "The schedule is signed off and in force.")
            return redirect(request.get_full_path())
        schedule = retention.build_schedule(organization, by=request.user, **form.cleaned_data)
        return self.render_page(
            request,
            "console/retention/sign_off.html",
            title="Sign off a new schedule",
            schedule=schedule,
            preview=retention.preview_schedule(schedule),
            form=form,
        )

    @admin.display(description="When")
    def sign_off_time(self, schedule: Schedule) -> str:
        return format_time(schedule.signed_at)

    @admin.display(description="By")
    def signer(self, schedule: Schedule) -> str:
        return schedule.signed_by

    @admin.display(description="Archived requests")
    def payload_period(self, schedule: Schedule) -> str:
        return format_period(schedule.payload_days)

    @admin.display(description="Text")
    def text_period(self, schedule: Schedule) -> str:
        return format_period(schedule.text_days)

    @admin.display(description="Stubs")
    def stub_period(self, schedule: Schedule) -> str:
        return format_period(schedule.stub_days)


def format_period(days: int | None) -> str:
    return "For ever" if days is None else f"{days:,} day{pluralize(days)}"


def _format_lifecycle_rule(schedule: Schedule) -> str | None:
    """Return the S3 rule that matches `payload_days`, as JSON, if the store has such rules."""
    days = schedule.payload_days
    rule = days and payloads.lifecycle_rule(schedule.organization_id, days)
    return json.dumps(rule, indent=2) if rule else None
