"""The object store: a directory or an S3 bucket, configured by ``STORAGES["muniment"]``."""

import os
from functools import cache
from typing import Any

from django.core.files.storage import FileSystemStorage, InvalidStorageError, Storage, storages
from django.core.signals import setting_changed
from django.dispatch import receiver

from archive.stores.base import Entry, ObjectNotFound, Store, StoreError
from archive.stores.disk import DiskStorage, DiskStore

# Importing boto3 is slow, and a disk store never needs it.
lazy from archive.stores.s3 import S3Storage, S3Store

__all__ = [
    "DiskStorage",
    "Entry",
    "ObjectNotFound",
    "Store",
    "StoreError",
    "create_store",
    "get_store",
]

ALIAS = "muniment"


@cache
def get_store() -> Store:
    """Return the store for ``STORAGES["muniment"]``."""
    try:
        return create_store(storages[ALIAS])
    except InvalidStorageError as error:
        raise StoreError(f'STORAGES["{ALIAS}"] is missing or names no usable backend.') from error


def create_store(storage: Storage) -> Store:
    if isinstance(storage, FileSystemStorage):
        return DiskStore(storage.location)
    if isinstance(storage, S3Storage):
        return S3Store(storage)
    raise StoreError(
        f"Muniment cannot prove a deletion from {type(storage).__name__}. "
        "Use archive.stores.DiskStorage or storages.backends.s3.S3Storage."
    )


@receiver(setting_changed)
def _clear_store_cache(setting: str, **kwargs: Any) -> None:
    if setting in {"STORAGES", "MEDIA_ROOT"} or setting.startswith("AWS_"):
        get_store.cache_clear()


# A child must not share its parent's S3 connections.
os.register_at_fork(after_in_child=get_store.cache_clear)
