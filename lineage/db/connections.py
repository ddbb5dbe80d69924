"""Connections and transactions that commit independently of the caller's transaction."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg_pool import PoolTimeout

from lineage.conf import get_setting
from lineage.db import pool
from lineage.db.pool import Connection, PooledDatabaseWrapper
from lineage.db.testing import get_test_case_connection, join_test_transaction

RETRYABLE_ERRORS = (
    psycopg.errors.DeadlockDetected,
    psycopg.errors.SerializationFailure,
    psycopg.errors.UniqueViolation,
)
"""Errors that a concurrent writer causes, so that a retry can succeed."""


@contextmanager
def independent_connection() -> Iterator[Connection]:
    """Yield a psycopg connection in autocommit mode, for the few hot statements."""
    if test_connection := get_test_case_connection():
        with join_test_transaction(test_connection):
            yield test_connection.connection
        return
    connection_pool = pool.get_pool()
    connection = connection_pool.getconn()
    try:
        yield connection
    finally:
        connection_pool.putconn(connection)


@contextmanager
def independent_transaction() -> Iterator[None]:
    """Run the block's ORM queries in a READ COMMITTED transaction on a pooled connection.

    A nested block is a savepoint. Do not yield or await inside it, and send signals after it.
    """
    with _hide_event_loop():
        if isinstance(connections[DEFAULT_DB_ALIAS], PooledDatabaseWrapper):
            with transaction.atomic():
                yield
        elif test_connection := get_test_case_connection():
            with (
                join_test_transaction(test_connection),
                _use_as_default(test_connection),
                transaction.atomic(),
            ):
                yield
        else:
            wrapper = PooledDatabaseWrapper()
            try:
                with _use_as_default(wrapper), transaction.atomic(), wrapper.wrap_database_errors:
                    statement = "SELECT lineage_begin_write(%s)"
                    fetch_value(wrapper.connection, statement, get_lock_timeout())
                    yield
            finally:
                wrapper.close()


@contextmanager
def disable_jit() -> Iterator[None]:
    """Run the block in a transaction on the default connection, with JIT compilation off.

    PostgreSQL overestimates queries with subplans, such as `with_usage()` over many rows, and then
    compiles for longer than they run. Inside another transaction, JIT stays off until that ends.
    """
    with transaction.atomic(savepoint=False):
        with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
            cursor.execute("SET LOCAL jit = off")
        yield


def fetch_value(connection: Connection, statement: str, *parameters: Any) -> Any:
    """Return the first column of the first row of `statement`."""
    return fetch_rows(connection, statement, *parameters)[0][0]


def fetch_rows(connection: Connection, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
    """Return all rows of `statement`, binding `parameters` on the server."""
    return psycopg.Cursor(connection).execute(statement, parameters).fetchall()


def get_lock_timeout() -> str:
    """Return the `LOCK_TIMEOUT` setting in the syntax of PostgreSQL's `lock_timeout`."""
    return f"{round(get_setting('LOCK_TIMEOUT') * 1000)}ms"


def describe_database_error(error: BaseException) -> str:
    """Return why a statement failed, without the server's message, which may quote content."""
    cause = error.__cause__ if isinstance(error.__cause__, psycopg.Error) else error
    if isinstance(cause, psycopg.errors.LockNotAvailable):
        return (
            f"another transaction kept the thread locked for over {get_setting('LOCK_TIMEOUT')} s"
            " (LOCK_TIMEOUT); Muniment writes on a separate connection, so that may be the"
            " caller's open transaction, if it has changed or locked one of Muniment's rows"
        )
    if isinstance(cause, psycopg.errors.UndefinedFunction | psycopg.errors.UndefinedTable):
        return "the database has not been migrated; run the migrate command"
    if isinstance(cause, PoolTimeout):
        return f"the database gave no connection within {pool.CONNECTION_TIMEOUT_SECONDS} s"
    if isinstance(cause, psycopg.Error) and cause.sqlstate:
        return f"the database answered {type(cause).__name__} ({cause.sqlstate})"
    if isinstance(cause, psycopg.OperationalError):
        return "the connection to the database was lost"
    return type(cause).__name__


@contextmanager
def _hide_event_loop() -> Iterator[None]:
    """Hide this thread's running event loop from Django, through asyncio's private API.

    Django refuses to query there, since tasks might share a connection. None can share a pooled
    one, and the blocking functions must work under a running loop, as in a notebook.
    """
    loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)


@contextmanager
def _use_as_default(connection: BaseDatabaseWrapper) -> Iterator[None]:
    """Put `connection` under the default alias, so host rows can refer to the rows it reads."""
    original = connections[DEFAULT_DB_ALIAS]
    connections[DEFAULT_DB_ALIAS] = connection
    try:
        yield
    finally:
        connections[DEFAULT_DB_ALIAS] = original
