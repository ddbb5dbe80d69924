"""Lists that stay fast at any size, because they never count their rows."""

from typing import Any

from django.contrib.admin.views.main import ORDER_VAR, PAGE_VAR, ChangeList
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from lineage.db.pagination import fetch_page
from muniment.console.access import ScopedAdmin
from muniment.console.changelist import ScopedChangeList

KEYSET_PARAMETER = "before"
MAX_PAGE_NUMBER = 200


class UncountedChangeList(ScopedChangeList):
    """Pages by keyset in the admin's own order, and by offset in any other."""

    newer: str | None = None
    older: str | None = None
    """The query strings of the adjacent pages. With a keyset, `newer` is the first page."""
    next_key: object = None
    has_more = False
    beyond_horizon: str | None = None
    """The query string that continues where the filter form stopped looking."""

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        # Like Django's `p`, these are no filters, and a link that filters or sorts drops them.
        for name in (KEYSET_PARAMETER, self.model_admin.page_parameter):
            self.params.pop(name, None)
            self.filter_params.pop(name, None)
        return super().get_queryset(request, exclude_parameters)

    def get_results(self, request: HttpRequest) -> None:
        if self._is_in_keyset_order():
            self._load_keyset_page(request.GET.get(KEYSET_PARAMETER))
        else:
            self._load_numbered_page(request.GET.get(self.model_admin.page_parameter, ""))
        # Equal counts keep the admin's templates from presenting either as a total.
        self.result_count = self.full_result_count = len(self.result_list)
        self.show_admin_actions = True
        self.show_full_result_count = self.can_show_all = self.multi_page = False
        horizon = None if self.has_more else getattr(self.filter_form, "horizon", None)
        if horizon:
            self.beyond_horizon = self.get_query_string({"until": horizon.isoformat()})

    def _is_in_keyset_order(self) -> bool:
        field = self.model_admin.keyset_field
        names = {f"-{field}", f"-{self.opts.pk.name}"} if field == "pk" else {f"-{field}"}
        ordering = self.model_admin.get_ordering(self.request)
        return bool(field and ordering and ordering[0] in names and not self.params.get(ORDER_VAR))

    def _load_keyset_page(self, before: str | None) -> None:
        field = self.model_admin.keyset_field
        try:
            page = fetch_page(
                self.queryset,
                order_by=f"-{field}",
                after=before or None,
                size=self.list_per_page,
                is_unique=field == "pk",
            )
        except ValidationError, ValueError:
            raise BadRequest(f"`{KEYSET_PARAMETER}` must be a primary key.") from None
        self.result_list, self.next_key = page.rows, page.next_key
        self.has_more = page.next_key is not None
        if before:
            self.newer = self.get_query_string()
        if self.has_more:
            self.older = self.get_query_string({KEYSET_PARAMETER: page.next_key})

    def _load_numbered_page(self, requested: str) -> None:
        is_number = requested.isdecimal() and len(requested) < 10
        number = min(max(int(requested), 1), MAX_PAGE_NUMBER) if is_number else 1
        start = (number - 1) * self.list_per_page
        stop = start + self.list_per_page + 1
        form, rows = self.filter_form, self.queryset
        loaded = list(rows[start:stop]) if form is None else form.fetch_rows(rows, start, stop)
        self.result_list = loaded[: self.list_per_page]
        self.has_more = len(loaded) > self.list_per_page
        parameter = self.model_admin.page_parameter
        if number > 1:
            self.newer = self.get_query_string({parameter: number - 1})
        if self.has_more and number < MAX_PAGE_NUMBER:
            self.older = self.get_query_string({parameter: number + 1})


class LongListAdmin[Row: Model](ScopedAdmin[Row]):
    keyset_field: str | None = None
    """The field that `ordering` descends by, to page with `?before=<pk>` instead of by number."""
    page_parameter = PAGE_VAR
    list_per_page = 40

    def get_reserved_parameters(self) -> set[str]:
        return {*super().get_reserved_parameters(), KEYSET_PARAMETER, self.page_parameter}

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return UncountedChangeList
