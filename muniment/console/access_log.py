"""The list of the access log: who opened what, when and why."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html

from archive.models import Access
from lineage.admin_urls import reverse_admin
from lineage.models import Subject, Thread
from muniment.console import navigation, register
from muniment.console.filters import DateBoundField, FilterForm
from muniment.console.long_lists import LongListAdmin
from muniment.console.permissions import OrganizationSelection
from muniment.console.rendering import format_time
from muniment.console.targets import annotate_target_keys, render_link
from muniment.models.grants import ConsolePermission

_ACTION_TONES = {
    Access.Action.ERASE.value: "bad",
    Access.Action.EXPORT.value: "warn",
    Access.Action.REPLAY.value: "warn",
    Access.Action.SEARCH.value: "info",
}

navigation.add(
    "Compliance", "Access log", "admin:archive_access_changelist", ConsolePermission.AUDIT, 50
)


class AccessFilterForm(FilterForm):
    lookups = {"since": "at__gte", "until": "at__lt"}

    organization = None  # type: ignore[assignment]
    by = forms.CharField(label="Who", required=False, max_length=255)
    action = forms.ChoiceField(choices=[("", "Any"), *Access.Action.choices], required=False)
    purpose = forms.ChoiceField(choices=[("", "Any"), *Access.Purpose.choices], required=False)
    since = DateBoundField("From")
    until = DateBoundField("To", is_end=True)
    subject_id = forms.UUIDField(label="One subject", required=False, widget=forms.HiddenInput)
    thread_id = forms.UUIDField(label="One thread", required=False, widget=forms.HiddenInput)

    def filter_queryset(self, queryset: Any) -> QuerySet[Any]:
        thread_id = self.cleaned_data["thread_id"]
        return super().filter_queryset(queryset.for_thread(thread_id) if thread_id else queryset)


@register(Access)
class AccessAdmin(LongListAdmin[Access]):
    required_permission = ConsolePermission.AUDIT
    change_list_template = "console/access_log/list.html"
    list_display = ["time", "actor", "action_badge", "purpose_label", "subject_link", "target_link"]
    list_display_links = None
    list_per_page = 50
    ordering = ["-at"]
    keyset_field = "at"
    sortable_by = ()
    filter_form = AccessFilterForm
    extra_parameters = ("organization",)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Access]:
        return annotate_target_keys(super().get_queryset(request))

    def get_list_context(self, request: HttpRequest) -> dict[str, Any]:
        return {"selection": self._select_organization(request)}

    def filter_rows(self, request: HttpRequest, queryset: QuerySet[Access]) -> QuerySet[Access]:
        if selection := self._select_organization(request):
            queryset = queryset.filter(organization=selection.current)
        return super().filter_rows(request, queryset)

    def _select_organization(self, request: HttpRequest) -> OrganizationSelection | None:
        """Return None for the entries of one subject or thread, in whichever organization."""
        if request.GET.get("subject_id") or request.GET.get("thread_id"):
            return None
        return OrganizationSelection.from_request(request, self.required_permission)

    @admin.display(description="When")
    def time(self, entry: Access) -> str:
        return format_time(entry.at, "j M Y, H:i:s")

    @admin.display(description="Who")
    def actor(self, entry: Access) -> str:
        return format_html("<bdi>{}</bdi>", entry.by)

    @admin.display(description="Action")
    def action_badge(self, entry: Access) -> str:
        return render_action_badge(entry)

    @admin.display(description="Why")
    def purpose_label(self, entry: Access) -> str:
        return entry.get_purpose_display()

    @admin.display(description="Subject")
    def subject_link(self, entry: Any) -> str | None:
        if entry.subject_key:
            return render_link(Subject(id=entry.subject_id, key=entry.subject_key))
        if entry.subject_id is None:
            return None
        return format_html(
            '<a class="m-gone" href="{}" title="{}">No longer stored</a>',
            reverse_admin("archive_access_changelist", query={"subject_id": entry.subject_id}),
            entry.subject_id,
        )

    @admin.display(description="What")
    def target_link(self, entry: Any) -> str:
        if entry.thread_id is None:
            scope = "The subject as a whole" if entry.subject_id else "Across subjects"
            return format_html('<span class="m-quiet">{}</span>', scope)
        if not entry.thread_key:
            return format_html(
                '<span class="m-gone" title="{}">A {} no longer stored</span>',
                entry.call_id or entry.thread_id,
                "call" if entry.call_id else "thread",
            )
        thread_link = render_link(Thread(id=entry.thread_id, key=entry.thread_key))
        if entry.call_id is None:
            return thread_link
        return format_html(
            '{} <span class="m-quiet">·</span> <a href="{}" title="{}">a call</a>',
            thread_link,
            reverse_admin("lineage_attempt_change", entry.call_id),
            entry.call_id,
        )


def render_action_badge(entry: Access) -> str:
    tone = _ACTION_TONES.get(entry.action, "")
    return format_html('<span class="m-badge {}">{}</span>', tone, entry.get_action_display())
