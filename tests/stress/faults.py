"""The faults. Each touches only this run's own workers, server and archive."""

import ctypes
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psycopg

from muniment.standalone.embedded import server
from muniment.standalone.embedded.cluster import Cluster

AT_FDCWD, RENAME_EXCHANGE = -100, 2


def kill_a_worker(home, worker_pool, rng):
    worker_pool.replace(rng.randrange(len(worker_pool.processes)))


def kill_postgresql(home, worker_pool, rng):
    """Kill the server and all its children. The embedded database's supervisor restarts it."""
    postmaster = server.read_pid(Cluster(home))
    children = Path(f"/proc/{postmaster}/task/{postmaster}/children").read_text().split()
    for pid in (postmaster, *map(int, children)):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_for_postgresql(home)


def drop_connections(home, worker_pool, rng):
    with psycopg.connect(Cluster(home).url) as database:
        database.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )


def disconnect_the_store(home, worker_pool, rng):
    """Swap the archive for a plain file atomically, so that no worker can create another."""
    (home / "placeholder").touch()
    _swap_paths(home / "archive", home / "placeholder")
    time.sleep(rng.random() / 4)
    _swap_paths(home / "archive", home / "placeholder")


WEIGHTS = {kill_a_worker: 6, kill_postgresql: 1, drop_connections: 1, disconnect_the_store: 2}


def wait_for_postgresql(home):
    for _ in range(2400):
        with suppress(psycopg.OperationalError), psycopg.connect(Cluster(home).url):
            return
        time.sleep(0.05)
    raise AssertionError("PostgreSQL did not come back.")


def _swap_paths(one, other):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(AT_FDCWD, bytes(one), AT_FDCWD, bytes(other), RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), "renameat2")
