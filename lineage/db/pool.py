"""Muniment's connection pool for the default database: one per process, reopened after a fork.

The pool is not closed at exit, because `atexit` handlers and `weakref.finalize` callbacks may
still settle calls, in any order. Its threads are daemons, and its sockets close with the process.
"""

import os
import select
import threading
import time
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.postgresql.base import DatabaseWrapper
from psycopg_pool import ConnectionPool

from lineage.conf import get_setting

Connection = psycopg.Connection[Any]

CONNECTION_TIMEOUT_SECONDS = 5
EXIT_PAUSE_SECONDS = 30
REQUEST_POOL_SIZE = 10

_pool: CheckedConnectionPool | None = None
_pool_lock = threading.Lock()
_inherited_pools: list[CheckedConnectionPool | None] = []
_paused_until = 0.0


class CheckedConnectionPool(ConnectionPool[Connection]):
    def getconn(self, timeout: float | None = None) -> Connection:
        """Return an open connection. After `drain_pool`, a daemon thread is paused first."""
        if not _get_pause_seconds():
            connection = self._get_open_connection(timeout)
            if not _get_pause_seconds():  # `drain_pool` may have run in between.
                return connection
            self.putconn(connection)
        time.sleep(_get_pause_seconds())
        return self._get_open_connection(timeout)

    def _get_open_connection(self, timeout: float | None) -> Connection:
        """Discard connections that the server has closed, without a round trip."""
        for _ in range(self.max_size):
            connection = super().getconn(timeout)
            poller = select.poll()
            poller.register(connection, select.POLLIN)
            if not poller.poll(0):
                return connection
            connection.close()
            self.putconn(connection)
        return super().getconn(timeout)

    def is_idle(self) -> bool:
        """Return whether no connection is checked out, being opened or waited for."""
        stats = self.get_stats()
        return stats["pool_available"] >= stats["pool_size"] and not stats["requests_waiting"]

    def __del__(self) -> None:
        """Do nothing. The base class joins its threads, which raises at interpreter shutdown."""


class PooledDatabaseWrapper(DatabaseWrapper):
    """A Django connection that checks its psycopg connection out of Muniment's pool."""

    def __init__(self) -> None:
        host_settings = connections.settings[DEFAULT_DB_ALIAS]
        options = {
            "connect_timeout": CONNECTION_TIMEOUT_SECONDS,
            **host_settings["OPTIONS"],
            "isolation_level": psycopg.IsolationLevel.READ_COMMITTED,
            # Otherwise PostgreSQL would log the content of a statement that fails.
            "server_side_binding": True,
        }
        super().__init__(
            {**host_settings, "AUTOCOMMIT": True, "OPTIONS": options}, DEFAULT_DB_ALIAS
        )

    @property
    def pool(self) -> CheckedConnectionPool:
        return get_pool()


def get_pool() -> CheckedConnectionPool:
    """Return this process's pool, opening it on first use."""
    global _pool
    with _pool_lock:
        if _pool is None:
            _pool = _open_pool(
                PooledDatabaseWrapper(),
                name="muniment",
                max_size=get_setting("POOL_SIZE"),
                isolation_level=psycopg.IsolationLevel.READ_COMMITTED,
            )
        return _pool


def close_pool() -> None:
    """Close every connection. The next use opens a new pool."""
    global _pool
    with _pool_lock:
        pool, _pool = _pool, None
    if pool is not None:
        pool.close()


def install_request_pool() -> None:
    """Make Django's default connection use a second pool of this kind, through a private API.

    Under ASGI each request has its own thread, and would open its own connection. Django's stock
    pool backs off after each dead connection, so it recovers slowly from a database restart.
    """
    wrapper: Any = connections[DEFAULT_DB_ALIAS]
    wrapper.close()
    wrapper.settings_dict["OPTIONS"]["pool"] = True
    wrapper._connection_pools[DEFAULT_DB_ALIAS] = _open_pool(
        wrapper, name="requests", max_size=REQUEST_POOL_SIZE
    )


def drain_pool() -> None:
    """Wait for running statements to finish. Call it at exit, before stopping the database server.

    Daemon threads outlive `atexit` handlers, and would print connection errors. So one that asks
    for a connection now sleeps until the process ends. The pause is at most `EXIT_PAUSE_SECONDS`,
    in case a later handler joins that thread.
    """
    global _paused_until
    _paused_until = time.monotonic() + EXIT_PAUSE_SECONDS
    pool = _pool
    deadline = time.monotonic() + CONNECTION_TIMEOUT_SECONDS
    while pool is not None and not pool.is_idle() and time.monotonic() < deadline:
        time.sleep(0.005)


def _get_pause_seconds() -> float:
    if _paused_until and threading.current_thread().daemon:
        return max(0, _paused_until - time.monotonic())
    return 0


def _open_pool(
    wrapper: DatabaseWrapper,
    *,
    name: str,
    max_size: int,
    isolation_level: psycopg.IsolationLevel | None = None,
) -> CheckedConnectionPool:
    session_settings = {
        "TimeZone": wrapper.timezone_name,
        "role": wrapper.settings_dict["OPTIONS"].get("assume_role"),
    }

    def configure_connection(connection: Connection) -> None:
        """Apply the time zone and role that Django would.

        Django's own method is private, and to set a role it waits for a connection from this pool.
        """
        for setting, value in session_settings.items():
            if value and connection.info.parameter_status(setting) != value:
                connection.execute("SELECT set_config(%s, %s, false)", [setting, value])
        connection.isolation_level = isolation_level

    return CheckedConnectionPool(
        kwargs={**wrapper.get_connection_params(), "autocommit": True},
        configure=configure_connection,
        name=name,
        min_size=0,
        max_size=max_size,
        timeout=CONNECTION_TIMEOUT_SECONDS,
        # Stop retrying early, so that the first call after an outage has no long back-off.
        reconnect_timeout=2,
        open=True,
    )


def _reset_after_fork() -> None:
    """Set the parent's pool aside. The child must neither use nor close its sockets."""
    global _pool, _pool_lock
    _inherited_pools.append(_pool)
    _pool, _pool_lock = None, threading.Lock()


os.register_at_fork(after_in_child=_reset_after_fork)
