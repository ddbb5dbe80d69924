"""Grants a database role what the application needs, but no way to disable a trigger.

The catalog queries are sent as text, so the database holds no copy that could be tampered with.
"""

from django.db import connection, transaction
from psycopg import sql

from lineage.db.connections import fetch_rows
from lineage.db.sql import load_sql
from lineage.exceptions import InvalidRequest


def grant_row_privileges(role: str) -> None:
    """Let `role` read and write rows. The session must own the tables.

    Raise `InvalidRequest` if `role` could bypass the triggers.
    """
    with transaction.atomic():
        raw_connection = connection.connection
        if not fetch_rows(raw_connection, "SELECT FROM pg_roles WHERE rolname = %s", role):
            raise InvalidRequest(f"There is no role {role!r}. Create it first, with LOGIN only.")
        schema, is_owner = fetch_rows(raw_connection, load_sql("archive.seals", "ownership"))[0]
        if not is_owner:
            raise InvalidRequest("Run this as the role that owns the tables and runs `migrate`.")
        if privileges := find_excess_privileges(role):
            raise InvalidRequest(
                f"The role {role!r} could bypass the triggers: {'; '.join(privileges)}."
            )
        statement = sql.SQL(load_sql("archive.seals", "grant"))
        raw_connection.execute(
            statement.format(role=sql.Identifier(role), schema=sql.Identifier(schema))
        )


def find_excess_privileges(role: str) -> list[str]:
    """Return a description of each way in which `role` could bypass the triggers."""
    rows = fetch_rows(connection.connection, load_sql("archive.seals", "excess_privileges"), role)
    return [description for (description,) in rows]
