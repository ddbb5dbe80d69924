"""Stores objects as private files, written atomically: complete or absent after a crash."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn
from uuid import UUID, uuid4

from django.core.files import File
from django.core.files.storage import FileSystemStorage
from django.utils.deconstruct import deconstructible

from archive.stores.base import (
    IDENTITY_PREFIX,
    Entry,
    ObjectNotFound,
    Store,
    StoreError,
    validate_object_name,
    validate_prefix,
)
from lineage.files import sync_directory

PARTIAL_FILE_NAME = re.compile(r"(?P<name>.+)\.(?P<version>[0-9a-f]{32})\.partial")


@deconstructible(path="archive.stores.DiskStorage")
class DiskStorage(FileSystemStorage):
    """A Django storage whose files are durable, readable only by their owner, and have no URL."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        super().__init__(
            location,
            file_permissions_mode=0o600,
            directory_permissions_mode=0o700,
            allow_overwrite=True,
        )

    @property
    def base_url(self) -> None:  # type: ignore[override]
        return None

    def url(self, name: str | None) -> NoReturn:
        raise ValueError("Archived objects have no URL.")

    def _save(self, name: str, content: File[Any]) -> str:
        DiskStore(self.location).write(name, b"".join(content.chunks()))
        return name


class DiskStore(Store):
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).absolute()
        self.location = self.root.as_uri()

    def write(self, name: str, data: bytes) -> None:
        path = f"{self.root}/{validate_object_name(name)}"
        with self._translate_errors("write to"):
            try:
                _write_durably(path, data)
            except FileNotFoundError:
                self._check_root_identity()
                _make_directory(Path(path).parent)
                _write_durably(path, data)

    def read(self, name: str) -> bytes:
        with self._translate_errors("read from"):
            try:
                return (self.root / validate_object_name(name)).read_bytes()
            except FileNotFoundError:
                self.root.stat()
                raise ObjectNotFound(f"{self.location} has no object {name}.") from None

    def list_entries(self, prefix: str) -> Iterator[Entry]:
        with self._translate_errors("list"):
            yield from self._walk_directory(validate_prefix(prefix))

    def delete_prefix(self, prefix: str) -> int:
        deleted_count = super().delete_prefix(prefix)
        for directory, _, _ in os.walk(self.root / prefix, topdown=False):
            with suppress(OSError):  # A writer may be using it again.
                Path(directory).rmdir()
        return deleted_count

    def _walk_directory(self, prefix: str) -> Iterator[Entry]:
        try:
            children = os.scandir(f"{self.root}/{prefix}")
        except FileNotFoundError:
            self.root.stat()
            return
        with children:
            for child in children:
                if child.is_dir():
                    yield from self._walk_directory(f"{prefix}{child.name}/")
                elif partial := PARTIAL_FILE_NAME.fullmatch(child.name):
                    yield Entry(prefix + partial["name"], partial["version"], live=False)
                else:
                    yield Entry(prefix + child.name)

    def _delete_entries(self, entries: Sequence[Entry]) -> list[str]:
        failures = []
        for entry in entries:
            path = f"{self.root}/{entry.name}"
            try:
                os.unlink(f"{path}.{entry.version}.partial" if entry.version else path)  # noqa: PTH108
            except FileNotFoundError:
                pass
            except OSError as error:
                failures.append(str(error.strerror))
        with self._translate_errors("delete from"):
            for directory in {entry.name.rpartition("/")[0] for entry in entries}:
                with suppress(FileNotFoundError):
                    sync_directory(self.root / directory)
        return failures

    def _find_or_create_identity(self) -> UUID:
        with self._translate_errors("create"):
            _make_directory(self.root)
        return super()._find_or_create_identity()

    def _check_root_identity(self) -> None:
        """Refuse to write to an empty mount point under the identity of the unmounted volume."""
        if self._identity and not (self.root / IDENTITY_PREFIX / str(self._identity)).exists():
            raise StoreError(f"{self.location} is no longer the archive that it was.")

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        """Convert an `OSError` to a `StoreError` that names `action`."""
        try:
            yield
        except OSError as error:
            raise StoreError(f"Could not {action} {self.location}: {error.strerror}.") from error


def _write_durably(path: str, data: bytes) -> None:
    # This runs for every recorded call, so it uses plain strings and file descriptors.
    partial_path = f"{path}.{uuid4().hex}.partial"
    descriptor = os.open(partial_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[os.write(descriptor, remaining) :]
        os.fsync(descriptor)
        os.rename(partial_path, path)  # noqa: PTH104
    except BaseException:
        Path(partial_path).unlink(missing_ok=True)
        raise
    finally:
        os.close(descriptor)
    sync_directory(path.rpartition("/")[0])


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync_directory(path.parent)
