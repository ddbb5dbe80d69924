"""The pages of requests for erasure and for access: the queue, filing one, and deciding it."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.template.defaultfilters import date
from django.template.loader import render_to_string
from django.urls import URLPattern, path
from django.utils.html import format_html

from archive import erasure, requests
from archive.models import Ground, Hold, Refusal, RightsRequest
from archive.models.requests import RightsRequestQuerySet, get_current_date
from lineage.admin_urls import reverse_admin
from lineage.models import Subject, Thread
from muniment.console import navigation, previews, register
from muniment.console.access import ScopedAdmin
from muniment.console.changelist import Tab
from muniment.console.forms import (
    DatePickerField,
    ReasonField,
    ReasonForm,
    capture_form_errors,
    get_post_data,
)
from muniment.console.permissions import (
    OrganizationSelection,
    get_permission_flags,
    require_permission,
)
from muniment.console.rendering import escape_control_characters, format_time
from muniment.console.targets import Target, annotate_target_keys, render_link, render_text
from muniment.models.grants import ConsolePermission

Kind, Status = RightsRequest.Kind, RightsRequest.Status

ERASURE_STEP_SECONDS = 2
_PARTIALS = "console/compliance/partials.html"

navigation.add(
    "Compliance", "Requests", "admin:archive_rightsrequest_changelist", ConsolePermission.AUDIT, 10
)


class RequestForm(forms.Form):
    received_on = DatePickerField(
        initial=get_current_date, help_text="An answer is due one calendar month later."
    )
    reason = ReasonField(label="Reason or reference")


class ErasureForm(RequestForm):
    ground = forms.ChoiceField(choices=Ground)

    field_order = ["ground"]


class RefusalForm(forms.Form):
    refusal = forms.ChoiceField(label="Ground", choices=[("", "Choose one"), *Refusal.choices])
    reason = ReasonField(label="Explanation")


class ConfirmationForm(forms.Form):
    """Requires the officer to type the target's key, so that nobody else is erased by mistake."""

    key = forms.CharField(widget=forms.TextInput({"autocomplete": "off", "spellcheck": "false"}))

    use_required_attribute = False  # It shares a page with buttons that need no confirmation.

    def __init__(self, data: QueryDict | None, key: str) -> None:
        super().__init__(data)
        self.expected_key = " ".join(escape_control_characters(key).split())
        self.fields["key"].label = f"To confirm, type {self.expected_key}"

    def clean_key(self) -> str:
        if " ".join(self.cleaned_data["key"].split()) != self.expected_key:
            raise forms.ValidationError("That does not match. Nothing was erased.")
        return self.expected_key


@register(RightsRequest)
class RightsRequestAdmin(ScopedAdmin[RightsRequest]):
    required_permission = ConsolePermission.AUDIT
    change_list_template = "console/rights_requests/list.html"
    page_template = "console/rights_requests/detail.html"
    list_display = [
        "summary",
        "subject_link",
        "organization_slug",
        "status_badge",
        "received_date",
        "due_date",
        "requester",
        "closed_date",
    ]
    list_select_related = ["organization"]
    list_per_page = 50
    ordering = ["due_on", "id"]
    sortable_by = ()
    tabs = {
        "open": Tab("Open", RightsRequestQuerySet.open),
        "erasures": Tab("Open erasures", lambda rows: rows.open().erasures()),
        "closed": Tab("Closed", RightsRequestQuerySet.closed, ordering=["-closed_at", "id"]),
    }
    extra_parameters = ("organization",)

    def get_urls(self) -> list[URLPattern]:
        return [
            path("erase/", self.file_erasure_view, name="archive_rightsrequest_erase"),
            path("access/", self.file_access_view, name="archive_rightsrequest_access"),
            *super().get_urls(),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[RightsRequest]:
        return annotate_target_keys(super().get_queryset(request))

    def filter_rows(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if request.GET.get("organization"):
            selection = OrganizationSelection.from_request(request, self.required_permission)
            queryset = queryset.filter(organization=selection.current)
        return super().filter_rows(request, queryset)

    def get_list_display(self, request: HttpRequest) -> Any:
        hidden = "requester" if self.get_tab_name(request) == "closed" else "closed_date"
        return [name for name in super().get_list_display(request) if name != hidden]

    @admin.display(description="Request")
    def summary(self, rights_request: Any) -> str:
        kind: str = rights_request.get_kind_display()
        if rights_request.thread_key:
            return format_html("{} of {}", kind, render_text(rights_request.thread_key))
        return f"{kind} of a thread" if rights_request.thread_id else kind

    @admin.display(description="Subject")
    def subject_link(self, rights_request: Any) -> str:
        if rights_request.subject_key:
            return render_link(
                Subject(id=rights_request.subject_id, key=rights_request.subject_key)
            )
        text = "No longer stored" if rights_request.subject_id else "None"
        return format_html('<span class="m-gone">{}</span>', text)

    @admin.display(description="Status")
    def status_badge(self, rights_request: RightsRequest) -> str:
        return render_to_string(f"{_PARTIALS}#request_status", {"rights_request": rights_request})

    @admin.display(description="Received")
    def received_date(self, rights_request: RightsRequest) -> str:
        return date(rights_request.received_on, "j M Y")

    @admin.display(description="Due")
    def due_date(self, rights_request: RightsRequest) -> str:
        return render_to_string(f"{_PARTIALS}#due_date", {"rights_request": rights_request})

    @admin.display(description="Logged by")
    def requester(self, rights_request: RightsRequest) -> str:
        return format_html("<bdi>{}</bdi>", rights_request.requested_by)

    @admin.display(description="Closed")
    def closed_date(self, rights_request: RightsRequest) -> str:
        return format_time(rights_request.closed_at, "j M Y")

    def file_erasure_view(self, request: HttpRequest) -> HttpResponse:
        target = Target.from_request(request, ConsolePermission.ERASE)
        if existing := _find_open_request(target, Kind.ERASURE):
            return redirect(existing)
        form = ErasureForm(get_post_data(request))
        confirmation = ConfirmationForm(get_post_data(request, "erase"), target.row.key)
        if form.is_valid() and (confirmation.is_valid() or not confirmation.is_bound):
            with capture_form_errors(form):
                filed = requests.receive(**target.kwargs, **form.cleaned_data, by=request.user)
                if confirmation.is_bound and not filed.needs_second_person:
                    _start_erasure(request, filed)
                return redirect(filed)
        return self.render_page(
            request,
            "console/rights_requests/file_erasure.html",
            title="Erase a thread" if target.thread else "Erase a subject",
            target=target,
            form=form,
            confirmation_form=confirmation,
            **previews.build_preview_context(target),
        )

    def file_access_view(self, request: HttpRequest) -> HttpResponse:
        target = Target.from_request(request, ConsolePermission.ERASE)
        if existing := _find_open_request(target, Kind.ACCESS):
            return redirect(existing)
        form = RequestForm(get_post_data(request))
        if form.is_valid():
            with capture_form_errors(form):
                kwargs = target.kwargs | form.cleaned_data
                return redirect(requests.receive(**kwargs, by=request.user, kind=Kind.ACCESS))
        return self.render_page(
            request,
            "console/rights_requests/file_access.html",
            title="Log a request for access",
            target=target,
            form=form,
        )

    def detail_view(self, request: HttpRequest, rights_request: RightsRequest) -> HttpResponse:
        if (rights_request.kind, rights_request.status) == (Kind.ERASURE, Status.COMPLETED):
            return redirect(reverse_admin("archive_receipt_change", rights_request.id))
        subject = Subject.objects.filter(Q(id=rights_request.subject_id)).first()
        thread = Thread.objects.filter(Q(id=rights_request.thread_id)).first()
        row = thread if rights_request.thread_id else subject
        decision_forms = {
            "confirmation_form": ConfirmationForm(
                get_post_data(request, "erase"), row.key if row else "erase"
            ),
            "extension_form": ReasonForm(get_post_data(request, "extend"), prefix="extension"),
            "refusal_form": RefusalForm(get_post_data(request, "refuse"), prefix="refusal"),
        }
        if request.method == "POST":
            require_permission(request, ConsolePermission.ERASE, rights_request.organization_id)
            form = next((each for each in decision_forms.values() if each.is_bound), None)
            if _apply_decision(request, rights_request, form):
                return redirect(rights_request)
        return self.render_page(
            request,
            self.page_template,
            title=f"Request for {rights_request.kind}",
            rights_request=rights_request,
            subject=subject,
            thread=thread,
            can=get_permission_flags(request, rights_request.organization_id),
            is_requester=rights_request.is_requested_by(request.user.get_username()),
            **decision_forms,
            **_build_erasure_context(rights_request, Target(subject, thread) if row else None),
        )


def _apply_decision(
    request: HttpRequest, rights_request: RightsRequest, form: forms.Form | None
) -> bool:
    """Apply the submitted `form`, or without one continue the erasure. Return False on errors."""
    if form is None:
        erasure.try_carry_out(rights_request, seconds=ERASURE_STEP_SECONDS)
        return True
    if form.is_valid():
        with capture_form_errors(form):
            match form:
                case ConfirmationForm():
                    _start_erasure(request, rights_request)
                case RefusalForm():
                    requests.refuse(rights_request, by=request.user, **form.cleaned_data)
                case _:
                    requests.extend(rights_request, by=request.user, **form.cleaned_data)
    return not form.errors


def _start_erasure(request: HttpRequest, rights_request: RightsRequest) -> None:
    """Approve the erasure and run its first step. Its page shows the progress or the failure."""
    requests.approve(rights_request, by=request.user)
    erasure.try_carry_out(rights_request, seconds=ERASURE_STEP_SECONDS)


def _build_erasure_context(rights_request: RightsRequest, target: Target | None) -> dict[str, Any]:
    """Return the preview of an erasure that awaits approval, or else its progress."""
    if rights_request.kind != Kind.ERASURE:
        return {}
    if rights_request.status == Status.WAITING:
        return previews.build_preview_context(target) if target else {}
    erased_thread_count, thread_count = erasure.get_progress(rights_request)
    return {
        "erased_thread_count": erased_thread_count,
        "thread_count": thread_count,
        "holds": Hold.objects.blocking(rights_request).select_related("thread"),
        "erased_counts": previews.build_count_rows(rights_request.counts),
    }


def _find_open_request(target: Target, kind: str) -> RightsRequest | None:
    return RightsRequest.objects.open().for_target(*target.ids).filter(kind=kind).first()
