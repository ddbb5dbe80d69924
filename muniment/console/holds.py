"""The pages of holds, restrictions and support's requests for a hold."""

from collections.abc import Callable
from datetime import datetime
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, path
from django.utils.decorators import method_decorator
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from archive import holds
from archive.models import Hold, Restriction, RightsRequest
from archive.models.protections import ProtectionQuerySet
from lineage.admin_urls import reverse_admin
from lineage.db.connections import independent_transaction
from lineage.models import Thread
from lineage.models.threads import MAX_KEY_LENGTH
from muniment.console import navigation, register
from muniment.console.access import ScopedAdmin
from muniment.console.changelist import Tab
from muniment.console.forms import ReasonForm, capture_form_errors, get_post_data
from muniment.console.long_lists import LongListAdmin
from muniment.console.permissions import get_organization_ids, has_permission, require_permission
from muniment.console.rendering import format_time
from muniment.console.targets import Target, render_link, render_text
from muniment.models.grants import ConsolePermission
from muniment.models.hold_requests import HoldRequest, HoldRequestQuerySet, validate_holdable

MAX_DISPLAYED_REASON_LENGTH = 200

navigation.add("Compliance", "Holds", "admin:archive_hold_changelist", ConsolePermission.AUDIT, 30)
navigation.add(
    "Compliance",
    "Restrictions",
    "admin:archive_restriction_changelist",
    ConsolePermission.AUDIT,
    35,
)


class ProtectionForm(ReasonForm):
    owner = forms.CharField(
        max_length=MAX_KEY_LENGTH, help_text="Who answers for it, and decides when it ends."
    )


class ProtectionAdmin[P: (Hold, Restriction)](LongListAdmin[P]):
    """Lists, places and releases holds or restrictions."""

    effect: str
    """What this kind of protection does, in an officer's words."""
    place_protection: Callable[..., P]

    required_permission = ConsolePermission.AUDIT
    change_list_template = "console/holds/list.html"
    list_display = [
        "subject_link",
        "coverage",
        "reasons",
        "owner",
        "placement",
        "release",
        "release_link",
    ]
    list_display_links = None
    list_select_related = ["subject", "thread__subject"]
    list_per_page = 50
    ordering = ["-pk"]
    keyset_field = "pk"
    sortable_by = ()
    tabs = {
        "active": Tab("In force", ProtectionQuerySet.active),
        "released": Tab("Released", ProtectionQuerySet.released),
    }

    def get_urls(self) -> list[URLPattern]:
        prefix = f"{self.opts.app_label}_{self.opts.model_name}"
        return [
            path("place/", self.place_view, name=f"{prefix}_place"),
            path("<object_id>/release/", self.release_view, name=f"{prefix}_release"),
            *super().get_urls(),
        ]

    def get_hold_requests(self) -> HoldRequestQuerySet:
        """Return the waiting requests that placing this kind of protection would answer."""
        return HoldRequest.objects.none()

    def get_list_context(self, request: HttpRequest) -> dict[str, Any]:
        organization_ids = get_organization_ids(request, ConsolePermission.HOLD)
        hold_requests = self.get_hold_requests().filter(thread__organization__in=organization_ids)
        return {"effect": self.effect, "hold_requests": hold_requests.select_related("thread")}

    def get_list_display(self, request: HttpRequest) -> Any:
        hidden = {"release_link" if self.get_tab_name(request) == "released" else "release"}
        if not has_permission(request, ConsolePermission.HOLD):
            hidden |= {"reasons", "release_link"}
        return [name for name in super().get_list_display(request) if name not in hidden]

    def prepare_rows(self, request: HttpRequest, rows: list[Any]) -> None:
        for row in rows:
            row.can_hold = has_permission(request, ConsolePermission.HOLD, row.organization_id)

    @admin.display(description="Subject")
    def subject_link(self, protection: P) -> str | None:
        subject = _get_target(protection).subject
        return render_link(subject) if subject else None

    @admin.display(description="Covers")
    def coverage(self, protection: P) -> str:
        return render_link(protection.thread) if protection.thread else "Everything"

    @admin.display(description="Reason")
    def reasons(self, protection: Any) -> str:
        if not protection.can_hold:
            return ""
        reason = render_text(protection.reason, MAX_DISPLAYED_REASON_LENGTH)
        if not protection.release_reason:
            return reason
        release_reason = render_text(protection.release_reason, MAX_DISPLAYED_REASON_LENGTH)
        return format_html('{}<div class="m-quiet">On release: {}</div>', reason, release_reason)

    @admin.display(description="Placed")
    def placement(self, protection: P) -> str:
        return _render_signature(protection.placed_at, protection.placed_by)

    @admin.display(description="Released")
    def release(self, protection: P) -> str | None:
        released_at = protection.released_at
        return _render_signature(released_at, protection.released_by) if released_at else None

    @admin.display(description="")
    def release_link(self, protection: Any) -> str:
        if not protection.can_hold:
            return ""
        url = reverse_admin(f"archive_{self.opts.model_name}_release", protection.id)
        return format_html('<a href="{}">Release</a>', url)

    def place_view(self, request: HttpRequest) -> HttpResponse:
        target = Target.from_request(request, ConsolePermission.HOLD)
        username = request.user.get_username()
        hold_requests = self.get_hold_requests().filter(thread=target.thread)
        reason = hold_requests.values_list("reason", flat=True).first() if target.thread else None
        form = ProtectionForm(get_post_data(request), initial={"owner": username, "reason": reason})
        if form.is_valid():
            with capture_form_errors(form):
                with independent_transaction():
                    self.place_protection(**target.kwargs, **form.cleaned_data, by=request.user)
                    hold_requests.decide(HoldRequest.Outcome.PLACED, by=username)
                self.message_user(request, f"The {self.opts.model_name} is in force.")
                return redirect(target.return_url)
        return self.render_page(
            request,
            "console/holds/place.html",
            title=f"Place a {self.opts.model_name}",
            effect=self.effect,
            target=target,
            form=form,
        )

    def release_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        protection = self.find(request, object_id)
        require_permission(request, ConsolePermission.HOLD, protection.organization_id)
        target = _get_target(protection)
        blocked_erasure = RightsRequest.objects.blocked_by(protection).first()
        form = ReasonForm(get_post_data(request))
        if form.is_valid():
            with capture_form_errors(form):
                holds.release(protection, by=request.user, **form.cleaned_data)
                self.message_user(request, f"The {self.opts.model_name} is released.")
                return redirect(blocked_erasure or target.return_url)
        return self.render_page(
            request,
            "console/holds/release.html",
            title=f"Release a {self.opts.model_name}",
            protection=protection,
            blocked_erasure=blocked_erasure,
            target=target,
            form=form,
        )


@register(Hold)
class HoldAdmin(ProtectionAdmin[Hold]):
    effect = "A hold stops erasure, expiry and deletion until it is released."
    place_protection = staticmethod(holds.hold)

    def get_hold_requests(self) -> HoldRequestQuerySet:
        return HoldRequest.objects.waiting()


@register(Restriction)
class RestrictionAdmin(ProtectionAdmin[Restriction]):
    effect = (
        "A restriction (GDPR Article 18) keeps the data, "
        "but bars support staff, replay and new calls from it."
    )
    place_protection = staticmethod(holds.restrict)


@register(HoldRequest)
class HoldRequestAdmin(ScopedAdmin[HoldRequest]):
    """Submits and declines requests. `HoldAdmin` shows the waiting ones above its list."""

    required_permission = ConsolePermission.ASK_FOR_HOLD
    organization_path = "thread__organization"
    has_list_page = has_detail_page = False

    def get_urls(self) -> list[URLPattern]:
        return [
            path("ask/<uuid:thread_id>/", self.submit_view, name="muniment_holdrequest_ask"),
            path("<object_id>/decline/", self.decline_view, name="muniment_holdrequest_decline"),
        ]

    def has_module_permission(self, request: HttpRequest) -> bool:
        return False

    def submit_view(self, request: HttpRequest, thread_id: UUID) -> HttpResponse:
        thread = get_object_or_404(Thread, id=thread_id)
        require_permission(request, self.required_permission, thread.organization_id)
        if has_permission(request, ConsolePermission.HOLD, thread.organization_id):
            return redirect(reverse_admin("archive_hold_place", query={"thread": thread.id}))
        validate_holdable(thread)
        form = ReasonForm(get_post_data(request))
        if form.is_valid():
            HoldRequest.objects.submit(thread, by=request.user.get_username(), **form.cleaned_data)
            return redirect(request.path)
        return self.render_page(
            request,
            "console/holds/ask.html",
            title="Ask for a hold",
            target=Target(thread.subject, thread),
            last_request=thread.hold_requests.last(),
            form=form,
        )

    @method_decorator(require_POST)
    def decline_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        hold_request = self.find(request, object_id)
        require_permission(request, ConsolePermission.HOLD, hold_request.thread.organization_id)
        HoldRequest.objects.filter(id=hold_request.id).decide(
            HoldRequest.Outcome.DECLINED, by=request.user.get_username()
        )
        self.message_user(request, "The request for a hold is declined.")
        return redirect(reverse_admin("archive_hold_changelist"))


def _get_target(protection: Hold | Restriction) -> Target:
    thread = protection.thread
    return Target(thread.subject if thread else protection.subject, thread)


def _render_signature(signed_at: datetime, signed_by: str) -> str:
    return format_html(
        '{} <span class="m-quiet">by <bdi>{}</bdi></span>',
        format_time(signed_at, "j M Y"),
        signed_by,
    )
