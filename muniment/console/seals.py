"""The seals page, with the last verification's findings, and the download of evidence bundles."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.loader import render_to_string
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.http import content_disposition_header

from archive.models import Access, Disposal, Finding, Leaf, Receipt, Verification
from archive.seals import log, recovery, signing
from archive.seals.bundles import builder
from archive.stores import StoreError
from lineage.admin_urls import reverse_admin
from lineage.exceptions import Unavailable
from lineage.models import Attempt, Organization
from muniment.console import navigation, register
from muniment.console.access import ScopedAdmin
from muniment.console.content import open_evidence
from muniment.console.forms import get_post_data
from muniment.console.permissions import get_organization_ids, require_permission
from muniment.models.grants import ConsolePermission

MAX_LISTED_SIGN_OFFS = 20
SIGNING_ERRORS = (signing.NoSigningKey, log.SealIntegrityError, StoreError)

navigation.add(
    "Compliance", "Seals", "admin:archive_verification_changelist", ConsolePermission.AUDIT, 90
)


class SignOffForm(forms.Form):
    reason = forms.ChoiceField(
        label="Why is it acceptable?",
        choices=[(ground.value, ground.label) for ground in Disposal.SIGN_OFFS],
        widget=forms.RadioSelect,
    )


@register(Finding)
class FindingAdmin(ScopedAdmin[Finding]):
    """Lists the damage that the last verification found, within the rest of the seals page."""

    required_permission = ConsolePermission.AUDIT
    organization_path = "organization_id"
    change_list_template = "console/seals/list.html"
    list_display = ["kind_badge", "description", "sign_off_state"]
    list_display_links = None

    def has_module_permission(self, request: HttpRequest) -> bool:
        return False  # The admin's index links to `VerificationAdmin`.

    def filter_by_organization(self, request: HttpRequest, rows: Any) -> Any:
        return rows.visible_to(get_organization_ids(request, self.required_permission))

    def filter_rows(self, request: HttpRequest, queryset: Any) -> QuerySet[Finding]:
        damage = queryset.from_latest_verification().damage().with_signed_off()
        return super().filter_rows(request, damage)

    def get_list_context(self, request: HttpRequest) -> dict[str, Any]:
        organization_ids = get_organization_ids(request, self.required_permission)
        verification = Verification.objects.order_by("id").last()
        # Not `get_queryset`: a subclass that hides some findings must not turn the verdict green.
        findings = Finding.objects.filter(verification=verification).visible_to(organization_ids)
        sign_offs = Disposal.objects.sign_offs().filter(organization_id__in=organization_ids)
        return {
            "verification": verification,
            "has_damage": findings.damage().exists(),
            "unsealed_count": sum(
                findings.filter(kind=Finding.Kind.NOT_YET_SEALED).values_list("count", flat=True)
            ),
            # All organizations share the log, so its totals would reveal the others' volume.
            "shows_totals": not Organization.objects.exclude(id__in=organization_ids).exists(),
            "checkpoint": log.get_latest_checkpoint(),
            "sign_offs": sign_offs.order_by("-at")[:MAX_LISTED_SIGN_OFFS],
            **_build_key_context(),
        }

    def prepare_rows(self, request: HttpRequest, rows: list[Any]) -> None:
        organization_ids = get_organization_ids(request, ConsolePermission.ERASE)
        for finding in rows:
            finding.can_sign_off = finding.organization_id in organization_ids

    @admin.display(description="Kind")
    def kind_badge(self, finding: Finding) -> str:
        return render_to_string("console/seals/partials.html#kind", {"finding": finding})

    @admin.display(description="What")
    def description(self, finding: Finding) -> str:
        return render_to_string("console/seals/partials.html#description", {"finding": finding})

    @admin.display(description="Sign-off")
    def sign_off_state(self, finding: Any) -> str:
        if not finding.excusable:
            return format_html('<span class="m-quiet">{}</span>', "Needs repair")
        if finding.signed_off:
            return format_html('<span class="m-badge good">{}</span>', "Signed off since")
        if not finding.can_sign_off:
            return format_html('<span class="m-quiet">{}</span>', "Awaits an officer")
        url = reverse_admin("archive_verification_sign_off", finding.id)
        return format_html('<a href="{}">Sign off</a>', url)


@register(Verification)
class VerificationAdmin(ScopedAdmin[Verification]):
    """Serves the seals page, which is the list of the site's `FindingAdmin`, and the sign-off."""

    required_permission = ConsolePermission.AUDIT
    has_list_page = has_detail_page = False

    def get_urls(self) -> list[URLPattern]:
        return [
            path(
                "findings/<int:finding_id>/",
                self.sign_off_view,
                name="archive_verification_sign_off",
            ),
            *super().get_urls(),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.admin_site.is_registered(Finding):
            raise Http404
        return self.admin_site.get_model_admin(Finding).changelist_view(request, extra_context)

    def sign_off_view(self, request: HttpRequest, finding_id: int) -> HttpResponse:
        finding: Any = get_object_or_404(Finding, id=finding_id, excusable=True)
        require_permission(request, ConsolePermission.ERASE, finding.organization_id)
        form = SignOffForm(get_post_data(request))
        if form.is_valid():
            try:
                record_count = recovery.sign_off_findings(
                    [finding.owner], ground=form.cleaned_data["reason"], by=request.user
                )
            except SIGNING_ERRORS as error:
                form.add_error(None, str(error))
            else:
                self.message_user(request, f"Records signed off: {record_count:,}.", "success")
                return redirect(reverse_admin("archive_verification_changelist"))
        return self.render_page(
            request,
            "console/seals/sign_off.html",
            title="Sign off",
            findings=finding.verification.findings.filter(owner=finding.owner, excusable=True),
            form=form,
        )


@register(Leaf)
class BundleAdmin(ScopedAdmin[Leaf]):
    """Serves the evidence bundles. Leaves themselves have no pages."""

    has_list_page = has_detail_page = False

    def has_module_permission(self, request: HttpRequest) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        return [
            path("calls/<uuid:call_id>/", self.call_bundle_view, name="archive_call_bundle"),
            path(
                "receipts/<uuid:receipt_id>/",
                self.receipt_bundle_view,
                name="archive_receipt_bundle",
            ),
        ]

    def call_bundle_view(self, request: HttpRequest, call_id: UUID) -> HttpResponse:
        call = get_object_or_404(Attempt, id=call_id)
        call_evidence = open_evidence(request, call, Access.Action.EXPORT)
        return _serve_bundle(call_id, lambda: builder.build_call_bundle(call_evidence))

    def receipt_bundle_view(self, request: HttpRequest, receipt_id: UUID) -> HttpResponse:
        receipt = get_object_or_404(Receipt, id=receipt_id)
        require_permission(request, ConsolePermission.AUDIT, receipt.organization_id)
        return _serve_bundle(receipt_id, lambda: builder.build_receipt_bundle(receipt))


def _build_key_context() -> dict[str, Any]:
    try:
        keyring = signing.load_keyring()
    except signing.NoSigningKey as error:
        return {"key_error": error}
    return {"public_key": keyring.signing_key.public_key, "retired_keys": keyring.retired_keys}


def _serve_bundle(record_id: UUID, build_bundle: Callable[[], bytes]) -> HttpResponse:
    try:
        bundle = build_bundle()
    except SIGNING_ERRORS as error:
        raise Unavailable(str(error)) from None
    disposition = content_disposition_header(True, f"evidence-{record_id}.zip")
    return HttpResponse(
        bundle, content_type="application/zip", headers={"Content-Disposition": disposition}
    )
