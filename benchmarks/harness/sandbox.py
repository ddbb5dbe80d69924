"""A temporary installation, so that no benchmark can touch real records."""

import atexit
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode

import psycopg
from django.db import connection
from psycopg import sql

import muniment


def create_installation(**environment: str) -> Path:
    """Set Muniment up on an embedded PostgreSQL that is deleted at exit, and return its home.

    Import models only after this.
    """
    home = Path(tempfile.mkdtemp(prefix="muniment-bench-"))
    # Exit handlers run last in, first out: the server stops before its files go.
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    for name in [name for name in os.environ if name.startswith("MUNIMENT_")]:
        if name not in ("MUNIMENT_POSTGRES_BIN", "MUNIMENT_TEST_DATA"):
            del os.environ[name]
    os.environ.pop("DJANGO_SETTINGS_MODULE", None)
    os.environ.update(environment, MUNIMENT_HOME=str(home))
    muniment.setup()
    return home


@contextmanager
def run_server() -> Iterator[str]:
    """Run `muniment serve` on the installation, and yield its URL."""
    command = [sys.executable, "-m", "muniment", "serve", "--port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            assert server.stdout
            yield re.findall(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.terminate()
            server.communicate()


@dataclass(frozen=True)
class Storage:
    """A database on the temporary server, and a directory, for one baseline alone."""

    url: str
    directory: Path

    def get_database_bytes(self) -> int:
        """Return the size of the tables with their indexes, dead rows included."""
        with psycopg.connect(self.url) as database:
            sizes = database.execute(
                "SELECT pg_total_relation_size(relid) FROM pg_stat_user_tables"
            )
            return sum(size for (size,) in sizes)

    def get_file_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.directory.rglob("*") if path.is_file())


def create_storage(name: str) -> Storage:
    """Create an empty database and directory. Call `create_installation` first."""
    connection.ensure_connection()
    server = connection.connection
    server.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
    address = urlencode({"host": server.info.host, "port": server.info.port})
    login = f"{quote(server.info.user)}:{quote(server.info.password)}"
    directory = Path(os.environ["MUNIMENT_HOME"], "storages", name)
    directory.mkdir(parents=True)
    return Storage(f"postgresql://{login}@/{quote(name)}?{address}", directory)
