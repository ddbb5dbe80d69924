"""A backup of the home as one .tar.gz: a dump of the database, the archive and the secrets.

It is taken while the server runs. The order of copying keeps it consistent: checkpoints before the
dump, then the payloads of exactly the calls in the dump, and the erasure journal last.
"""

import gzip
import io
import os
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from django.db import connection, transaction

from archive import payloads
from archive.erasure import journal
from lineage.exceptions import Error
from lineage.files import sync_directory
from lineage.identifiers import compute_keyed_hashes
from lineage.models import Attempt, Tier
from muniment.standalone.embedded import programs
from muniment.standalone.embedded.cluster import Cluster

ARCHIVE = "archive"
DUMP = "database.dump"
KEY_CHECK = "secret-key-check"
SECRETS = ("secret-key", "signing-key", "first-password")


def create_backup(home: Path, target: Path, on_file: Callable[[], object]) -> None:
    """Write the backup to `target` atomically, with mode 0600."""
    descriptor, temporary_path = tempfile.mkstemp(".partial", f"{target.name}.", target.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            gzip_file = gzip.GzipFile("", "wb", compresslevel=1, fileobj=file)
            with gzip_file, tarfile.open(fileobj=gzip_file, mode="w|") as tar:
                for name, content in _iter_members(home):
                    _add_member(tar, name, content)
                    on_file()
            file.flush()
            os.fsync(descriptor)
        Path(temporary_path).rename(target)
    finally:
        Path(temporary_path).unlink(missing_ok=True)
    sync_directory(target.parent)


def compute_key_check() -> str:
    """Return a hash that identifies the secret key behind the backup's keyed hashes."""
    return compute_keyed_hashes("backup", "", "")[0]


def run_client(cluster: Cluster, program: str, *arguments: str | Path, output: Any = None) -> None:
    command = [
        programs.find_bin_directory(cluster) / program,
        f"--dbname={cluster.url}",
        *arguments,
    ]
    result = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, env={}, check=False)
    if result.returncode:
        cause = (
            result.stderr.decode(errors="replace").partition("\n")[0] or f"{program} was stopped"
        )
        raise Error(f"{cause.rstrip('.')}.")


def _add_member(tar: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = content.seek(0, os.SEEK_END), 0o600
    content.seek(0)
    tar.addfile(member, content)
    tar.members.clear()  # type: ignore[attr-defined]


def _iter_members(home: Path) -> Iterator[tuple[str, IO[bytes]]]:
    journal_directory = home / ARCHIVE / journal.PREFIX
    for directory in set((home / ARCHIVE).glob("*")) - {
        home / ARCHIVE / payloads.PREFIX,
        journal_directory,
    }:
        yield from _open_existing_files(home, directory.rglob("*"))
    yield from _open_existing_files(home, [home / name for name in SECRETS])
    yield KEY_CHECK, io.BytesIO(compute_key_check().encode())

    # The dump is an unnamed file, since a copy that a crash left behind would escape erasure.
    with tempfile.TemporaryFile(dir=home) as dump, transaction.atomic():
        snapshot = f"--snapshot={_export_snapshot()}"
        run_client(Cluster(home), "pg_dump", snapshot, "--format=custom", "-Z0", output=dump)
        yield DUMP, dump
        calls = Attempt.objects.filter(tier=Tier.FULL).order_by()
        ids = calls.values_list("organization", "thread__subject", "thread", "id").iterator()
        yield from _open_existing_files(
            home, (home / ARCHIVE / payloads.get_object_name(*path_ids) for path_ids in ids)
        )
    yield from _open_existing_files(home, journal_directory.rglob("*"))


def _open_existing_files(home: Path, paths: Iterable[Path]) -> Iterator[tuple[str, IO[bytes]]]:
    for path in paths:
        # A payload may have expired, or be erased while this runs.
        with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as content:
            yield str(path.relative_to(home)), content


def _export_snapshot() -> str:
    with connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        cursor.execute("SELECT pg_export_snapshot()")
        return str(cursor.fetchone()[0])
