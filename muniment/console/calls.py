"""The pages for calls: the list, the evidence for one, and the diff of two."""

from typing import Any
from uuid import UUID

from django.contrib import admin
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.decorators import method_decorator
from django.utils.http import content_disposition_header
from django.views.decorators.debug import sensitive_post_parameters

from archive.models import Access
from lineage.models import Attempt
from lineage.tokens import Headroom
from muniment.console import navigation, register
from muniment.console.call_diff import compare_calls, find_baseline_number
from muniment.console.call_filters import CallFilterForm
from muniment.console.call_forms import PhraseCheckForm, ReconstructionForm
from muniment.console.call_input import build_input_context, get_pinned_values
from muniment.console.content import authorize_content_access, open_evidence
from muniment.console.inclusion import InclusionMarker
from muniment.console.long_lists import LongListAdmin
from muniment.console.message_parts import serve_part
from muniment.console.permissions import has_permission
from muniment.console.rendering import (
    escape_control_characters,
    format_number,
    format_time,
    render_status_badge,
)
from muniment.models.grants import ConsolePermission

navigation.add(
    "Conversations", "Calls", "admin:lineage_attempt_changelist", ConsolePermission.BROWSE, 20
)


@register(Attempt)
class CallAdmin(LongListAdmin[Attempt]):
    change_list_template = "console/list.html"
    page_template = "console/call.html"
    filter_form = CallFilterForm
    list_display = [
        "created_time",
        "thread_and_number",
        "requested_model",
        "status_badge",
        "tokens_in",
        "tokens_out",
        "latency",
    ]
    list_select_related = ["thread"]
    ordering = ["-created_at"]

    def get_urls(self) -> list[URLPattern]:
        call = "<uuid:object_id>"
        return [
            path(f"{call}/diff/", self.diff_view, name="lineage_attempt_diff"),
            path(f"{call}/request.json", self.request_view, name="lineage_attempt_request"),
            path(f"{call}/response.json", self.response_view, name="lineage_attempt_response"),
            path(
                f"{call}/input/<int:position>/<slug:part>/",
                self.part_view,
                name="lineage_attempt_part",
            ),
            *super().get_urls(),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Attempt]:
        calls: Any = super().get_queryset(request)
        return calls.with_usage().defer("envelope", "layout")  # type: ignore[no-any-return]

    @method_decorator(sensitive_post_parameters())
    def detail_view(self, request: HttpRequest, call: Attempt) -> HttpResponse:
        marker = InclusionMarker.from_call(call)
        context = {
            "title": f"Call {call.number}",
            "call": call,
            "thread": call.thread,
            "is_alias": _is_model_alias(call),
            "can_replay": has_permission(request, ConsolePermission.EXPORT, call.organization_id),
            "marker": marker,
            "headroom": Headroom.of(call),
            "amendments": list(call.amendments.all()),
            "usage": call.get_usage(),
        }
        if has_permission(request, ConsolePermission.READ, call.organization_id):
            context |= _build_content_context(request, call, marker)
        return self.render_page(request, self.page_template, **context)

    def diff_view(self, request: HttpRequest, object_id: UUID) -> HttpResponse:
        """Compare with the call that `?with=` names, by its number in the thread or by its id."""
        call = self.find(request, object_id)
        authorize_content_access(request, call.thread)
        reference = request.GET.get("with", "").strip() or str(find_baseline_number(call))
        if reference.isdecimal() and len(reference) < 10:
            other = call.thread.attempts.filter(number=int(reference)).first()
        else:
            other = self.get_object(request, reference)
        context: dict[str, Any] = {"call": call, "thread": call.thread, "reference": reference}
        if other:
            authorize_content_access(request, other.thread)
            earlier, later = sorted([other, call], key=lambda each: (each.created_at, each.number))
            before, after = open_evidence(request, earlier), open_evidence(request, later)
            context |= {"earlier": earlier, "later": later}
            if before.basis and after.basis:
                context["comparison"] = compare_calls(earlier, before, later, after)
        return self.render_page(request, "console/diff.html", title="Compare calls", **context)

    def request_view(self, request: HttpRequest, object_id: UUID) -> HttpResponse:
        """Download the exact bytes that the digest covers."""
        evidence = open_evidence(request, self.find(request, object_id), Access.Action.EXPORT)
        return _serve_json_file(evidence.body, f"{object_id}-request.json")

    def response_view(self, request: HttpRequest, object_id: UUID) -> HttpResponse:
        evidence = open_evidence(request, self.find(request, object_id), Access.Action.EXPORT)
        serialized = evidence.stored_call.get_serialized_response() or "null"
        return _serve_json_file(serialized.encode(), f"{object_id}-response.json")

    def part_view(
        self, request: HttpRequest, object_id: UUID, position: int, part: str
    ) -> HttpResponse:
        passages = open_evidence(request, self.find(request, object_id)).passages
        if position >= len(passages):
            raise Http404
        return serve_part(passages[position].parts, part)

    @admin.display(description="Time")
    def created_time(self, call: Attempt) -> str:
        return format_time(call.created_at, "j M Y, H:i:s")

    @admin.display(description="Thread")
    def thread_and_number(self, call: Attempt) -> str:
        if call.purpose != Attempt.Purpose.CONVERSATION:
            return call.get_purpose_display()
        return f"{escape_control_characters(call.thread.key)}, call {call.number}"

    @admin.display(description="Model")
    def requested_model(self, call: Attempt) -> str:
        return escape_control_characters(call.model)

    @admin.display(description="Status")
    def status_badge(self, call: Attempt) -> str:
        return render_status_badge(call.status)

    @admin.display(description="Tokens in")
    def tokens_in(self, call: Attempt) -> str:
        return format_number(call.get_usage().input_tokens)

    @admin.display(description="Tokens out")
    def tokens_out(self, call: Attempt) -> str:
        return format_number(call.get_usage().output_tokens)

    @admin.display(description="Latency, ms")
    def latency(self, call: Attempt) -> str:
        return format_number(call.latency_ms)


def _is_model_alias(call: Attempt) -> bool:
    reported_differs = call.model_reported not in ("", call.model)
    return bool(call.model) and (reported_differs or call.model.endswith("latest"))


def _build_content_context(
    request: HttpRequest, call: Attempt, marker: InclusionMarker
) -> dict[str, Any]:
    """Open the call's evidence, and return it with the result of any form that was posted."""
    evidence = open_evidence(request, call)
    posted = request.POST
    phrase_form = PhraseCheckForm(posted if "phrase" in posted else None)
    reconstruction_form = ReconstructionForm(posted if "reconstruction" in posted else None)
    context = {
        "evidence": evidence,
        "pinned_values": get_pinned_values(call),
        "phrase_form": phrase_form,
        "reconstruction_form": reconstruction_form,
        **build_input_context(call, evidence, request.GET.get("page")),
    }
    for form in (phrase_form, reconstruction_form):
        if form.is_valid():
            context |= form.build_result_context(marker, evidence)
    return context


def _serve_json_file(content: bytes, filename: str) -> HttpResponse:
    disposition = content_disposition_header(as_attachment=True, filename=filename)
    return HttpResponse(content, "application/json", headers={"Content-Disposition": disposition})
