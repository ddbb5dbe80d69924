"""Imports one conversation from the application's own objects."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from lineage import formats, serialization
from lineage.db.connections import independent_transaction
from lineage.exceptions import Error, InvalidRequest
from lineage.formats import Json, openai_chat
from lineage.identifiers import Key, Labels, resolve_organization_slug
from lineage.models import Thread
from muniment.importing.conversations import Entry, ParseOptions, parse_role
from muniment.importing.drafts import Draft, build_identifier, build_messages
from muniment.importing.timestamps import TIMESTAMP_FIELDS, get_raw_timestamp, parse_timestamp
from muniment.importing.writer import Batch

MESSAGE_FIELDS = (
    "role",
    "content",
    "text",
    *openai_chat.OPTIONAL_MESSAGE_FIELDS,
    *TIMESTAMP_FIELDS,
)


def import_thread(
    messages: Iterable[Any],
    *,
    thread: Key,
    subject: Key | None = None,
    org: str | None = None,
    api: str = "openai.chat",
    labels: Labels | None = None,
    subject_labels: Labels | None = None,
    anonymous: bool = False,
) -> Thread:
    """Atomically store the `messages` that the thread does not have yet, and return the thread.

    `messages` are in order. Each is a dict or an object, such as a model instance, with `role`,
    `content` or `text`, and optionally `created_at`. Imported replies have no lineage.
    """
    if subject is None and not anonymous:
        raise InvalidRequest(
            "`subject` is required, so that an erasure can find the thread, unless anonymous=True."
        )
    slug = resolve_organization_slug(org)
    identifier = build_identifier(thread, subject, slug, labels, subject_labels)
    entries = [_build_entry(index, message) for index, message in enumerate(messages)]
    draft = Draft(
        identifier,
        api,
        build_messages(entries, formats.get_format(api)),
        has_timestamps=any(entry.created_at for entry in entries),
    )
    (result,) = Batch([draft]).store()
    if isinstance(result, Error):
        raise result
    with independent_transaction():
        return Thread.objects.get(id=result.thread_id)


def _build_entry(index: int, message: Any) -> Entry:
    if isinstance(message, Mapping):
        fields = dict(message)
    else:
        fields = {name: getattr(message, name) for name in MESSAGE_FIELDS if hasattr(message, name)}
    try:
        created_at = parse_timestamp(get_raw_timestamp(fields), ParseOptions())
        item = json.loads(serialization.serialize_received(_build_item(fields)))
    except (InvalidRequest, TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"Message {index + 1} cannot be imported. {error}") from None
    return Entry(item, index - 1 if index else None, created_at)


def _build_item(fields: dict[str, Any]) -> Json:
    if "role" not in fields and "type" in fields:  # A Responses item, such as a function call.
        return {name: value for name, value in fields.items() if name not in TIMESTAMP_FIELDS}
    return openai_chat.build_item_from_row(parse_role(fields.get("role"), ParseOptions()), fields)
