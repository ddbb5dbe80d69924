"""Migrates the embedded database, one process at a time, and only when the code has changed."""

import hashlib
from pathlib import Path

from django.apps import apps
from django.core.management import call_command
from django.db import connection

from muniment.standalone.embedded import locks
from muniment.standalone.embedded.cluster import DATABASE, Cluster

_SELECT_CHECKSUM = (
    "SELECT shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = %s"
)


def migrate_if_changed(home: Path) -> None:
    """Run `migrate` unless the checksum of the migrations and SQL files is the stored one.

    The checksum is stored last, so an interrupted migration is resumed.
    """
    checksum = _compute_schema_checksum()
    try:
        with locks.hold_lock(Cluster(home).get_lock_path("migrate")), connection.cursor() as cursor:
            cursor.execute(_SELECT_CHECKSUM, [DATABASE])
            if cursor.fetchone() != (checksum,):
                call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
                cursor.execute(f"COMMENT ON DATABASE {DATABASE} IS %s", [checksum])
    finally:
        connection.close()


def _compute_schema_checksum() -> str:
    digest = hashlib.sha256()
    for app in apps.get_app_configs():
        files = [*Path(app.path).glob("migrations/*.py")]
        if app.name in ("archive", "lineage", "muniment"):
            files += Path(app.path).rglob("*.sql")
        for file in sorted(files):
            digest.update(file.read_bytes())
    return digest.hexdigest()
