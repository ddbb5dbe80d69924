"""The store interface: writes are durable, deletions are verified, and every failure raises."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from uuid import UUID, uuid4

from lineage.exceptions import Error

IDENTITY_PREFIX = "identity/"
DELETE_BATCH_SIZE = 1000  # The limit of one S3 DeleteObjects request.


class StoreError(Error):
    """The store failed. The message contains no credentials and no content."""


class ObjectNotFound(StoreError):
    """The store is reachable, and has no object of this name."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A listing entry: an object, an older version, a delete marker or a partial write."""

    name: str
    version: str | None = None
    live: bool = True  # Whether this is what reading the name returns.


class Store(ABC):
    """Objects by name. Names are relative and slash-separated; a prefix ends with a slash."""

    location: str  # A URI without credentials.
    _identity: UUID | None = None

    @abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """Store the object atomically and durably, replacing any of that name."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Return the object's content, or raise `Missing`."""

    @abstractmethod
    def list_entries(self, prefix: str) -> Iterator[Entry]:
        """Yield every entry under `prefix`, in any order. Raise if the store does not exist."""

    @abstractmethod
    def _delete_entries(self, entries: Sequence[Entry]) -> list[str]:
        """Try to delete each entry, and return the cause of each failure."""

    def list_names(self, prefix: str) -> Iterator[str]:
        """Yield the readable names under `prefix`, in any order."""
        return (entry.name for entry in self.list_entries(prefix) if entry.live)

    def ensure_identity(self) -> UUID:
        """Return a random id of this store, which is created on first use and then cached."""
        if self._identity is None:
            self._identity = self._find_or_create_identity()
        return self._identity

    def list_identities(self) -> set[UUID]:
        """Return the store's current ids, without caching or creating any.

        Each id is a separate object, so ids that concurrent processes create are all valid.
        """
        markers = (name.removeprefix(IDENTITY_PREFIX) for name in self.list_names(IDENTITY_PREFIX))
        return {UUID(marker) for marker in markers if _is_uuid(marker)}

    def add_identity(self, identity: UUID) -> None:
        """Add an id, asserting that whatever was written under it is here or destroyed."""
        self.write(
            f"{IDENTITY_PREFIX}{identity}", b"Muniment knows its archive by this file's name.\n"
        )

    def _find_or_create_identity(self) -> UUID:
        if known := self.list_identities():
            return min(known)
        self.add_identity(identity := uuid4())
        return identity

    def delete(self, names: Iterable[str]) -> int:
        """Delete every entry of these objects, verify that none remains, and return the count."""
        names_by_prefix: dict[str, set[str]] = defaultdict(set)
        for name in names:
            names_by_prefix[name.rpartition("/")[0] + "/"].add(name)
        return sum(
            self._delete_matching(prefix, selected.__contains__)
            for prefix, selected in names_by_prefix.items()
        )

    def delete_prefix(self, prefix: str) -> int:
        """Delete every entry under `prefix`, verify that none remains, and return the count."""
        return self._delete_matching(prefix, lambda name: True)

    def _delete_matching(self, prefix: str, is_selected: Callable[[str], bool]) -> int:
        """Delete until a new listing is empty. One failure does not stop the other deletions."""
        entry_count, previous_first_entry = 0, None
        while True:
            entries = (entry for entry in self.list_entries(prefix) if is_selected(entry.name))
            if (first_entry := next(entries, None)) is None:
                return entry_count
            if first_entry == previous_first_entry:
                raise StoreError(f"{self.location} still lists objects that it reported deleted.")
            previous_first_entry = first_entry
            failures: list[str] = []
            for batch in batched(chain([first_entry], entries), DELETE_BATCH_SIZE, strict=False):
                failures += self._delete_entries(batch)
                entry_count += len(batch)
            if failures:
                raise StoreError(
                    f"{self.location} refused to delete {len(failures)} of {entry_count} objects "
                    f"({', '.join(sorted(set(failures)))})."
                )


def validate_object_name(name: str) -> str:
    if not {"", ".", ".."}.isdisjoint(name.split("/")) or "\0" in name:
        raise StoreError(f"{name!r} is not a valid object name.")
    return name


def validate_prefix(prefix: str) -> str:
    if not prefix.endswith("/"):
        raise StoreError(f"The prefix {prefix!r} does not end with a slash.")
    return validate_object_name(prefix[:-1]) + "/"


def _is_uuid(text: str) -> bool:
    try:
        return str(UUID(text)) == text
    except ValueError:
        return False
