"""Executes the dashboard's aggregate queries."""

from typing import Any

from django.db import connection

from lineage.db.connections import disable_jit


def fetch_aggregate_row(sql: str, params: Any) -> tuple[Any, ...]:
    """Return the one row of `sql`, without JIT: compiling would take longer than the query."""
    with disable_jit(), connection.cursor() as cursor:
        cursor.execute(sql, params)
        return tuple(cursor.fetchone())
