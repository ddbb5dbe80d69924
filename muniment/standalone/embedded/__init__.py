"""A real PostgreSQL server that runs for as long as any process is using it.

Each process holds a shared lock, which forked children inherit and which the kernel releases
however the process ends. The last to exit stops the server. A supervisor process stops it
if that process was killed, and restarts the server if the server was killed.
"""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from muniment.standalone.embedded import locks, server
from muniment.standalone.embedded.cluster import SUPERVISOR_LOCK, Cluster

_user_locks: dict[Path, int] = {}


def join(home: Path) -> Cluster:
    """Use the database in `home` until this process ends, creating and starting it if necessary."""
    cluster = Cluster(home)
    if home not in _user_locks:
        cluster.prepare()
        with locks.hold_lock(cluster.get_lock_path("control")):
            _user_locks[home] = locks.acquire_lock(cluster.get_lock_path("users"), shared=True)
            try:
                _start_supervisor(cluster)
                server.ensure_running(cluster)
            except BaseException:
                os.close(_user_locks.pop(home))
                raise
        atexit.register(leave, home)
    return cluster


def leave(home: Path) -> None:
    """Stop using the database in `home`, and stop its server if no other process uses it."""
    if home not in _user_locks:
        return
    cluster = Cluster(home)
    os.close(_user_locks.pop(home))
    with suppress(FileNotFoundError), locks.hold_lock(cluster.get_lock_path("control")):
        if locks.is_free(cluster.get_lock_path("users")):
            server.stop_server(cluster)


def _start_supervisor(cluster: Cluster) -> None:
    with (
        locks.try_lock(cluster.get_lock_path(SUPERVISOR_LOCK)) as lock_descriptor,
        cluster.log.open("a") as log,
    ):
        if lock_descriptor is not None:
            subprocess.run(
                [
                    sys.executable,
                    "-m",
                    f"{__name__}.supervisor",
                    cluster.home,
                    str(lock_descriptor),
                ],
                cwd=Path(__file__).parents[3],
                pass_fds=[lock_descriptor],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                check=False,
            )
