import pytest
from django.core.checks import run_checks
from django.db import connection

DISK = "archive.stores.DiskStorage"
S3 = "storages.backends.s3.S3Storage"
BUCKET = {
    "bucket_name": "archive",
    "endpoint_url": "http://127.0.0.1:9",
    "access_key": "made-up",
    "secret_key": "made-up",
}


class ReplicaRouter:
    def db_for_read(self, model, **hints):
        return "replica"


def get_check_ids(databases=()):
    return [
        message.id for message in run_checks(tags=["muniment", "database"], databases=databases)
    ]


def test_a_correct_configuration_passes(db):
    assert get_check_ids(databases=["default"]) == []


def test_another_kind_of_database(monkeypatch):
    monkeypatch.setattr(connection, "vendor", "sqlite")
    assert get_check_ids() == ["muniment.E002"]


def test_an_old_server(db, monkeypatch):
    monkeypatch.setattr(connection, "pg_version", 140_009)
    assert get_check_ids(databases=["default"]) == ["muniment.E004"]


def test_pgtrigger_left_out(settings):
    settings.INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if app != "pgtrigger"]
    assert get_check_ids() == ["muniment.E001"]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("DATABASE_ROUTERS", [ReplicaRouter()], "muniment.E003"),
        ("MUNIMENT", {"TEIR": "lean"}, "muniment.E005"),
        ("MUNIMENT", {"TIER": "thin"}, "muniment.E006"),
        ("STORAGES", {}, "muniment.E007"),
        ("USE_TZ", False, "muniment.W001"),
    ],
)
def test_a_wrong_setting(settings, name, value, expected):
    setattr(settings, name, value)
    assert expected in get_check_ids()


@pytest.mark.parametrize(
    ("backend", "options", "expected"),
    [
        (S3, BUCKET, []),
        ("django.core.files.storage.InMemoryStorage", {}, ["muniment.E007"]),
        (DISK, {"location": "media/archive"}, ["muniment.E008"]),
        (S3, {**BUCKET, "default_acl": "public-read"}, ["muniment.E008"]),
        (S3, {**BUCKET, "object_parameters": {"ACL": "public-read"}}, ["muniment.E008"]),
        (S3, {**BUCKET, "querystring_auth": False}, ["muniment.E008"]),
    ],
)
def test_the_archive_must_be_private(settings, backend, options, expected):
    settings.MEDIA_ROOT = "media"
    settings.STORAGES = {**settings.STORAGES, "muniment": {"BACKEND": backend, "OPTIONS": options}}
    assert get_check_ids() == expected
