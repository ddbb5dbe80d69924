"""Keeps a copy of each checkpoint, and of the leaves that it added, outside the database.

The store is append-only and holds no personal data, so it may be under object lock. Checkpoints are
grouped in directories by size and no directory is skipped, so finding the latest does not need a
listing of them all.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from django.conf import settings
from django.core.files.storage import storages

from archive import stores
from archive.stores.disk import DiskStore

STORAGE_ALIAS = "muniment_checkpoints"
PREFIX = "checkpoints/"
LEAVES_PER_DIRECTORY = 10_000
"""One checkpoint never adds more leaves than this."""

_CHECKPOINT_NAME_PATTERN = re.compile(rf"{PREFIX}[0-9]+/([0-9]{{1,18}})\.checkpoint")


@dataclass(frozen=True)
class CheckpointStore:
    store: stores.Store

    @classmethod
    def from_settings(cls) -> Self:
        """Use `STORAGES[STORAGE_ALIAS]` if it is set, and otherwise the archive's store."""
        if STORAGE_ALIAS in settings.STORAGES:
            store = stores.create_store(storages[STORAGE_ALIAS])
        else:
            store = stores.get_store()
        store.ensure_identity()  # This creates the directory of a new disk store.
        return cls(store)

    def publish(self, size: int, note: str, lines: Iterable[bytes]) -> None:
        """Write the leaves and then the checkpoint, so that a listed checkpoint has its leaves."""
        self.store.write(_get_object_name(size, "leaves"), b"".join(lines))
        self.store.write(_get_object_name(size, "checkpoint"), note.encode())

    def read_note(self, size: int) -> str:
        """Return the checkpoint of `size`, or "" if there is none."""
        return self._read_object(size, "checkpoint").decode(errors="replace")

    def read_lines(self, size: int) -> list[bytes]:
        """Return the lines of the leaves that the checkpoint of `size` added."""
        return self._read_object(size, "leaves").splitlines(keepends=True)

    def list_sizes(self, directory_index: int) -> set[int]:
        return self._list_sizes_under(f"{PREFIX}{directory_index}/")

    def get_latest_size(self, hint: int | None = None) -> int:
        """Return the largest published size, or 0. `hint` only shortens the search."""
        latest_size = 0
        if hint is not None:
            directory_index = max(hint // LEAVES_PER_DIRECTORY - 1, 0)
            while sizes := self.list_sizes(directory_index):
                latest_size = max(sizes)
                directory_index += 1
        return latest_size or max(self._list_sizes_under(PREFIX), default=0)

    def _list_sizes_under(self, prefix: str) -> set[int]:
        """Include checkpoints behind a delete marker, because object lock permits those."""
        is_versioned = not isinstance(self.store, DiskStore)
        return {
            int(match[1])
            for entry in self.store.list_entries(prefix)
            if (entry.live or is_versioned)
            and (match := _CHECKPOINT_NAME_PATTERN.fullmatch(entry.name))
        }

    def _read_object(self, size: int, extension: str) -> bytes:
        try:
            return self.store.read(_get_object_name(size, extension))
        except stores.ObjectNotFound:
            return b""


def _get_object_name(size: int, extension: str) -> str:
    return f"{PREFIX}{size // LEAVES_PER_DIRECTORY}/{size}.{extension}"
