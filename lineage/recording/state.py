"""The state of a thread that recording needs, and this process's cache of it.

A cached state saves the read before a write. Correctness never depends on it, because the write
is a compare-and-set on the thread's version.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from lineage.caching import Cache
from lineage.db.connections import fetch_rows, fetch_value
from lineage.db.pool import Connection
from lineage.fields import unescape_text
from lineage.identifiers import ThreadIdentifier, WritableThread
from lineage.json_templates import fill_text_template
from lineage.ranges import unpack_ranges

CACHE_TTL_SECONDS = 600


class StaleStateError(Exception):
    """The thread has changed since its state was read. Nothing was written."""


@dataclass(slots=True)
class MessageMetadata:
    """What deduplication needs to know about a stored message."""

    role: str
    key: str | None
    digest: str | None
    """The digest of its latest form."""
    original: str | None = None
    """Its JSON as first serialized, kept only while the next request is expected to echo it."""


@dataclass(frozen=True, slots=True)
class SnapshotLink:
    """One snapshot of a chain."""

    id: str
    runs: list[int]


class FingerprintState(NamedTuple):
    """Lets the fingerprint of a request resume from that of a prefix."""

    system_items: list[str]
    hasher: Any
    """SHA-256 of the items, without the list's closing bracket."""


@dataclass(frozen=True, slots=True)
class LastInput:
    """The input of a thread's latest attempt. The defaults describe a thread without one."""

    chain: list[SnapshotLink] = field(default_factory=list)
    members: list[int] = field(default_factory=list)
    source_seq: int | None = None
    frame: str = ""
    digest: str = ""
    items_length: int = 0
    items_digest: str = ""
    fingerprint_state: FingerprintState | None = None


@dataclass(slots=True)
class CachedThreadState:
    identifier: ThreadIdentifier
    thread: WritableThread
    version: str
    attempt_count: int
    last_seq: int
    last_message_id: int
    last_input: LastInput
    metadata: dict[int, MessageMetadata]
    """By sequence number, for every message from `first_loaded_seq` on."""
    first_loaded_seq: int

    def get_unsent_messages(self) -> list[MessageMetadata]:
        """Return the messages after the last input's last. Only these keep their `original`."""
        members = self.last_input.members
        seqs = range(members[-1] + 1 if members else self.first_loaded_seq, self.last_seq + 1)
        return [self.metadata[seq] for seq in seqs if seq in self.metadata]

    def load_metadata(self, connection: Connection, seqs: list[int]) -> None:
        """Load the metadata of `seqs`. Raises `StaleStateError` if one of them does not exist."""
        self.load_metadata_from(connection, min(seqs, default=self.first_loaded_seq))
        if not self.metadata.keys() >= set(seqs):
            raise StaleStateError

    def load_metadata_from(self, connection: Connection, first_seq: int) -> None:
        """Load the metadata of every message from `first_seq` on."""
        if first_seq < self.first_loaded_seq:
            statement = "SELECT lineage_message_metadata(%s, %s, %s, NULL)"
            last_seq = self.first_loaded_seq - 1
            result = fetch_value(connection, statement, self.thread.id, first_seq, last_seq)
            self.metadata = _parse_metadata(result) | self.metadata
            self.first_loaded_seq = first_seq

    def fetch_originals(self, connection: Connection, seqs: list[int]) -> dict[int, str]:
        """Return the JSON of the messages `seqs` as first serialized, querying only if needed."""
        originals = {seq: original for seq in seqs if (original := self.metadata[seq].original)}
        if missing := [seq for seq in seqs if seq not in originals]:
            statement = (
                "SELECT seq, form, text FROM lineage_message WHERE thread_id = %s AND seq = ANY(%s)"
            )
            for seq, form, text in fetch_rows(connection, statement, self.thread.id, missing):
                originals[seq] = fill_text_template(form, unescape_text(text))
        return originals

    def add_attempt(
        self,
        version: str,
        last_input: LastInput,
        metadata: dict[int, MessageMetadata],
        new_message_count: int,
    ) -> None:
        """Update the state after an attempt has been stored."""
        for message in self.get_unsent_messages():
            message.original = None
        self.version, self.last_input = version, last_input
        self.attempt_count += 1
        self.last_seq += new_message_count
        self.metadata.update(metadata)


_cache = Cache[CachedThreadState](CACHE_TTL_SECONDS)


def lock_thread_state(
    connection: Connection, identifier: ThreadIdentifier, created_at: datetime
) -> CachedThreadState:
    """Get or create the thread, lock it in the current transaction, and read its state."""
    statement = (
        "SELECT thread, lineage_recording_state((thread ->> 'id')::uuid)"
        " FROM lineage_open_thread(%s) thread"
    )
    ((row, state),) = fetch_rows(connection, statement, identifier.to_sql_argument(created_at))
    thread = WritableThread.from_row(identifier, row)
    last_input = LastInput()
    # A cyclic chain has no links, so the next call starts a new one.
    if (columns := state.pop("last_input")) and columns["chain"]:
        chain = [SnapshotLink(*link) for link in columns.pop("chain")]
        members = [seq for link in chain for seq in unpack_ranges(link.runs)]
        last_input = LastInput(chain, members, **columns)
    metadata = _parse_metadata(state.pop("metadata"))
    return CachedThreadState(
        identifier, thread, thread.version, last_input=last_input, metadata=metadata, **state
    )


def pop_cached_state(identifier: ThreadIdentifier) -> CachedThreadState | None:
    """Remove and return the cached state, so that only one OS thread at a time mutates it."""
    return _cache.pop((identifier.org, identifier.thread))


def cache_state(state: CachedThreadState) -> None:
    fingerprint_state = state.last_input.fingerprint_state
    strings = [message.original for message in state.get_unsent_messages() if message.original]
    strings += fingerprint_state.system_items if fingerprint_state else []
    size = 2000 + 300 * len(state.metadata) + sum(map(len, strings))
    _cache.put((state.identifier.org, state.identifier.thread), state, size)


def clear_state_cache() -> None:
    _cache.clear()


def _parse_metadata(result: list[Any]) -> dict[int, MessageMetadata]:
    """Parse the result of `lineage_message_metadata`."""
    rows, forms_history = result
    latest_digests = {
        int(seq): digest for forms in forms_history for seq, (_, digest) in forms.items()
    }
    return {
        seq: MessageMetadata(
            role,
            key,
            latest_digests.get(seq, digest),
            content and fill_text_template(content[0], unescape_text(content[1])),
        )
        for seq, role, key, digest, content in rows
    }
