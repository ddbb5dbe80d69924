"""The pages of subjects: what is stored about a person, its protections, and their requests."""

from typing import Any

from django.contrib import admin
from django.db.models import Count, Max, OuterRef, Q, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern, path
from django.utils.decorators import method_decorator
from django.utils.html import format_html, format_html_join
from django.views.decorators.http import require_POST

from archive.deletion import count_subject_records
from archive.export import export
from archive.models import Access, Hold, Restriction, RightsRequest
from lineage.models import Attempt, Subject, Thread
from muniment.console import navigation, register
from muniment.console.changelist import Tab
from muniment.console.content import authorize_content_access, can_read_content
from muniment.console.long_lists import LongListAdmin
from muniment.console.permissions import get_permission_flags, require_permission
from muniment.console.rendering import format_number, format_time, render_state_badges
from muniment.console.targets import render_text
from muniment.downloads import build_zip_response
from muniment.models.grants import ConsolePermission
from muniment.models.hold_requests import HoldRequest

MAX_LISTED_LABELS = 3
MAX_LISTED_THREADS = 25
MAX_LISTED_READS = 5

navigation.add(
    "Conversations", "Subjects", "admin:lineage_subject_changelist", ConsolePermission.BROWSE, 30
)


@register(Subject)
class SubjectAdmin(LongListAdmin[Subject]):
    change_list_template = "console/subjects/list.html"
    page_template = "console/subjects/detail.html"
    list_display = ["name", "label_values", "organization_slug", "thread_count", "last_activity"]
    list_select_related = ["organization"]
    list_per_page = 50
    search_fields = ["=key"]  # For a host's autocomplete fields.
    ordering = ["-id"]
    keyset_field = "pk"
    sortable_by = ()
    tabs = {
        "all": Tab("All"),
        "held": Tab("On hold", Q(held=True)),
        "restricted": Tab("Restricted", Q(restricted=True)),
        "erasing": Tab("Being erased", Q(erasing=True)),
    }

    def get_urls(self) -> list[URLPattern]:
        return [
            path("<object_id>/export/", self.export_view, name="lineage_subject_export"),
            *super().get_urls(),
        ]

    def get_list_context(self, request: HttpRequest) -> dict[str, Any]:
        # The box puts a person's key in the URL, so only a subclass's `search_fields` show it.
        return {"has_search_box": self.get_search_fields(request) != SubjectAdmin.search_fields}

    def prepare_rows(self, request: HttpRequest, rows: list[Any]) -> None:
        threads = Thread.objects.top_level().filter(subject__in=rows)
        totals = threads.values_list("subject").annotate(Count("id"), Max("active_at"))
        activity = {subject_id: figures for subject_id, *figures in totals}
        for subject in rows:
            subject.thread_count, subject.last_active_at = activity.get(subject.id, (0, None))
            subject.readable_labels = _get_readable_labels(request, subject)

    @admin.display(description="Subject")
    def name(self, subject: Subject) -> str:
        return format_html("<bdi>{}</bdi> {}", subject.key, render_state_badges(subject))

    @admin.display(description="Labels")
    def label_values(self, subject: Any) -> str | None:
        labels = subject.readable_labels[:MAX_LISTED_LABELS]
        cells = [(name, render_text(value)) for name, value in labels]
        return format_html_join(" ", '<span class="m-label" title="{}">{}</span>', cells) or None

    @admin.display(description="Threads")
    def thread_count(self, subject: Any) -> str:
        return format_number(subject.thread_count)

    @admin.display(description="Last active")
    def last_activity(self, subject: Any) -> str:
        return format_time(subject.last_active_at)

    def detail_view(self, request: HttpRequest, subject: Subject) -> HttpResponse:
        can = get_permission_flags(request, subject.organization_id)
        return self.render_page(
            request,
            self.page_template,
            title=subject.key,
            subject=subject,
            can=can,
            labels=_get_readable_labels(request, subject),
            counts=count_subject_records(subject),
            threads=_get_latest_threads(subject),
            **_build_audit_context(subject) if can[ConsolePermission.AUDIT] else {},
        )

    @method_decorator(require_POST)
    def export_view(self, request: HttpRequest, object_id: str) -> HttpResponseBase:
        subject = self.find(request, object_id)
        require_permission(request, ConsolePermission.EXPORT, subject.organization_id)
        require_permission(request, ConsolePermission.READ_RESTRICTED, subject.organization_id)
        purpose: str = Access.Purpose.RIGHTS  # It completes the subject's open request for access.
        if "answer" not in request.POST:
            purpose = authorize_content_access(request, subject)
        chunks = export(subject, by=request.user, purpose=purpose)
        return build_zip_response(request, chunks, f"muniment-export-{subject.id}.zip")


def _get_readable_labels(request: HttpRequest, subject: Subject) -> list[tuple[str, str]]:
    return list(subject.labels.items()) if can_read_content(request, subject) else []


def _get_latest_threads(subject: Subject) -> QuerySet[Thread]:
    calls = Attempt.objects.filter(thread=OuterRef("id")).order_by("-number")
    threads = subject.threads.top_level().annotate(call_count=Subquery(calls.values("number")[:1]))
    return threads.order_by("-active_at")[:MAX_LISTED_THREADS]


def _build_audit_context(subject: Subject) -> dict[str, Any]:
    """Return the parts of the subject's page that require the `audit` permission."""
    protections = [
        *Hold.objects.for_subject(subject).select_related("thread"),
        *Restriction.objects.for_subject(subject).select_related("thread"),
    ]
    reads = Access.objects.by_people().filter(subject_id=subject.id)
    return {
        "protections": sorted(protections, key=lambda protection: not protection.active),
        "hold_requests": HoldRequest.objects.waiting().covered_by(subject).select_related("thread"),
        "rights_requests": RightsRequest.objects.for_subject(subject).order_by("-requested_at"),
        "reads": reads.order_by("-at")[:MAX_LISTED_READS],
    }
