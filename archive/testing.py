"""Replaces the store in a host project's tests, so that they never write to the real one."""

from tempfile import TemporaryDirectory
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed

from lineage.db.testing import is_under_test

_directory: TemporaryDirectory[str] | None = None


def use_temporary_store(**kwargs: Any) -> None:
    """Runs on the first test database connection. A test may still override `STORAGES`."""
    global _directory
    if _directory is None and is_under_test():
        _directory = TemporaryDirectory(prefix="muniment-test-archive-")
        settings.STORAGES["muniment"] = {
            "BACKEND": "archive.stores.DiskStorage",
            "OPTIONS": {"location": _directory.name},
        }
        settings.STORAGES.pop("muniment_checkpoints", None)
        setting_changed.send(
            type(settings), setting="STORAGES", value=settings.STORAGES, enter=True
        )
