"""Finds the content that a queryset filters or sorts by, whichever code built it.

This is the console's only use of the undocumented attributes of Django's `Query`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models import F, OrderBy, QuerySet, Subquery
from django.db.models.expressions import Col
from django.db.models.sql import Query

from muniment.console.classification import ContentSource, is_content_field
from muniment.ownership import get_concrete_model


class AuthorizedSubquery(Subquery):
    """A subquery that is already confined to readable rows, and so is not inspected."""


def find_query_sources(
    queryset: QuerySet[Any], declared: set[ContentSource], expressions: Iterable[Any] = ()
) -> set[ContentSource]:
    """Return `declared`, plus the content in `expressions` and the WHERE and ORDER BY clauses.

    Raise ImproperlyConfigured for content in a subquery that is not `declared`: nothing says how
    its rows relate to those of the list.
    """
    sort_keys = [_to_expression(key) for key in queryset.query.order_by if key != "?"]
    aliases = {f"inspected_{n}": each for n, each in enumerate([*sort_keys, *expressions])}
    query = queryset.alias(**aliases).query
    declared_models = {get_concrete_model(source.model) for source in declared}
    sources = set(declared)
    for node in (query.where, *(query.annotations[alias] for alias in aliases)):
        for column in _iter_columns(node):
            field = column.target
            if not is_content_field(field):
                continue
            if column.alias in query.alias_map:
                sources.add(ContentSource.from_field(field, _get_relation(query, column.alias)))
            elif field.model not in declared_models:
                raise ImproperlyConfigured(
                    f"The list of {queryset.model._meta.label} reads {field} in a subquery."
                    " Name the path to that field with @reads_content on the filter, the column"
                    " or get_search_results."
                )
    return sources


def _to_expression(sort_key: Any) -> Any:
    if isinstance(sort_key, str):
        return F(sort_key.removeprefix("-"))
    return sort_key.expression if isinstance(sort_key, OrderBy) else sort_key


def _iter_columns(node: Any) -> Iterator[Any]:
    if isinstance(node, Col):
        yield node
        return
    children: Iterable[Any] = ()
    if isinstance(node, Query):
        children = [node.where, *node.select, *node.annotations.values(), *node.combined_queries]
    elif hasattr(node, "get_source_expressions") and not isinstance(node, AuthorizedSubquery):
        children = node.get_source_expressions()
    for child in children:
        yield from _iter_columns(child)


def _get_relation(query: Any, alias: str) -> str:
    """Return the lookup from the query's model to the table that is joined as `alias`."""
    names: list[str] = []
    while (join := query.alias_map[alias]).parent_alias:
        names.insert(0, join.join_field.name)
        alias = join.parent_alias
    return "__".join(names)
