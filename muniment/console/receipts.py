"""The pages of erasure receipts, which can be found by a key although they hold none."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import URLPattern, path
from django.utils.http import content_disposition_header

from archive.models import Receipt
from lineage.models.threads import MAX_KEY_LENGTH
from muniment.console import navigation, previews, register
from muniment.console.long_lists import LongListAdmin
from muniment.console.permissions import get_organizations
from muniment.console.rendering import format_number, format_time
from muniment.models.grants import ConsolePermission

navigation.add(
    "Compliance", "Receipts", "admin:archive_receipt_changelist", ConsolePermission.AUDIT, 20
)


class ReceiptSearchForm(forms.Form):
    """Submitted by POST, so that an erased key appears in no URL or server log."""

    key = forms.CharField(max_length=MAX_KEY_LENGTH, strip=False)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.POST if "key" in request.POST else None)


@register(Receipt)
class ReceiptAdmin(LongListAdmin[Receipt]):
    required_permission = ConsolePermission.AUDIT
    change_list_template = "console/receipts/list.html"
    page_template = "console/receipts/detail.html"
    list_display = [
        "issue_time",
        "scope_label",
        "organization_slug",
        "ground",
        "approved_by",
        "thread_count",
        "message_count",
        "call_count",
    ]
    list_select_related = ["organization"]
    list_per_page = 50
    ordering = ["-pk"]
    keyset_field = "pk"
    sortable_by = ()

    def get_urls(self) -> list[URLPattern]:
        return [
            path("<object_id>/json/", self.json_view, name="archive_receipt_json"),
            *super().get_urls(),
        ]

    def get_list_context(self, request: HttpRequest) -> dict[str, Any]:
        return {"form": ReceiptSearchForm(request)}

    def filter_rows(self, request: HttpRequest, queryset: Any) -> QuerySet[Receipt]:
        form = ReceiptSearchForm(request)
        if form.is_valid():
            organizations = get_organizations(request, self.required_permission)
            queryset = queryset.for_key(form.cleaned_data["key"], organizations)
        elif form.is_bound:
            queryset = queryset.none()
        return super().filter_rows(request, queryset)

    @admin.display(description="Issued")
    def issue_time(self, receipt: Receipt) -> str:
        return format_time(receipt.issued_at)

    @admin.display(description="Erased")
    def scope_label(self, receipt: Receipt) -> str:
        return receipt.get_scope_display()

    @admin.display(description="Threads")
    def thread_count(self, receipt: Receipt) -> str:
        return format_number(receipt.counts.get("threads"))

    @admin.display(description="Messages")
    def message_count(self, receipt: Receipt) -> str:
        return format_number(receipt.counts.get("messages"))

    @admin.display(description="Calls")
    def call_count(self, receipt: Receipt) -> str:
        return format_number(receipt.counts.get("calls"))

    def detail_view(self, request: HttpRequest, receipt: Receipt) -> HttpResponse:
        return self.render_page(
            request,
            self.page_template,
            title="Receipt of erasure",
            receipt=receipt,
            erased_counts=previews.build_count_rows(receipt.counts),
            exports=previews.parse_exports(receipt.exports),
        )

    def json_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        receipt = self.find(request, object_id)
        disposition = content_disposition_header(True, f"receipt-{receipt.id}.json")
        return JsonResponse(
            receipt.as_json(),
            json_dumps_params={"indent": 2},
            headers={"Content-Disposition": disposition},
        )
