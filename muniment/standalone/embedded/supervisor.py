"""The process that outlives `kill -9`: it restarts a dead server, and stops an unused one."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from lineage.exceptions import Error
from muniment.standalone.embedded import locks, server
from muniment.standalone.embedded.cluster import Cluster


def supervise_server(cluster: Cluster, lock_descriptor: int) -> None:
    while True:
        time.sleep(0.25)
        with locks.hold_lock(cluster.get_lock_path("control")):
            if locks.is_free(cluster.get_lock_path("users")):
                server.stop_server(cluster)
                os.close(lock_descriptor)  # Before another process can join and rely on it.
                return
            is_running = server.is_running(cluster) or _restart_server(cluster)
        if not is_running:
            time.sleep(2)


def _restart_server(cluster: Cluster) -> bool:
    try:
        server.ensure_running(cluster)
    except (Error, OSError) as error:
        print(error, file=sys.stderr, flush=True)
        return False
    return True


if __name__ == "__main__":
    if os.fork():  # Leave the application with no child to wait for.
        os._exit(0)
    with suppress(FileNotFoundError):  # The home has been deleted.
        supervise_server(Cluster(Path(sys.argv[1])), lock_descriptor=int(sys.argv[2]))
