"""The pages for threads: the list, the conversation, a reply without lineage, and search."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, path
from django.utils.decorators import method_decorator
from django.views.decorators.debug import sensitive_post_parameters

from lineage.admin_urls import reverse_admin
from lineage.models import Attempt, Message, Thread
from muniment.console import navigation, register
from muniment.console.content import open_content
from muniment.console.filters import DateBoundField, FilterForm
from muniment.console.inclusion import InclusionMarker
from muniment.console.lineage_chart import build_chart
from muniment.console.long_lists import LongListAdmin
from muniment.console.message_parts import serve_part
from muniment.console.permissions import has_permission
from muniment.console.rendering import (
    escape_control_characters,
    format_number,
    format_time,
    render_state_badges,
)
from muniment.console.search import build_search_context
from muniment.console.transcript import MESSAGES_PER_PAGE, get_seq_page, load_turns
from muniment.models.grants import ConsolePermission

navigation.add(
    "Conversations", "Threads", "admin:lineage_thread_changelist", ConsolePermission.BROWSE, 10
)


class ThreadFilterForm(FilterForm):
    lookups = {"since": "active_at__gte", "until": "created_at__lt"}

    since = DateBoundField("From")
    until = DateBoundField("To", is_end=True)
    subject = forms.UUIDField(label="One subject", required=False, widget=forms.HiddenInput)


@register(Thread)
class ThreadAdmin(LongListAdmin[Thread]):
    change_list_template = "console/list.html"
    page_template = "console/thread.html"
    filter_form = ThreadFilterForm
    list_display = [
        "thread_key",
        "subject_key",
        "message_count",
        "call_count",
        "last_active",
        "state_badges",
        "organization_slug",
    ]
    ordering = ["-active_at"]

    def get_urls(self) -> list[URLPattern]:
        message = "<uuid:object_id>/messages/<int:seq>/"
        return [
            path("search/", self.search_view, name="muniment_search"),
            path(message, self.message_view, name="lineage_thread_message"),
            path(f"{message}<slug:part>/", self.part_view, name="lineage_thread_part"),
            *super().get_urls(),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Thread]:
        messages = Message.objects.filter(thread=OuterRef("id")).order_by("-seq")
        calls = Attempt.objects.filter(thread=OuterRef("id")).order_by("-number")
        # A join would be made for every thread, before the page is selected.
        threads = super().get_queryset(request).prefetch_related("subject", "organization")
        return threads.annotate(
            last_seq=Subquery(messages.values("seq")[:1]),
            last_call_number=Subquery(calls.values("number")[:1]),
        )

    def filter_rows(self, request: HttpRequest, queryset: Any) -> QuerySet[Thread]:
        return super().filter_rows(request, queryset.top_level())

    def detail_view(self, request: HttpRequest, thread: Thread) -> HttpResponse:
        selected_call = _get_selected_call(request, thread)
        can_read = _open_if_permitted(request, thread)
        marker = InclusionMarker.from_call(selected_call) if selected_call else None
        focus_seq = _get_focus_seq(request, marker)
        page = get_seq_page(thread, request.GET.get("page"), focus_seq)
        return self.render_page(
            request,
            self.page_template,
            title=thread.key,
            thread=thread,
            can_read=can_read,
            labels=list(thread.labels.items()) if can_read else [],
            page=page,
            focus_seq=focus_seq,
            turns=load_turns(thread, list(page), can_read=can_read, marker=marker),
            marker=marker,
            chart=build_chart(thread, page.paginator.count, selected_call),
        )

    def message_view(self, request: HttpRequest, object_id: UUID, seq: int) -> HttpResponse:
        """Redirect to a reply's call or, if it has no lineage, show what is known about it."""
        thread = self.find(request, object_id)
        reply = get_object_or_404(thread.messages, seq=seq, role=Message.Role.ASSISTANT)
        if reply.attempt_id:
            return redirect(reverse_admin("lineage_attempt_change", reply.attempt_id))
        can_read = _open_if_permitted(request, thread)
        seqs = range(max(1, seq - MESSAGES_PER_PAGE), seq + 1)
        return self.render_page(
            request,
            "console/no_lineage.html",
            title=f"Message {seq}",
            thread=thread,
            can_read=can_read,
            turns=load_turns(thread, seqs, can_read=can_read),
            max_turns=MESSAGES_PER_PAGE,
        )

    def part_view(self, request: HttpRequest, object_id: UUID, seq: int, part: str) -> HttpResponse:
        thread = self.find(request, object_id)
        open_content(request, thread)
        return serve_part(get_object_or_404(thread.messages, seq=seq).parts, part)

    @method_decorator(sensitive_post_parameters())
    def search_view(self, request: HttpRequest) -> HttpResponse:
        context = build_search_context(request)
        return self.render_page(request, "console/search.html", title="Search", **context)

    @admin.display(description="Thread")
    def thread_key(self, thread: Thread) -> str:
        return escape_control_characters(thread.key)

    @admin.display(description="Subject")
    def subject_key(self, thread: Thread) -> str | None:
        return escape_control_characters(thread.subject.key) if thread.subject else None

    @admin.display(description="Messages")
    def message_count(self, thread: Any) -> str:
        return format_number(thread.last_seq or 0)

    @admin.display(description="Calls")
    def call_count(self, thread: Any) -> str:
        return format_number(thread.last_call_number or 0)

    @admin.display(description="Last active")
    def last_active(self, thread: Thread) -> str:
        return format_time(thread.active_at)

    @admin.display(description="State", empty_value="")
    def state_badges(self, thread: Thread) -> str:
        return render_state_badges(thread)


def _open_if_permitted(request: HttpRequest, thread: Thread) -> bool:
    """Open the thread's content if the user's role reads content, and return whether it does."""
    can_read = has_permission(request, ConsolePermission.READ, thread.organization_id)
    if can_read:
        open_content(request, thread)
    return can_read


def _get_selected_call(request: HttpRequest, thread: Thread) -> Attempt | None:
    if "call" not in request.GET:
        return None
    try:
        call_id = UUID(request.GET["call"])
    except ValueError:
        raise Http404 from None
    return get_object_or_404(thread.attempts, id=call_id)


def _get_focus_seq(request: HttpRequest, marker: InclusionMarker | None) -> int | None:
    """Return the `seq` in `?message=`, or else that of the selected call's reply or last input."""
    requested = request.GET.get("message", "")
    if requested.isdecimal() and len(requested) < 10:
        return int(requested)
    if marker is None:
        return None
    reply_seq = marker.call.replies.values_list("seq", flat=True).first()
    return reply_seq or max(marker.report.verbatim, default=None)
