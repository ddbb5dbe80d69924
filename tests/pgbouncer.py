"""PgBouncer in transaction mode, on loopback, in front of Django's database."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg
from django.db import connection

from muniment.standalone.embedded import programs
from tests.erasure.s3_servers import find_free_ports

PROGRAM = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
CONFIGURATION = """
[databases]
pooled = host={host} port={port} dbname={dbname} user={user} {password}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {listen_port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {size}
max_client_conn = 500
server_round_robin = 1
"""


@contextmanager
def run_pgbouncer(size):
    """Yield the URL of a pool of `size` server connections."""
    connection.ensure_connection()
    server, (port,) = connection.connection.info, find_free_ports(1)
    with ExitStack() as stack:
        host, descriptors = server.host, []
        if host.startswith("/"):
            # It will not run as root, and as another user cannot traverse to the private socket.
            descriptors.append(os.open(host, os.O_RDONLY))
            stack.callback(os.close, descriptors[0])
            host = f"/proc/self/fd/{descriptors[0]}"
        file = stack.enter_context(tempfile.NamedTemporaryFile("w", dir="/tmp"))
        Path(file.name).write_text(
            CONFIGURATION.format(
                host=host,
                port=server.port,
                dbname=server.dbname,
                user=server.user,
                password=f"password={server.password}" if server.password else "",
                listen_port=port,
                size=size,
            )
        )
        account = programs.get_server_account()
        if account:
            os.chown(file.name, account["user"], account["group"])
        process = subprocess.Popen([PROGRAM, "-q", file.name], pass_fds=descriptors, **account)
        stack.callback(process.wait)
        stack.callback(process.kill)
        yield _wait_until_ready(f"postgresql://{server.user}@127.0.0.1:{port}/pooled")


def _wait_until_ready(url):
    for _ in range(200):
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return url
        time.sleep(0.05)
    raise AssertionError("PgBouncer did not start.")
