"""Integrates with a host's test runner. Only this module uses Django's private test APIs.

Under Django's runner or pytest-django, with nothing to configure, Muniment's writes join a
`TestCase`'s transaction, the flush may truncate its tables, and its pool closes before the test
database is dropped.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation
from django.db import DEFAULT_DB_ALIAS, transaction
from psycopg.pq import TransactionStatus

from lineage.db.pool import PooledDatabaseWrapper, close_pool

_runner_connection: Any = None
_runner_connection_lock = threading.RLock()

_TRUNCATE_TRIGGERS_SQL = """
    SELECT format('ALTER TABLE %s %%s TRIGGER %I', tgrelid::regclass, tgname) FROM pg_trigger
    WHERE starts_with(tgname, 'pgtrigger_no_truncate_')
"""


def is_under_test() -> bool:
    """Return whether `setup_test_environment` has run, as it has under both runners."""
    test_module = sys.modules.get("django.test.utils")
    return hasattr(getattr(test_module, "_TestState", None), "saved_data")


def prepare_test_connection(connection: Any, **kwargs: Any) -> None:
    """Patch the test runner's connection when it first opens. Receives `connection_created`."""
    global _runner_connection
    if not is_under_test() or _runner_connection is not None:
        return
    if connection.alias != DEFAULT_DB_ALIAS or connection.vendor != "postgresql":
        return
    if isinstance(connection, PooledDatabaseWrapper):
        return
    _runner_connection = connection
    connection.inc_thread_sharing()
    flush = connection.ops.execute_sql_flush
    connection.ops.execute_sql_flush = partial(_flush_without_triggers, connection, flush)
    connection.close_pool = partial(_close_pools, connection.close_pool)


def get_test_case_connection() -> Any:
    """Return the connection of a running `TestCase`, or None."""
    if not is_under_test():
        return None
    blocks = getattr(_runner_connection, "atomic_blocks", None)
    if blocks and blocks[0]._from_testcase:
        return _runner_connection
    # A test that may not use the database must not reach it through the pool: it could be the
    # production database.
    with suppress(SynchronousOnlyOperation):
        _AccessProbe().ensure_connection()
    return None


@contextmanager
def join_test_transaction(connection: Any) -> Iterator[None]:
    """Run the block in a savepoint of the `TestCase`'s transaction, one thread at a time."""
    with _runner_connection_lock:
        if connection.connection.info.transaction_status == TransactionStatus.IDLE:
            # The transaction begins with its first statement. Before that, psycopg would commit
            # the block.
            connection.connection.execute("SELECT")
        with connection.connection.transaction():
            yield


class _AccessProbe(PooledDatabaseWrapper):
    def connect(self) -> None:
        """Do nothing. If database access is blocked, both runners raise before this call."""


def _flush_without_triggers(
    connection: Any, flush: Callable[[list[str]], None], statements: list[str]
) -> None:
    """Run Django's flush with the triggers that refuse TRUNCATE disabled."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(_TRUNCATE_TRIGGERS_SQL)
        templates = [template for (template,) in cursor.fetchall()]
        flush(
            [
                *(template % "DISABLE" for template in templates),
                *statements,
                *(template % "ENABLE" for template in templates),
            ]
        )


def _close_pools(close_django_pool: Callable[[], None]) -> None:
    close_pool()
    close_django_pool()
