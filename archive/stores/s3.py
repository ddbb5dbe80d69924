"""Stores objects in an S3 bucket through boto3, configured by a django-storages backend.

The storage's own `delete` is never used: it leaves old versions, and succeeds without a bucket.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from copy import copy
from threading import Thread
from typing import TYPE_CHECKING, Any
from uuid import UUID

from botocore.config import Config
from botocore.exceptions import ClientError
from storages.backends.s3 import S3Storage as S3Storage

from archive.stores.base import (
    Entry,
    ObjectNotFound,
    Store,
    StoreError,
    validate_object_name,
    validate_prefix,
)

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import ObjectIdentifierTypeDef

TIMEOUT_SECONDS = 5.0  # How long a recorded call waits for the store, retries included.
REQUEST_CONFIG = Config(
    connect_timeout=2,
    read_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=50,
)
BULK_CONFIG = Config(
    connect_timeout=5, read_timeout=60, retries={"mode": "standard", "total_max_attempts": 3}
)

# A project's global AWS_S3_OBJECT_PARAMETERS are often meant for its public media.
IGNORED_PARAMETERS = {"ACL", "GrantRead", "CacheControl", "ContentEncoding", "ContentType"}
PRIVATE_ACLS = {"private", "bucket-owner-read", "bucket-owner-full-control"}


class S3Store(Store):
    def __init__(self, storage: S3Storage) -> None:
        self.storage = storage
        self.bucket: str = storage.bucket_name
        self.root = f"{prefix}/" if (prefix := storage.location.strip("/")) else ""
        self.location = f"s3://{self.bucket}/{self.root}".rstrip("/")
        with self._translate_errors("connect to"):
            self.request_client = _create_client(storage, REQUEST_CONFIG)
            self.bulk_client = _create_client(storage, BULK_CONFIG)

    def write(self, name: str, data: bytes) -> None:
        key = self.root + validate_object_name(name)
        with self._translate_errors("write to"):
            parameters = self._get_write_parameters(key)
            _run_with_timeout(
                lambda: self.request_client.put_object(
                    Bucket=self.bucket, Key=key, Body=data, **parameters
                )
            )

    def read(self, name: str) -> bytes:
        key = self.root + validate_object_name(name)
        with self._translate_errors("read from"):
            parameters = self.storage.get_object_parameters(key)
            customer_key = {k: v for k, v in parameters.items() if k.startswith("SSECustomer")}
            try:
                response = self.request_client.get_object(
                    Bucket=self.bucket, Key=key, **customer_key
                )
            except self.request_client.exceptions.NoSuchKey:
                raise ObjectNotFound(f"{self.location} has no object {name}.") from None
            return response["Body"].read()

    def list_entries(self, prefix: str) -> Iterator[Entry]:
        pages = self.bulk_client.get_paginator("list_object_versions").paginate(
            Bucket=self.bucket, Prefix=self.root + validate_prefix(prefix)
        )
        with self._translate_errors("list"):
            for page in pages:
                for version in page.get("Versions", []):
                    name = version["Key"].removeprefix(self.root)
                    yield Entry(name, version.get("VersionId"), live=version["IsLatest"])
                for marker in page.get("DeleteMarkers", []):
                    name = marker["Key"].removeprefix(self.root)
                    yield Entry(name, marker["VersionId"], live=False)

    def _delete_entries(self, entries: Sequence[Entry]) -> list[str]:
        objects: list[ObjectIdentifierTypeDef] = [
            {"Key": self.root + entry.name, "VersionId": entry.version or "null"}
            for entry in entries
        ]
        with self._translate_errors("delete from"):
            response = self.bulk_client.delete_objects(
                Bucket=self.bucket, Delete={"Objects": objects, "Quiet": True}
            )
        # The status is 200 even when every deletion was refused.
        codes = (error.get("Code", "no reason given") for error in response.get("Errors", []))
        return [code for code in codes if code not in {"NoSuchKey", "NoSuchVersion"}]

    def _find_or_create_identity(self) -> UUID:
        with self._translate_errors("reach"):
            return _run_with_timeout(super()._find_or_create_identity)

    def _get_write_parameters(self, key: str) -> dict[str, Any]:
        configured = self.storage.get_object_parameters(key)
        parameters = {k: v for k, v in configured.items() if k not in IGNORED_PARAMETERS}
        if (acl := configured.get("ACL", self.storage.default_acl)) in PRIVATE_ACLS:
            parameters["ACL"] = acl
        return parameters

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        """Raise `StoreError` with only the error code: boto3 may quote URLs, keys and headers."""
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            cause = type(error).__name__
            if isinstance(error, ClientError):
                cause = error.response.get("Error", {}).get("Code", cause)
            raise StoreError(f"Could not {action} {self.location}: {cause}.") from None


def _create_client(storage: S3Storage, config: Config) -> S3Client:
    storage_copy = copy(storage)  # A copy has no connections, and the host's is left unchanged.
    storage_copy.client_config = storage.client_config.merge(config)
    client: S3Client = storage_copy.connection.meta.client
    return client


def _run_with_timeout[T](function: Callable[[], T]) -> T:
    """Limit the total time. Socket timeouts cover neither slow DNS nor a trickling response."""
    future: Future[T] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run_function, name="muniment-s3", daemon=True).start()
    return future.result(TIMEOUT_SECONDS)
