"""Raw SQL, on Django's connection or on a concurrent one."""

import time
from contextlib import contextmanager

import psycopg
import pytest
from django.db import IntegrityError, connection


def run_sql(statement, *values):
    with connection.cursor() as cursor:
        cursor.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None


def assert_refused(reason, statement, *values):
    with pytest.raises(IntegrityError, match=reason):
        run_sql(statement, *values)


@contextmanager
def open_second_connection(isolation="READ COMMITTED"):
    """Yield a connection without autocommit."""
    with psycopg.connect(**connection.get_connection_params()) as other:
        other.isolation_level = psycopg.IsolationLevel[isolation.replace(" ", "_")]
        try:
            yield other
        finally:
            other.rollback()


def wait_until_blocked(other):
    deadline = time.monotonic() + 20
    while not run_sql("SELECT pg_blocking_pids(%s)", other.info.backend_pid)[0][0]:
        assert time.monotonic() < deadline, "the second connection was never blocked"
        time.sleep(0.005)


def dump_all_rows():
    """Return every row of every table, as text."""
    return "\n".join(
        row
        for table in connection.introspection.table_names()
        for (row,) in run_sql(f'SELECT entry::text FROM "{table}" entry')
    )
