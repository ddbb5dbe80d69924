"""Parses OpenAI's chat layout, as in a fine-tuning file: `{"messages": [{"role", "content"}]}`."""

from lineage.exceptions import InvalidRequest
from lineage.formats import Json, openai_chat
from muniment.importing.conversations import (
    CHAT_FORMAT,
    Conversation,
    Entry,
    ParseOptions,
    is_topic,
    parse_identifier,
    parse_role,
)
from muniment.importing.parsers.accessors import JsonObject, get_identifier, get_object, get_objects
from muniment.importing.timestamps import get_raw_timestamp, parse_timestamp

THREAD_FIELDS = ("thread", "thread_id", "conversation_id", "session_id", "id")
SUBJECT_FIELDS = ("subject_id", "user_id", "customer_id", "subject", "user")


def parse_conversation(record: JsonObject, options: ParseOptions) -> Conversation:
    messages = get_objects(record, "messages")
    items = [
        openai_chat.build_item_from_row(parse_role(message.get("role"), options), message)
        for message in messages
    ]
    return build_linear_conversation(record, messages, items, options)


def build_linear_conversation(
    record: JsonObject, messages: list[JsonObject], items: list[Json], options: ParseOptions
) -> Conversation:
    """Return a conversation without branches. `items` has one item for each of `messages`."""
    if not items:
        raise InvalidRequest("It has no messages.")
    raw_timestamps = list(map(get_raw_timestamp, messages))
    if record.get("system"):
        items = [CHAT_FORMAT.build_message("system", record["system"]), *items]
        raw_timestamps.insert(0, None)
    raw_timestamps[0] = raw_timestamps[0] or get_raw_timestamp(record)
    entries = [
        Entry(item, index - 1 if index else None, parse_timestamp(raw_timestamps[index], options))
        for index, item in enumerate(items)
    ]
    metadata = get_object(record, "metadata")
    labels = {name: str(value) for name, value in metadata.items() if parse_identifier(value)}
    ids = _flatten_ids(metadata) | _flatten_ids(record)
    if is_topic(get_identifier(ids, "subject")):
        labels["title"] = ids.pop("subject")
    if title := get_identifier(record, "title"):
        labels["title"] = title
    key, subject = get_identifier(ids, *THREAD_FIELDS), get_identifier(ids, *SUBJECT_FIELDS)
    return Conversation(entries, key, subject, labels=labels)


def _flatten_ids(parent: JsonObject) -> JsonObject:
    """Drop nulls, and replace each nested object with its id, as in `"user": {"id": 7}`."""
    return {
        name: value.get("id") if isinstance(value, dict) else value
        for name, value in parent.items()
        if value is not None
    }
