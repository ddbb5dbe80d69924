"""The console's ChangeList: tabs, a filter form, and guards on the content that it reaches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.contrib.admin.options import IS_POPUP_VAR, TO_FIELD_VAR
from django.contrib.admin.views.main import ChangeList
from django.db.models import Q, QuerySet
from django.http import HttpRequest

from muniment.console.classification import (
    ContentSource,
    find_declared_sources,
    find_display_sources,
    find_path_sources,
)
from muniment.console.field_guards import (
    FieldGuard,
    authorize_query,
    filter_readable,
    log_query,
)
from muniment.console.filters import wrap_list_filter
from muniment.console.query_inspection import find_query_sources
from muniment.console.search_fields import find_search_sources

TAB_PARAMETER = "show"


@dataclass(frozen=True, slots=True)
class Tab:
    label: str
    condition: Q | Callable[[Any], QuerySet[Any]] = field(default_factory=Q)
    """A filter, or a function such as a QuerySet method that applies one."""
    ordering: Sequence[str] = ()

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        condition = self.condition
        return queryset.filter(condition) if isinstance(condition, Q) else condition(queryset)


class ScopedChangeList(ChangeList):
    model_admin: Any

    def __init__(
        self, request: HttpRequest, model: Any, list_display: Any, *args: Any, **kwargs: Any
    ) -> None:
        self.request = request
        self.query_sources: set[ContentSource] = set()
        super().__init__(request, model, list_display, *args, **kwargs)
        self._authorize_rows()

    @property
    def tab(self) -> str | None:
        name: str | None = self.model_admin.get_tab_name(self.request)
        return name

    @property
    def tab_links(self) -> list[tuple[str, str, bool]]:
        """The label and query string of each tab, and whether it is selected."""
        return [
            (tab.label, self.get_query_string({TAB_PARAMETER: name}), name == self.tab)
            for name, tab in self.model_admin.tabs.items()
        ]

    @property
    def filter_form(self) -> Any:
        return self.model_admin.get_filter_form(self.request)

    @property
    def carried_parameters(self) -> list[tuple[str, str]]:
        """The parameters that submitting the filter form must keep."""
        return [
            (name, value)
            for name, values in self.filter_params.items()
            for value in values
            if name not in self.filter_form.fields
        ]

    @property
    def is_filtered(self) -> bool:
        # Django's `has_active_filters` leaves out `date_hierarchy` and lookups typed in the URL.
        has_form_input = self.filter_form is not None and self.filter_form.has_changed()
        return bool(self.get_filters_params() or self.query or has_form_input)

    @property
    def unfiltered_query_string(self) -> str:
        kept = (TAB_PARAMETER, IS_POPUP_VAR, TO_FIELD_VAR, *self.model_admin.extra_parameters)
        return self.get_query_string({name: None for name in self.params if name not in kept})

    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        reserved = self.model_admin.get_reserved_parameters()
        lookups = super().get_filters_params(params)
        return {name: value for name, value in lookups.items() if name not in reserved}

    def get_filters(self, request: HttpRequest) -> Any:
        configured = self.list_filter
        self.list_filter = [wrap_list_filter(each) for each in configured]
        try:
            return super().get_filters(request)
        finally:
            self.list_filter = configured

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        """Return the rows to list. A query on content matches only rows where it is readable."""
        rows: QuerySet[Any] = super().get_queryset(request, exclude_parameters)
        sources = self._find_query_sources(rows, exclude_parameters)
        searched = find_search_sources(self.model, self.search_fields) if self.query else set()
        if new_sources := (sources | searched) - self.query_sources:
            self.query_sources |= new_sources
            if exclude_parameters:  # Counted after the page was logged.
                log_query(request, rows.none(), new_sources)
            else:
                authorize_query(request, new_sources)
        filtered: QuerySet[Any] = self.model_admin.filter_rows(request, rows)
        return filter_readable(request, filtered, sources)

    def _find_query_sources(self, rows: QuerySet[Any], facet_parameters: Any) -> set[ContentSource]:
        declared: set[ContentSource] = set()
        if self.query:
            declared |= find_declared_sources(self.model, self.model_admin.get_search_results)
        facet_counts = []
        for spec in self.filter_specs:
            is_counted = spec.expected_parameters() == facet_parameters
            if is_counted:
                facet_counts += spec.get_facet_counts(self.pk_attname, rows).values()  # type: ignore[attr-defined]
            if is_counted or spec.used_parameters:
                declared |= find_declared_sources(self.model, spec)
                declared |= find_path_sources(self.model, [getattr(spec, "field_path", "")])
        for index in self.get_ordering_field_columns():
            if index < len(self.list_display):
                declared |= find_display_sources(self.model_admin, self.list_display[index])
        return find_query_sources(rows, declared, facet_counts)

    def _authorize_rows(self) -> None:
        """Log the content behind the page's rows, and hide the columns that may not be read."""
        rows = list(self.result_list)
        if self.query_sources:
            listed = self.model._base_manager.filter(pk__in=[row.pk for row in rows])
            log_query(self.request, listed, self.query_sources)
        guard = FieldGuard(self.request, self.model_admin, is_list=True)
        self.list_display = guard.wrap(self.list_display)
        self.list_display_links = self.list_display_links and guard.wrap(self.list_display_links)
        self.sortable_by = self.sortable_by and guard.wrap(self.sortable_by)
        guard.authorize(rows)
        self.model_admin.prepare_rows(self.request, rows)
