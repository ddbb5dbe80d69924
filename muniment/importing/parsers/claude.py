"""Parses Claude's export: `chat_messages`, whose blocks resemble those of Anthropic's API."""

from itertools import pairwise

from lineage import formats
from lineage.formats import anthropic_messages
from muniment.importing.conversations import (
    Conversation,
    Node,
    ParseOptions,
    Person,
    flatten_nodes,
    parse_role,
)
from muniment.importing.parsers.accessors import (
    JsonObject,
    get_identifier,
    get_object,
    get_objects,
    get_string,
)
from muniment.importing.timestamps import parse_timestamp

FORMAT = formats.get_format("anthropic.messages")


def parse_conversation(record: JsonObject, options: ParseOptions) -> Conversation:
    messages = get_objects(record, "chat_messages")
    nodes = [_parse_node(index, message, options) for index, message in enumerate(messages)]
    _sort_nodes(nodes)
    if not any(node.parent for node in nodes):  # Older exports have no parent ids.
        nodes[1:] = [node._replace(parent=previous.id) for previous, node in pairwise(nodes)]
    account_id = get_identifier(get_object(record, "account"), "uuid")
    return Conversation(
        flatten_nodes(nodes, get_identifier(record, "current_leaf_message_uuid")),
        get_identifier(record, "uuid"),
        account=Person(account_id) if account_id else None,
        labels={"title": get_string(record, "name")},
        api=FORMAT.name,
        empty_node_count=sum(not node.items for node in nodes),
    )


def _sort_nodes(nodes: list[Node]) -> None:
    """Sort by time, if every node has one and the export is out of order.

    A question and its reply often have the same time, so the user's message goes first.
    """
    times = [node.created_at for node in nodes if node.created_at]
    if len(times) == len(nodes) and times != sorted(times):
        nodes.sort(key=lambda node: (node.created_at, not _is_from_user(node)))


def _is_from_user(node: Node) -> bool:
    return bool(node.items) and FORMAT.get_role(node.items[0]) == "user"


def _parse_node(index: int, message: JsonObject, options: ParseOptions) -> Node:
    role = parse_role(message.get("sender"), options)
    return Node(
        get_identifier(message, "uuid") or str(index),
        get_identifier(message, "parent_message_uuid") or None,
        anthropic_messages.build_message_items(role, _build_blocks(index, message)),
        parse_timestamp(message.get("created_at"), options),
    )


def _build_blocks(index: int, message: JsonObject) -> list[JsonObject]:
    """Return the content blocks, then one for each upload. Some uploads have only a name."""
    blocks = list(anthropic_messages.normalize_blocks(get_objects(message, "content"), str(index)))
    if not blocks and (text := get_string(message, "text")):
        blocks.append(anthropic_messages.build_text_block(text))
    return blocks + [
        anthropic_messages.build_document_block(
            get_string(upload, "file_name"), get_string(upload, "extracted_content")
        )
        for field in ("attachments", "files")
        for upload in get_objects(message, field)
    ]
