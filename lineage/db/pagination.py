"""Keyset pagination: a page starts after a given row, so inserts and deletes never shift it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from django.db.models import QuerySet, Subquery

from lineage.db.connections import independent_transaction

DEFAULT_PAGE_SIZE = 500


@dataclass(frozen=True, slots=True)
class KeysetPage[Row]:
    rows: list[Row]
    next_key: Any
    """The `after` argument for the next page, or None on the last page."""


def fetch_page[Row](
    queryset: QuerySet[Any, Row],
    *,
    order_by: str = "pk",
    after: Any = None,
    size: int = DEFAULT_PAGE_SIZE,
    is_unique: bool = True,
) -> KeysetPage[Row]:
    """Fetch up to `size` rows that follow the key `after`, in one query.

    `order_by` is a non-null field, with "-" for descending order, and a key is one of its values.
    If its values repeat within `queryset`, pass `is_unique=False`: the primary key then breaks
    ties and is the key. Rows are model instances or `values_list(named=True)` tuples.
    """
    field = order_by.removeprefix("-")
    sign, beyond, before = ("", "gt", "lt") if field == order_by else ("-", "lt", "gt")
    if after is not None and is_unique:
        queryset = queryset.filter(**{f"{field}__{beyond}": after})
    elif after is not None:
        boundary = Subquery(queryset.filter(pk=after).values(field)[:1])
        queryset = queryset.filter(**{f"{field}__{beyond}e": boundary})
        queryset = queryset.exclude(**{field: boundary, f"pk__{before}e": after})
    ordering = [order_by] if is_unique else [order_by, f"{sign}pk"]
    rows = list(queryset.order_by(*ordering)[: size + 1])
    if len(rows) <= size:
        return KeysetPage(rows, None)
    return KeysetPage(rows[:size], getattr(rows[size - 1], field if is_unique else "pk"))


def iter_pages[Row](
    queryset: QuerySet[Any, Row], *, order_by: str = "pk", size: int = DEFAULT_PAGE_SIZE
) -> Iterator[list[Row]]:
    """Yield non-empty pages in the order of a unique field, with no transaction open in between."""
    after = None
    while True:
        with independent_transaction():
            page = fetch_page(queryset, order_by=order_by, after=after, size=size)
        if page.rows:
            yield page.rows
        if (after := page.next_key) is None:
            return


def iter_rows[Row](
    queryset: QuerySet[Any, Row], *, order_by: str = "pk", size: int = DEFAULT_PAGE_SIZE
) -> Iterator[Row]:
    """Yield the rows of `iter_pages` one by one."""
    return chain.from_iterable(iter_pages(queryset, order_by=order_by, size=size))
