"""System checks that report a wrong configuration."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.core.exceptions import ImproperlyConfigured
from django.core.files.storage import FileSystemStorage, Storage, storages
from django.db import DEFAULT_DB_ALIAS, connections, router

from archive import stores
from lineage.conf import DEFAULTS, get_setting
from lineage.models import Attempt, Tier

MIN_POSTGRESQL_VERSION = 15
PUBLIC_ACLS = ("public-read", "public-read-write", "authenticated-read")
STORAGE_HINT = (
    'Set STORAGES["muniment"] to {"BACKEND": "archive.stores.DiskStorage", "OPTIONS":'
    ' {"location": ...}} with a private directory, or to a private S3 bucket.'
)


@register("muniment")
def check_apps(**kwargs: Any) -> list[CheckMessage]:
    if apps.is_installed("pgtrigger"):
        return []
    return [Error("Muniment needs pgtrigger.", "Add it to INSTALLED_APPS.", id="muniment.E001")]


@register("muniment")
def check_database(**kwargs: Any) -> list[CheckMessage]:
    connection: Any = connections[DEFAULT_DB_ALIAS]
    if connection.vendor != "postgresql" or connection.Database.__name__ != "psycopg":
        hint = 'Use "django.db.backends.postgresql", with psycopg 3.'
        return [Error("The default database must be PostgreSQL.", hint, id="muniment.E002")]
    if {router.db_for_read(Attempt), router.db_for_write(Attempt)} != {DEFAULT_DB_ALIAS}:
        hint = 'Route the apps "lineage", "archive" and "muniment" to "default", reads included.'
        return [Error("A router moves Muniment's models elsewhere.", hint, id="muniment.E003")]
    return []


@register(Tags.database)
def check_server(databases: Any = None, **kwargs: Any) -> list[CheckMessage]:
    connection: Any = connections[DEFAULT_DB_ALIAS]
    if DEFAULT_DB_ALIAS not in (databases or ()) or check_database():
        return []
    with connection.cursor() as cursor:
        cursor.execute("SHOW server_encoding")
        (encoding,) = cursor.fetchone()
    version = connection.pg_version // 10_000
    if encoding == "UTF8" and version >= MIN_POSTGRESQL_VERSION:
        return []
    message = f"Muniment needs PostgreSQL {MIN_POSTGRESQL_VERSION} or later, and a UTF8 database."
    return [Error(message, f"This is version {version}, in {encoding}.", id="muniment.E004")]


@register("muniment")
def check_settings(**kwargs: Any) -> list[CheckMessage]:
    return list(_iter_setting_errors())


@register("muniment")
def check_storage(**kwargs: Any) -> list[CheckMessage]:
    try:
        stores.get_store()
    except (stores.StoreError, ImproperlyConfigured) as error:
        return [Error(str(error), STORAGE_HINT, id="muniment.E007")]
    if reason := _describe_public_access(storages["muniment"]):
        return [Error(f"The archive is public: {reason}.", STORAGE_HINT, id="muniment.E008")]
    return []


def _iter_setting_errors() -> Iterator[CheckMessage]:
    configured = getattr(settings, "MUNIMENT", {})
    if not isinstance(configured, dict):
        yield Error("The MUNIMENT setting must be a dict.", id="muniment.E005")
        return
    for name in sorted(configured.keys() - DEFAULTS.keys()):
        hint = f"The names are {', '.join(DEFAULTS)}."
        yield Error(f'MUNIMENT["{name}"] is not a setting.', hint, id="muniment.E005")
    if get_setting("TIER") not in Tier.values:
        hint = f"Use one of {', '.join(Tier.values)}."
        yield Error('MUNIMENT["TIER"] is not a tier.', hint, id="muniment.E006")
    if not settings.USE_TZ:
        hint = "Set USE_TZ = True."
        yield Warning("Muniment's times will be shown without a zone.", hint, id="muniment.W001")


def _describe_public_access(storage: Storage) -> str:
    """Return why the archive is publicly readable, or "" if it is private."""
    if isinstance(storage, FileSystemStorage):
        directory = Path(storage.location).resolve()
        served_roots = [settings.MEDIA_ROOT, settings.STATIC_ROOT, *settings.STATICFILES_DIRS]
        roots = [
            root[1] if isinstance(root, tuple | list) else root for root in served_roots if root
        ]
        if any(directory.is_relative_to(Path(root).resolve()) for root in roots):
            return "its directory is among the media or static files"
        options = settings.STORAGES["muniment"].get("OPTIONS", {})
        return "it has a base_url" if options.get("base_url") else ""

    bucket: Any = storage
    if bucket.object_parameters.get("ACL", bucket.default_acl) in PUBLIC_ACLS:
        return "its objects get a public ACL"
    if not bucket.querystring_auth or (bucket.custom_domain and not bucket.cloudfront_signer):
        return "its URLs are not signed (see querystring_auth and custom_domain)"
    return ""
