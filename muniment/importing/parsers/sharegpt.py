"""Parses ShareGPT's layout: `{"conversations": [{"from", "value"}, …]}`."""

import json
from collections.abc import Iterator

from lineage.exceptions import InvalidRequest
from lineage.formats import Json, Part, openai_chat
from muniment.importing.conversations import CHAT_FORMAT, Conversation, ParseOptions, parse_role
from muniment.importing.parsers.accessors import JsonObject, get_objects, get_string, to_text
from muniment.importing.parsers.chat import build_linear_conversation


def parse_conversation(record: JsonObject, options: ParseOptions) -> Conversation:
    messages = get_objects(record, "conversations")
    items = list(_iter_items(messages, options))
    return build_linear_conversation(record, messages, items, options)


def _iter_items(messages: list[JsonObject], options: ParseOptions) -> Iterator[Json]:
    """Yield an item for each message, generating tool call ids: the layout pairs only by order."""
    pending_call_ids: list[str] = []
    for index, message in enumerate(messages):
        speaker = message.get("from", message.get("role"))
        if "value" not in message:  # Some files have OpenAI's messages under this layout's key.
            if "from" in message and "content" not in message:
                raise InvalidRequest(f"Message {index + 1} has no `value`.")
            if speaker not in ("function_call", "observation"):
                yield openai_chat.build_item_from_row(parse_role(speaker, options), message)
                continue
        value = message.get("value", message.get("content"))
        if speaker == "function_call":
            parts = _parse_tool_calls(f"call_{index}", value)
            pending_call_ids = [part.id for part in reversed(parts)]
            yield openai_chat.build_tool_calls_item(*parts)
        elif (role := parse_role(speaker, options)) == "tool":
            # The last call stays pending, and takes any further results.
            call_id = pending_call_ids[-1] if pending_call_ids else ""
            if len(pending_call_ids) > 1:
                pending_call_ids.pop()
            yield CHAT_FORMAT.build_tool_result(call_id, to_text(value))
        else:
            yield openai_chat.build_item_from_row(role, message | {"content": value})


def _parse_tool_calls(call_id: str, value: Json) -> list[Part]:
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except ValueError, RecursionError:
        parsed = None
    calls = parsed if isinstance(parsed, list) else [parsed]
    if not calls or not all(isinstance(call, dict) and "name" in call for call in calls):
        # Models do generate malformed calls. Keep the text verbatim.
        return [Part("tool_call", id=call_id, data=to_text(value))]
    return [
        Part(
            "tool_call",
            name=get_string(call, "name"),
            id=f"{call_id}_{index}" if index else call_id,
            data=to_text(call.get("arguments", call.get("parameters", {}))),
        )
        for index, call in enumerate(calls)
    ]
