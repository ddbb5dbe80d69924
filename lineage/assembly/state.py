"""Reads the state of a thread for a turn, and loads its messages in the turn's format.

The read takes no locks: the write that follows checks that the thread's version is unchanged.

Messages that can no longer change are cached per process. The database always decides which
messages make up a request, so a process with an empty cache builds the same one.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Self
from uuid import UUID

from lineage.assembly import model_text
from lineage.assembly.branches import Hidings, resolve_latest_seq, walk_branch
from lineage.assembly.prompts import PromptReference
from lineage.caching import Cache
from lineage.conf import get_setting
from lineage.db.connections import fetch_value
from lineage.db.pool import Connection
from lineage.exceptions import InvalidRequest
from lineage.fields import unescape_text
from lineage.formats import Format, Json, Role, get_format
from lineage.identifiers import ThreadIdentifier, WritableThread
from lineage.json_templates import fill_text_template
from lineage.models import Tier
from lineage.models.snapshots import fetch_snapshot_seqs
from lineage.serialization import serialize_received
from lineage.tokens import estimate_json_tokens

PAGE_SIZE = 64
CACHE_SECONDS = 120

MessageRow = list[Any]
"""One element of the result of `lineage_message_rows`."""


@dataclass(frozen=True, slots=True)
class PreparedMessage:
    """A message serialized in one format, with the properties that assembly depends on."""

    role: str
    serialized_json: str
    token_count: int
    tool_call_ids: tuple[str, ...]
    tool_result_ids: tuple[str, ...]
    """The ids of the tool calls that it answers."""
    is_empty: bool
    """Whether it has no parts other than reasoning."""
    is_reasoning: bool
    """Whether it is a reasoning item, which belongs to the reply that follows it."""
    flat_item: dict[str, str] | None
    """The item, if all its values are strings. Copying it is faster than parsing the JSON."""
    id: int = 0
    seq: int = 0
    """0 for a message that is not stored yet."""
    follows: int | None = None
    captured_snapshot_id: str | None = None
    """See `branches.Node`."""
    is_system: bool = False
    """Whether it is stored as a system message, regardless of its role in this format."""

    @classmethod
    def from_item(cls, item: Json, format: Format, **stored_fields: Any) -> Self:
        serialized_json, parts = serialize_received(item), format.get_parts(item)
        is_flat = isinstance(item, dict) and all(type(value) is str for value in item.values())
        is_empty = all(part.kind == "reasoning" for part in parts)
        return cls(
            role=format.get_role(item),
            serialized_json=serialized_json,
            token_count=estimate_json_tokens(serialized_json, parts),
            tool_call_ids=tuple([part.id for part in parts if part.kind == "tool_call"]),
            tool_result_ids=tuple([part.id for part in parts if part.kind == "tool_result"]),
            is_empty=is_empty,
            is_reasoning=is_empty and bool(parts),
            flat_item=item if is_flat else None,
            **stored_fields,
        )

    @classmethod
    def from_row(cls, row: MessageRow, format: Format) -> Self:
        id, seq, follows, role, api, form, escaped_text, snapshot_id = row
        source, text = get_format(api), unescape_text(escaped_text)
        item = (
            json.loads(fill_text_template(form, text)) if form else source.build_message(role, text)
        )
        if source is not format:
            item = _convert_to_text_item(item, source, format)
        elif isinstance(item, str):
            item = source.build_message("user", item)
        elif role == "assistant":
            item = source.as_input(item)
        return cls.from_item(
            item,
            format,
            id=id,
            seq=seq,
            follows=follows,
            captured_snapshot_id=snapshot_id,
            is_system=role == "system",
        )

    def to_item(self) -> Json:
        """Return a new copy of the item, which the caller may modify."""
        return self.flat_item.copy() if self.flat_item else json.loads(self.serialized_json)

    def to_standalone(self, format: Format) -> Self:
        """Return a message that is valid without its neighbours, as plain text if necessary."""
        if self.role in ("user", "assistant") and not (self.tool_call_ids or self.is_empty):
            return self
        item = _convert_to_text_item(self.to_item(), format, format)
        return self.from_item(item, format, seq=self.seq)


def _convert_to_text_item(item: Json, source: Format, target: Format) -> Json:
    role: Role = "assistant" if source.get_role(item) == "assistant" else "user"
    return target.build_message(role, model_text.render_as_text(source.get_parts(item)))


@dataclass(frozen=True, slots=True)
class CachedMessages:
    """The immutable rows that an earlier turn loaded from a thread."""

    messages: dict[int, PreparedMessage] = field(default_factory=dict)
    snapshot_seqs: dict[UUID | str, list[int]] = field(default_factory=dict)
    last_seq: int = 0
    last_id: int = 0
    """With `last_seq`, lets the database detect that the thread was deleted and recreated."""


_cache = Cache[CachedMessages](CACHE_SECONDS)
clear_cache = _cache.clear


def get_cached_messages(identifier: ThreadIdentifier, format: Format) -> CachedMessages:
    return _cache.get((identifier.slug, identifier.thread, format.name)) or CachedMessages()


@dataclass(slots=True)
class MessageLoader:
    """Loads one thread's messages on demand, from the cache or else a page at a time."""

    connection: Connection
    thread_id: str | None
    format: Format
    cached: CachedMessages
    _rows: dict[int, MessageRow] = field(default_factory=dict)
    _loaded: dict[int, PreparedMessage] = field(default_factory=dict)

    def load_message(self, seq: int, page_size: int = PAGE_SIZE) -> PreparedMessage | None:
        """Return message `seq`, or None. A cache miss fetches the page that ends at `seq`."""
        if (message := self.cached.messages.get(seq) or self._loaded.get(seq)) is None:
            if seq not in self._rows:
                sql, first_seq = "SELECT lineage_message_rows(%s, %s, %s)", seq - page_size + 1
                self.add_rows(fetch_value(self.connection, sql, self.thread_id, first_seq, seq))
            if seq not in self._rows:
                return None
            message = PreparedMessage.from_row(self._rows[seq], self.format)
        self._loaded[seq] = message
        return message

    def add_rows(self, rows: list[MessageRow]) -> None:
        self._rows.update({row[1]: row for row in rows})

    def load_snapshot_seqs(self, snapshot_id: UUID | str) -> list[int]:
        snapshot_seqs = self.cached.snapshot_seqs
        if snapshot_id not in snapshot_seqs:
            snapshot_seqs[snapshot_id] = fetch_snapshot_seqs(snapshot_id, self.connection)
        return snapshot_seqs[snapshot_id]

    def cache_frozen(self, identifier: ThreadIdentifier, frozen_through: int) -> None:
        """Cache the loaded messages up to `frozen_through`, which can no longer change."""
        frozen = {seq: message for seq, message in self._loaded.items() if seq <= frozen_through}
        if frozen:
            last = frozen[max(frozen)]
            cached = replace(self.cached, messages=frozen, last_seq=last.seq, last_id=last.id)
            byte_count = 2 * sum([len(m.serialized_json) + 200 for m in frozen.values()])
            _cache.put((identifier.slug, identifier.thread, self.format.name), cached, byte_count)


@dataclass(frozen=True, slots=True)
class ResolvedPrompt:
    id: int
    label: str
    """The name and version, as in "support@3"."""
    text: str


@dataclass(frozen=True, slots=True)
class CurrentSummary:
    """The latest generated summary that covers no edited or hidden message."""

    id: int
    text: str
    runs: list[int]
    """The packed ranges of the seqs that it covers."""

    @property
    def last_seq(self) -> int:
        return self.runs[-1]


@dataclass(frozen=True, slots=True)
class DuplicateCall:
    """The latest call that has the same idempotency key as the turn."""

    id: UUID
    status: str
    last_message_key: str
    is_answered: bool
    remaining_lease_seconds: float
    """0 unless the call is in progress."""


@dataclass(frozen=True, slots=True)
class ThreadState:
    """A thread as of one read. `thread_id` and `version` are None if it does not exist yet."""

    thread_id: UUID | None
    version: str | None
    last_seq: int
    frozen_through: int
    tip: int | None
    """The seq at which the current branch ends."""
    hidings: Hidings
    loader: MessageLoader
    prompt: ResolvedPrompt | None
    summary: CurrentSummary | None
    now: datetime
    """From the database's clock, which all processes share."""
    # The next three fields describe the thread's latest call.
    last_status: str | None
    last_reply_seqs: list[int]
    remaining_lease_seconds: float
    duplicate_call: DuplicateCall | None
    underestimated_tokens: int
    """By how much the provider's latest input count exceeded the estimate."""

    @classmethod
    def fetch(
        cls,
        connection: Connection,
        identifier: ThreadIdentifier,
        format: Format,
        *,
        idempotency_key: str = "",
        prompt: PromptReference | None = None,
        with_summary: bool = False,
    ) -> Self:
        """Read the state in one query. Raise if the caller may not use the thread."""
        cached = get_cached_messages(identifier, format)
        prompt_name, prompt_version, _ = prompt or (None, None, None)
        row = fetch_value(
            connection,
            "SELECT lineage_thread_state(%s, %s, %s, %s, %s, %s, %s, %s)",
            *(identifier.slug, identifier.thread, cached.last_seq, cached.last_id),
            *(idempotency_key, prompt_name, prompt_version, with_summary),
        )
        # A thread that has no subject yet is the caller's, as in the write that follows.
        WritableThread.from_row(identifier, row | {"subject": row["subject"] or identifier.subject})
        if (row["tier"] or get_setting("TIER")) == Tier.FINGERPRINT:
            raise InvalidRequest("The fingerprint tier keeps no text, so it has no history.")

        if not row["is_cache_valid"]:
            cached = CachedMessages()
        loader = MessageLoader(connection, row["id"], format, cached)
        loader.add_rows(row["message_rows"])
        summary, duplicate = row["summary"], row["duplicate_call"]
        return cls(
            thread_id=row["id"] and UUID(row["id"]),
            version=row["version"],
            last_seq=row["last_seq"],
            frozen_through=row["frozen_through"],
            tip=row["tip"],
            hidings=dict(row["hidings"]),
            loader=loader,
            prompt=_resolve_prompt(prompt, row["prompt"]) if prompt else None,
            summary=summary and CurrentSummary(summary[0], unescape_text(summary[1]), summary[2]),
            now=datetime.fromtimestamp(row["now"], UTC),
            last_status=row["last_status"],
            last_reply_seqs=row["last_reply_seqs"],
            remaining_lease_seconds=max(0, (row["lease_until"] or 0) - row["now"]),
            duplicate_call=duplicate and DuplicateCall(UUID(duplicate[0]), *duplicate[1:]),
            underestimated_tokens=max(0, row["underestimated_tokens"] or 0),
        )

    def iter_history(self) -> Iterator[PreparedMessage]:
        """Yield the current branch, newest first. Older pages are fetched only on demand."""
        loader = self.loader
        return walk_branch(self.tip, loader.load_message, loader.load_snapshot_seqs, self.hidings)

    def load_latest_revision(self, seq: int) -> PreparedMessage | None:
        """Return the latest revision of message `seq`, or None if that is hidden."""
        seq = resolve_latest_seq(seq, self.hidings)
        return None if seq in self.hidings else self.loader.load_message(seq, page_size=1)

    def load_instructions(self) -> list[PreparedMessage]:
        """Return the latest revisions of an imported thread's leading system messages."""
        instructions = []
        for seq in range(1, self.last_seq + 1):
            original = self.loader.load_message(seq, page_size=1)
            if not (original and original.is_system):
                break
            if revision := self.load_latest_revision(seq):
                instructions.append(revision)
        return instructions


def _resolve_prompt(reference: PromptReference, row: list[Any] | None) -> ResolvedPrompt:
    if row is None or reference.id not in (None, row[0]):
        raise InvalidRequest(f"The organization has no such prompt: {reference.label!r}.")
    id, version, escaped_text = row
    return ResolvedPrompt(id, f"{reference.name}@{version}", unescape_text(escaped_text))
