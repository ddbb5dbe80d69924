"""Runs an admin's `search_fields`, matching content only in rows where the user may read it."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from django.contrib import admin
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest

from muniment.console.classification import ContentSource, find_declared_sources, find_path_sources
from muniment.console.field_guards import filter_readable
from muniment.console.query_inspection import AuthorizedSubquery, find_query_sources


def find_search_sources(model: type[Model], search_fields: Iterable[Any]) -> set[ContentSource]:
    return find_path_sources(model, [str(name).lstrip("^=@") for name in search_fields])


def search_guarded_fields(
    model_admin: admin.ModelAdmin[Any], request: HttpRequest, rows: QuerySet[Any], term: str
) -> QuerySet[Any]:
    """Return the rows that match `term` by metadata alone, or by any field if they are readable."""
    model = model_admin.model

    def find_matches(candidates: QuerySet[Any], search_fields: list[Any]) -> QuerySet[Any]:
        searcher = admin.ModelAdmin(model, model_admin.admin_site)
        vars(searcher)["search_fields"] = search_fields
        matches, _ = searcher.get_search_results(request, candidates, term)
        return matches.order_by().values("pk")

    all_fields = list(model_admin.get_search_fields(request))
    metadata_fields = [name for name in all_fields if not find_search_sources(model, [name])]
    condition = Q(pk__in=find_matches(rows, metadata_fields) if metadata_fields else [])
    if _can_search_content(model_admin, request):
        readable = filter_readable(request, rows, find_search_sources(model, all_fields))
        condition |= Q(pk__in=AuthorizedSubquery(find_matches(readable, all_fields)))
    return rows.filter(condition)


def wrap_search(model_admin: Any, search: Callable[..., Any]) -> Callable[..., Any]:
    """Confine the result of a `get_search_results` method, whichever class defines it."""

    @wraps(search)
    def run_scoped(request: HttpRequest, queryset: QuerySet[Any], search_term: str) -> Any:
        rows, may_have_duplicates = search(request, queryset, search_term)
        if rows is not queryset:  # Django's recipe for this method adds rows from the whole table.
            rows = model_admin.filter_by_organization(request, rows)
        if search_term and not _can_search_content(model_admin, request):
            declared = find_declared_sources(model_admin.model, search)
            rows = rows.none() if find_query_sources(rows, declared) else rows
        return rows, may_have_duplicates

    return run_scoped


def _can_search_content(model_admin: Any, request: HttpRequest) -> bool:
    """Return whether `request` is for the admin's list, which asks for a purpose and logs.

    Autocompletion and a theme's site-wide search cannot do either.
    """
    list_name = f"{model_admin.opts.app_label}_{model_admin.opts.model_name}_changelist"
    return getattr(request.resolver_match, "url_name", None) == list_name
