"""Restores a backup into the home. Nothing is replaced until all of it has been loaded."""

import filecmp
import gzip
import os
import shutil
import tarfile
import zlib
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from django.conf import settings

from archive.erasure import journal
from archive.seals import checkpoint_store
from archive.stores.base import IDENTITY_PREFIX, StoreError, validate_object_name
from lineage.exceptions import Error
from muniment.standalone import backups, embedded
from muniment.standalone.backups import ARCHIVE, DUMP, KEY_CHECK, SECRETS
from muniment.standalone.embedded import locks, server
from muniment.standalone.embedded.cluster import Cluster

_CORRUPTION_ERRORS = (EOFError, StoreError, gzip.BadGzipFile, zlib.error, tarfile.TarError)


def restore_backup(home: Path, backup: Path, on_file: Callable[[], object]) -> Path | None:
    """Return the directory that the previous contents were moved to, if there were any."""
    cluster, staging = Cluster(home), home / "restoring"
    cluster.prepare()
    with locks.hold_lock(
        cluster.get_lock_path("control")
    ):  # A process that starts meanwhile waits.
        if not locks.is_free(cluster.get_lock_path("users")):
            raise Error("Other processes are using this database, so stop them first.")
        server.stop_server(cluster)
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(mode=0o700)
        try:
            _extract_backup(backup, staging, on_file)
            _check_secret_key(staging)
            _load_dump(staging)
            _copy_surviving_files(home, staging)
            return _swap_contents(home, staging)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _extract_backup(backup: Path, staging: Path, on_file: Callable[[], object]) -> None:
    corruption_error = Error(f"{backup} is not a whole backup of Muniment.")
    previous_umask = os.umask(0o077)
    try:
        with gzip.open(backup) as gzip_file, tarfile.open(fileobj=gzip_file, mode="r|") as tar:
            while member := tar.next():
                name = validate_object_name(member.name)
                content = tar.extractfile(member) if member.isfile() else None
                if not content or name.split("/")[0] not in (ARCHIVE, DUMP, KEY_CHECK, *SECRETS):
                    raise corruption_error
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                with (staging / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
                tar.members.clear()  # type: ignore[attr-defined]
                on_file()
            gzip_file.read()  # The checksum is at the very end.
    except _CORRUPTION_ERRORS as error:
        raise corruption_error from error
    finally:
        os.umask(previous_umask)
    if not ((staging / DUMP).exists() and (staging / KEY_CHECK).exists()):
        raise corruption_error


def _check_secret_key(staging: Path) -> None:
    """Under another key, erased threads could be written again and receipts not be found."""
    key_path = staging / "secret-key"
    key = os.environ.get("MUNIMENT_SECRET_KEY") or (
        key_path.exists() and key_path.read_text().strip()
    )
    settings.SECRET_KEY = key or ""
    if not key or backups.compute_key_check() != (staging / KEY_CHECK).read_text():
        raise Error("Set MUNIMENT_SECRET_KEY as it was when this backup was made.")


def _load_dump(staging: Path) -> None:
    cluster = embedded.join(staging)
    try:
        backups.run_client(cluster, "pg_restore", "--single-transaction", staging / DUMP)
    finally:
        embedded.leave(staging)


def _copy_surviving_files(home: Path, staging: Path) -> None:
    """Copy what must survive a restore: later erasures, and the seals that show what was lost."""
    old_key, new_key = home / "secret-key", staging / "secret-key"
    has_same_key = not (old_key.exists() and new_key.exists()) or filecmp.cmp(
        old_key, new_key, False
    )
    # Another installation's erasures match nothing here, but its seals would conflict.
    for prefix in (
        journal.PREFIX,
        IDENTITY_PREFIX,
        *([checkpoint_store.PREFIX] if has_same_key else []),
    ):
        if (home / ARCHIVE / prefix).exists():
            (staging / ARCHIVE).mkdir(mode=0o700, exist_ok=True)
            shutil.copytree(home / ARCHIVE / prefix, staging / ARCHIVE / prefix, dirs_exist_ok=True)
    if has_same_key and (home / "signing-key").exists():  # It may have been rotated since.
        shutil.copy(home / "signing-key", staging)


def _swap_contents(home: Path, staging: Path) -> Path | None:
    """Move the old contents out and the staged ones in: the database first out and last in."""
    data_path = str(Cluster(home).data.relative_to(home))
    replaced_directory = home / f"replaced-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
    os.sync()
    for name in (data_path, ARCHIVE, *SECRETS):
        if (home / name).exists():
            replaced_directory.mkdir(mode=0o700, exist_ok=True)
            (replaced_directory / name).parent.mkdir(mode=0o700, exist_ok=True)
            (home / name).rename(replaced_directory / name)
    for name in (*SECRETS, ARCHIVE, data_path):
        if (staging / name).exists():
            (staging / name).rename(home / name)
    os.sync()
    return replaced_directory if replaced_directory.exists() else None
