"""Creates, starts and stops the server. Callers hold the cluster's control lock.

Every process of the server inherits a lock on the data directory, so a free lock means that none
is left, whatever a pid file says.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

lazy from psycopg import pq

from lineage.exceptions import Error
from lineage.files import sync_directory
from muniment.standalone.embedded import locks, programs
from muniment.standalone.embedded.cluster import DATABASE, SOCKET, USER, Cluster

STARTUP_TIMEOUT_SECONDS = 300
LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
SETTINGS = """
# Only a socket, in this private directory.
listen_addresses = ''
unix_socket_directories = '.'
unix_socket_permissions = 0700
port = 5432
max_connections = 200
timezone = 'UTC'

# Statements and the details of errors can hold message content.
log_min_error_statement = panic
log_error_verbosity = terse
log_checkpoints = off
"""


def ensure_running(cluster: Cluster) -> None:
    if not cluster.data.exists():
        _create_cluster(cluster)
    cluster.link_socket()
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with locks.try_lock(cluster.data) as data:
            if data is not None:
                _start_server(cluster, data)
        if pq.PGconn.ping(cluster.url.encode()) == pq.Ping.OK:
            return
        time.sleep(0.05)
    raise Error(f"The embedded database is not answering; its log is {cluster.log}.")


def is_running(cluster: Cluster) -> bool:
    return cluster.data.exists() and not locks.is_free(cluster.data)


def stop_server(cluster: Cluster) -> None:
    if is_running(cluster):
        with suppress(FileNotFoundError, ProcessLookupError):
            os.kill(read_pid(cluster), signal.SIGINT)  # PostgreSQL's "fast" shutdown.
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while is_running(cluster) and time.monotonic() < deadline:
            time.sleep(0.01)
    with suppress(OSError):
        cluster.get_runtime_path("socket").unlink()
    shutil.rmtree(cluster.get_runtime_path("programs"), ignore_errors=True)


def read_pid(cluster: Cluster) -> int:
    return int((cluster.data / "postmaster.pid").read_text().split()[0])


def _create_cluster(cluster: Cluster) -> None:
    """Build the data directory under another name, so that a partial one is never used."""
    directory = programs.prepare_server_bin_directory(cluster)
    staging = cluster.directory / "draft"
    if staging.exists():
        with locks.hold_lock(staging):  # A killed process may have left its initdb running.
            shutil.rmtree(staging)
    staging.mkdir(mode=0o700)
    _chown_to_server(staging)
    options = [f"--username={USER}", "--auth=trust", "--encoding=UTF8", f"--locale={LOCALE}"]
    with locks.try_lock(staging) as data:
        assert data is not None
        _run_program(cluster, [directory / "initdb", *options, "--data-checksums"], staging, data)
        with (staging / "postgresql.conf").open("a") as settings:
            settings.write(SETTINGS)
            settings.flush()
            os.fsync(settings.fileno())
        single_user_options = ["--single", "-c", "exit_on_error=on", "postgres"]
        _run_program(
            cluster,
            [directory / "postgres", *single_user_options],
            staging,
            data,
            script=f"CREATE DATABASE {DATABASE}\n",
        )
    staging.rename(cluster.data)
    sync_directory(cluster.directory)


def _start_server(cluster: Cluster, data: int) -> None:
    _clear_stale_locks(cluster)
    _chown_to_server(cluster.data)
    pg_ctl = programs.prepare_server_bin_directory(cluster) / "pg_ctl"
    start: list[str | Path] = [pg_ctl, "start", "--silent", f"--timeout={STARTUP_TIMEOUT_SECONDS}"]
    _run_program(cluster, start, cluster.data, data)


def _clear_stale_locks(cluster: Cluster) -> None:
    """Delete the pid files. PostgreSQL would trust a pid that is a zombie's or was reused."""
    pid_file = cluster.data / "postmaster.pid"
    if pid_file.exists() and not _is_listening(cluster):
        pid_file.unlink()
        (cluster.data / f"{SOCKET}.lock").unlink(missing_ok=True)


def _is_listening(cluster: Cluster) -> bool:
    """Return whether a server is listening, as one that was started manually would be."""
    return pq.PGconn.ping(cluster.url.encode()) != pq.Ping.NO_RESPONSE


def _chown_to_server(directory: Path) -> None:
    """Make the server's account own `directory`. A copied home may have another owner."""
    account = programs.get_server_account()
    if account and directory.stat().st_uid != account["user"]:
        for path in (*directory.rglob("*"), directory):
            os.lchown(path, account["user"], account["group"])


def _run_program(
    cluster: Cluster, command: list[str | Path], directory: Path, descriptor: int, script: str = ""
) -> None:
    account = programs.get_server_account()
    # The server's account may be unable to pass through the directories above the data.
    use_descriptor_path = account and sys.platform == "linux"
    data = f"/proc/self/fd/{descriptor}" if use_descriptor_path else str(directory)
    with cluster.log.open("a+", errors="replace") as log:
        start = log.tell()
        result = subprocess.run(
            command,
            input=script.encode(),
            stdout=log,
            stderr=log,
            cwd="/",
            env={"PGDATA": data, "PATH": os.defpath, "LC_ALL": "C"},
            pass_fds=[descriptor],
            start_new_session=True,
            check=False,
            **account,
        )
        if result.returncode:
            log.seek(start)
            causes = [line for line in log if "FATAL:" in line or "error:" in line]
            cause = causes[0].split(": ", 1)[-1].strip() if causes else "no cause given"
            raise Error(f"The embedded database did not start ({cause}); see {cluster.log}.")
