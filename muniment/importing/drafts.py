"""Validates a conversation and converts it to column values, without using the database."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple, Self

from lineage import formats, serialization
from lineage.exceptions import InvalidRequest
from lineage.formats import Format, Json
from lineage.formats.parsing import MAX_DEPTH
from lineage.identifiers import MAX_LABELS, Key, Labels, ThreadIdentifier
from lineage.models.threads import MAX_KEY_LENGTH
from lineage.recording.request import MAX_REQUEST_BYTES, MessageContent, Request
from muniment.importing.conversations import Conversation, Entry, Person

NO_SUBJECT_MESSAGE = (
    "It has no subject, so no erasure could find it. Give --subject, or --anonymous."
)


@dataclass(frozen=True, slots=True)
class ImportTarget:
    """The organization, subject and thread keys under which conversations are stored."""

    org: str
    subject: str | None = None
    """The default, for conversations that have none."""
    anonymous: bool = False
    prefix: str = ""


class DraftMessage(NamedTuple):
    content: MessageContent
    parent: int | None
    """The index of the message that this one follows."""
    created_at: datetime


@dataclass(frozen=True, slots=True)
class Draft:
    """A validated conversation that is ready to be written."""

    identifier: ThreadIdentifier
    api: str
    messages: list[DraftMessage]
    has_timestamps: bool
    """False if the messages' times are the time of the import."""
    location: str = ""
    earlier_keys: tuple[str, ...] | None = None
    """For a conversation without an id: the content key of each prefix, the longest first."""

    @property
    def started_at(self) -> datetime | None:
        return min((message.created_at for message in self.messages), default=None)

    @property
    def size(self) -> int:
        return sum(
            len(message.content.text) + len(message.content.form) for message in self.messages
        )

    def replace_key(self, key: str) -> Self:
        if key == self.identifier.thread:
            return self
        return replace(self, identifier=replace(self.identifier, thread=key))


def build_draft(conversation: Conversation, target: ImportTarget) -> Draft:
    subject = conversation.subject or target.subject
    person = Person(subject) if subject else conversation.account
    if person is None and not target.anonymous:
        raise InvalidRequest(NO_SUBJECT_MESSAGE)
    entries = conversation.entries
    messages = build_messages(entries, formats.get_format(conversation.api))
    key, earlier_keys = conversation.key, None
    if not key:
        key, *prefix_keys = _compute_content_keys(conversation, person, messages)
        earlier_keys = tuple(target.prefix + prefix_key for prefix_key in prefix_keys)
    identifier = build_identifier(
        target.prefix + key,
        person.key if person else None,
        target.org,
        _sanitize_labels(conversation.labels),
        _sanitize_labels(person.labels) if person else None,
    )
    has_timestamps = any(entry.created_at for entry in entries)
    return Draft(
        identifier, conversation.api, messages, has_timestamps, conversation.location, earlier_keys
    )


def build_identifier(
    thread: Key, subject: Key | None, org: str, labels: Labels | None, subject_labels: Labels | None
) -> ThreadIdentifier:
    """Like `ThreadIdentifier.from_keys`, but `subject` may be None, which only imports allow."""
    identifier = ThreadIdentifier.from_keys(
        thread, "placeholder" if subject is None else subject, org, labels, subject_labels
    )
    return replace(identifier, subject=None) if subject is None else identifier


def build_messages(entries: Sequence[Entry], format: Format) -> list[DraftMessage]:
    """Validate and convert `entries`. One that has no timestamp takes its parent's."""
    first_time = next(
        (entry.created_at for entry in entries if entry.created_at), datetime.now(UTC)
    )
    messages: list[DraftMessage] = []
    for index, (item, parent, created_at) in enumerate(entries):
        created_at = created_at or (first_time if parent is None else messages[parent].created_at)
        messages.append(DraftMessage(_build_content(item, index, format), parent, created_at))
    return messages


def _build_content(item: Json, index: int, format: Format) -> MessageContent:
    format.validate_item(item, index)
    try:
        serialized = serialization.serialize_received(item)
    except RecursionError:
        raise InvalidRequest(f"Message {index + 1} is nested too deeply.") from None
    max_possible_depth = serialized.count("[") + serialized.count("{")
    if len(serialized) > MAX_REQUEST_BYTES or max_possible_depth > MAX_DEPTH - 2:
        # Reject the message if it exceeds a request's limits, since no call could ever send it.
        Request.from_mapping({format.items_key: [item]}, format).parse_item(serialized, index)
    return MessageContent.from_item(item, format, serialized)


def _compute_content_keys(
    conversation: Conversation, person: Person | None, messages: list[DraftMessage]
) -> list[str]:
    """Return a thread key for the conversation, and then one for each shorter prefix of it.

    The keys are stored. If the hash's input changes, a repeated import duplicates its threads.
    """
    ids = sorted(label for label in conversation.labels.items() if label[0].lower().endswith("id"))
    identity = [person and person.key, ids, conversation.entries[0].created_at]
    hasher, keys = hashlib.sha256(serialization.serialize(identity).encode()), []
    for message in messages:
        hasher.update(message.content.key.encode())
        keys.append(f"import-{hasher.hexdigest()[:24]}")
    return keys[::-1]


def _sanitize_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Make labels valid, so that a long or malformed title does not reject its conversation."""
    pairs = (map(_sanitize_text, label) for label in islice(labels.items(), MAX_LABELS))
    return {name: value for name, value in pairs if name and value}


def _sanitize_text(text: str) -> str:
    return text.replace("\0", " ").strip()[:MAX_KEY_LENGTH].encode(errors="replace").decode()
