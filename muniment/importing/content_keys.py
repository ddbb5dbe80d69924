"""Assigns a conversation without an id the same thread on every import, even after it has grown."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from lineage.db.connections import independent_transaction
from lineage.db.sql import load_sql
from lineage.identifiers import compute_keyed_hashes
from lineage.models import ErasedKey, Thread
from muniment.importing.deduplication import fetch_stored_messages
from muniment.importing.drafts import Draft


class KeyRegistry:
    """The content keys that one import has used. They are on disk, so memory use is constant."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE keys (key PRIMARY KEY, use_count) WITHOUT ROWID")

    def get_use_count(self, key: str) -> int:
        row = self._database.execute("SELECT use_count FROM keys WHERE key = ?", [key]).fetchone()
        return row[0] if row else 0

    def claim(self, key: str) -> str:
        """Return `key`, with a suffix after its first use: identical conversations stay apart."""
        use_count = self.get_use_count(key) + 1
        self._database.execute("REPLACE INTO keys VALUES (?, ?)", [key, use_count])
        return key if use_count == 1 else f"{key}-{use_count}"

    def close(self) -> None:
        self._database.close()


@dataclass(frozen=True)
class ExistingKeys:
    thread_ids: dict[str, UUID]
    erased: set[str]


def assign_content_keys(drafts: Sequence[Draft], registry: KeyRegistry) -> list[Draft]:
    """Return `drafts`, with the final thread key on each whose conversation has no id."""
    drafts_without_id = [draft for draft in drafts if draft.earlier_keys is not None]
    if not drafts_without_id:
        return list(drafts)
    with independent_transaction():
        existing = _fetch_existing_keys(drafts_without_id)
        return [
            draft
            if draft.earlier_keys is None
            else draft.replace_key(registry.claim(_select_key(draft, existing, registry)))
            for draft in drafts
        ]


def _fetch_existing_keys(drafts: list[Draft]) -> ExistingKeys:
    org = drafts[0].identifier.slug
    keys = [
        key for draft in drafts for key in (draft.identifier.thread, *(draft.earlier_keys or ()))
    ]
    sql = load_sql("muniment.importing", "find_threads_by_key")
    threads = Thread.objects.raw(sql, {"org": org, "keys": json.dumps(keys)})
    tombstones = ErasedKey.objects.filter(organization__slug=org)
    erased = set()
    if tombstones.exists():
        keys_by_hash = {
            hash: key for key in keys for hash in compute_keyed_hashes("thread", org, key)
        }
        erased = {keys_by_hash[row.hash] for row in tombstones.filter(hash__in=keys_by_hash)}
    return ExistingKeys({thread.key: thread.id for thread in threads}, erased)


def _select_key(draft: Draft, existing: ExistingKeys, registry: KeyRegistry) -> str:
    """Return the draft's own key, unless a prefix of it was imported or erased earlier."""
    if draft.identifier.thread not in existing.thread_ids:
        for key in draft.earlier_keys or ():
            if key in existing.erased:
                return key
            if (
                key in existing.thread_ids
                and not registry.get_use_count(key)
                and _is_prefix_of_draft(existing.thread_ids[key], draft)
            ):
                return key
    return draft.identifier.thread


def _is_prefix_of_draft(thread_id: UUID, draft: Draft) -> bool:
    stored_keys = [row.key for row in fetch_stored_messages([thread_id])[thread_id]]
    return stored_keys == [message.content.key for message in draft.messages[: len(stored_keys)]]
