"""The pages of organizations: their settings, their storage and the state of upkeep."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from archive import requests
from archive.models import ChoreRun, Schedule
from lineage.models import Organization, Tier
from muniment.backends import is_active_superuser
from muniment.console import navigation, register
from muniment.console.access import ScopedAdmin
from muniment.console.dashboard.storage import estimate_storage
from muniment.console.forms import get_post_data
from muniment.console.permissions import get_permission_flags, require_permission
from muniment.console.rendering import format_time
from muniment.models.grants import ConsolePermission

MAX_LISTED_APPROVAL_RULES = 5
_SECOND_PERSON_BUTTONS = {"one person": False, "two people": True}

navigation.add(
    "Setup", "Organizations", "admin:lineage_organization_changelist", ConsolePermission.AUDIT, 10
)


class TierForm(forms.Form):
    tier = forms.ChoiceField(
        label="What later calls keep",
        choices=Tier,
        widget=forms.RadioSelect,
        help_text="Calls that are already recorded stay as they are.",
    )


@register(Organization)
class OrganizationAdmin(ScopedAdmin[Organization]):
    required_permission = ConsolePermission.AUDIT
    organization_path = "id"
    logs_changes = True
    change_list_template = "console/organizations/list.html"
    add_form_template = "console/organizations/add.html"
    page_template = "console/organizations/detail.html"
    list_display = ["slug", "tier", "creation_time"]
    radio_fields = {"tier": admin.VERTICAL}

    @admin.display(description="Since", ordering="created_at")
    def creation_time(self, organization: Organization) -> str:
        return format_time(organization.created_at)

    def get_fields(self, request: HttpRequest, obj: Organization | None = None) -> Any:
        return ["slug", "tier"] if obj is None else super().get_fields(request, obj)

    def get_readonly_fields(self, request: HttpRequest, obj: Organization | None = None) -> Any:
        """The add form has none, or a subclass that lists `slug` would take its input away."""
        return () if obj is None else super().get_readonly_fields(request, obj)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return is_active_superuser(request.user)

    def detail_view(self, request: HttpRequest, organization: Organization) -> HttpResponse:
        form = TierForm(get_post_data(request, "tier"), initial={"tier": organization.tier})
        if request.method == "POST" and self._save_setting(request, organization, form):
            self.message_user(request, "The setting is saved.")
            return redirect(organization)
        return self.render_page(
            request,
            self.page_template,
            title=organization.slug,
            organization=organization,
            can=get_permission_flags(request, organization.id),
            form=form,
            approval_rules=list(organization.approval_rules.all()[:MAX_LISTED_APPROVAL_RULES]),
            schedule=Schedule.get_current(organization),
            grants=organization.grants.select_related("user", "group").order_by("group", "id"),
            storage=estimate_storage(organization),
            task_runs=ChoreRun.objects.all(),
        )

    def _save_setting(
        self, request: HttpRequest, organization: Organization, form: TierForm
    ) -> bool:
        """Save the posted approval rule or tier. Return False if `form` is not valid."""
        if (button := request.POST.get("do")) in _SECOND_PERSON_BUTTONS:
            require_permission(request, ConsolePermission.SET_RETENTION, organization.id)
            is_required = _SECOND_PERSON_BUTTONS[button]
            requests.require_second_person(is_required, by=request.user, org=organization.slug)
            return True
        require_permission(request, ConsolePermission.ADMINISTER, organization.id)
        if form.is_valid():
            organization.tier = form.cleaned_data["tier"]
            organization.save(update_fields=["tier"])
            self.log_change(request, organization, f"Set the tier to {organization.tier}.")
        return form.is_valid()
