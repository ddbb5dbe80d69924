"""Parses ChatGPT's export: a tree of nodes under `mapping`, with every edit and regeneration."""

from lineage.formats import Json, Part, openai_chat
from muniment.importing.conversations import (
    CHAT_FORMAT,
    Conversation,
    Node,
    ParseOptions,
    flatten_nodes,
    parse_role,
)
from muniment.importing.parsers.accessors import (
    JsonObject,
    get_identifier,
    get_object,
    get_objects,
    get_string,
    to_text,
)
from muniment.importing.timestamps import parse_timestamp

# The fields that hold the text in content types that have no `parts`.
TEXT_FIELDS = (
    "text",
    "result",
    "content",
    "user_profile",
    "user_instructions",
    "model_set_context",
)
SYSTEM_CONTENT_TYPES = ("user_editable_context", "model_editable_context")
REASONING_CONTENT_TYPES = ("thoughts", "reasoning_recap")


def parse_conversation(record: JsonObject, options: ParseOptions) -> Conversation:
    mapping = get_object(record, "mapping")
    nodes = [_parse_node(node_id, get_object(mapping, node_id), options) for node_id in mapping]
    started_at = parse_timestamp(record.get("create_time"), options)
    nodes.sort(key=lambda node: node.created_at.timestamp() if node.created_at else 0)
    nodes = [
        node._replace(created_at=started_at) if _is_undated_system_node(node) else node
        for node in nodes
    ]
    return Conversation(
        flatten_nodes(nodes, get_identifier(record, "current_node")),
        get_identifier(record, "conversation_id", "id"),
        labels={"title": get_string(record, "title")},
        empty_node_count=sum(
            bool(get_object(mapping, node.id).get("message")) for node in nodes if not node.items
        ),
    )


def _is_undated_system_node(node: Node) -> bool:
    if node.created_at or not node.items:
        return False
    return CHAT_FORMAT.get_role(node.items[0]) == "system"


def _parse_node(node_id: str, node: JsonObject, options: ParseOptions) -> Node:
    message, parent_id = get_object(node, "message"), get_identifier(node, "parent")
    item = _build_item(node_id, parent_id, message, options) if message else None
    created_at = parse_timestamp(message.get("create_time"), options)
    return Node(node_id, parent_id or None, [item] if item else [], created_at)


def _build_item(node_id: str, parent_id: str, message: JsonObject, options: ParseOptions) -> Json:
    """Return the message as a Chat Completions item, or None if it has no content."""
    author, content = get_object(message, "author"), get_object(message, "content")
    role, content_type = parse_role(author.get("role"), options), content.get("content_type")
    text, files = _extract_text(content), _extract_files(message)
    recipient = get_string(message, "recipient")
    if not text and not files:
        return None
    if content_type in SYSTEM_CONTENT_TYPES:
        return CHAT_FORMAT.build_message("system", text)
    if content_type in REASONING_CONTENT_TYPES:
        return openai_chat.build_reasoning_item(text)
    if role == "assistant" and recipient not in ("", "all"):
        tool_call = Part("tool_call", name=recipient, id=node_id, data=text)
        return openai_chat.build_tool_calls_item(tool_call)
    if role == "tool":
        tool_name = get_string(author, "name")
        return openai_chat.build_tool_result_item(parent_id, text, tool_name, files)
    return openai_chat.build_message_item(role, text, files)


def _extract_text(content: JsonObject) -> str:
    values = [part.get("text") if isinstance(part, dict) else part for part in _get_parts(content)]
    values += [thought.get("content") for thought in get_objects(content, "thoughts")]
    values += [content.get(name) for name in TEXT_FIELDS]
    text = "\n\n".join(value for value in values if value and isinstance(value, str))
    if text or "parts" in content:
        return text
    # An unknown content type is kept as JSON.
    fields = {name: value for name, value in content.items() if value and name != "content_type"}
    return to_text(fields) if fields else ""


def _get_parts(content: JsonObject) -> list[Json]:
    parts = content.get("parts") or []
    return parts if isinstance(parts, list) else [parts]


def _extract_files(message: JsonObject) -> list[Part]:
    """Return the ids and names of uploads and images. The conversation lacks their bytes."""
    parts = (part for part in _get_parts(get_object(message, "content")) if isinstance(part, dict))
    names_by_id = {get_string(part, "asset_pointer").rpartition("/")[2]: "" for part in parts}
    for upload in get_objects(get_object(message, "metadata"), "attachments"):
        names_by_id[get_string(upload, "id")] = get_string(upload, "name")
    return [Part("file", name=name, id=id) for id, name in names_by_id.items() if id or name]
