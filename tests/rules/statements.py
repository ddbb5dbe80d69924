"""INSERT statements that are valid except for the columns that a test overrides."""

from uuid import uuid4

from django.db import connection

from tests.sql import run_sql

INSERT_SNAPSHOT = (
    "INSERT INTO lineage_snapshot (id, thread_id, runs) VALUES (gen_random_uuid(), %s, %s)"
)


def copy_row(row, **changes):
    """Insert a copy of a model instance's row, in raw SQL, with some columns changed."""
    table = row._meta.db_table
    columns = [field.column for field in row._meta.concrete_fields]
    if isinstance(row.pk, int):
        columns.remove("id")
    else:
        changes = {"id": uuid4(), **changes}
    names = ", ".join(map(connection.ops.quote_name, columns))
    expressions = ", ".join("%s" if name in changes else f'"{name}"' for name in columns)
    values = [changes[name] for name in columns if name in changes]
    statement = f"INSERT INTO {table} ({names}) SELECT {expressions} FROM {table} WHERE id = %s"
    return run_sql(f"{statement} RETURNING id", *values, row.pk)[0][0]
