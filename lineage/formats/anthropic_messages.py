"""Anthropic's Messages format."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from lineage.exceptions import InvalidRequest
from lineage.formats.base import (
    Format,
    Json,
    ParsedResponse,
    Part,
    PartKind,
    Role,
    StreamAccumulator,
    Usage,
)
from lineage.formats.fragments import append_text, extend_list, join_fragments
from lineage.formats.parsing import (
    as_dict,
    as_dicts,
    as_string,
    as_tool_result,
    build_other_part,
    build_text_parts,
    describe_unexpected_response,
    format_error,
    parse_tool_arguments,
    pick_count,
)
from lineage.formats.validation import validate_message, validate_messages, validate_model

DEFAULT_MAX_TOKENS = 4096
ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}
# Block type -> the keys that the provider accepts.
_BLOCK_KEYS = {
    "text": ("type", "text"),
    "thinking": ("type", "thinking", "signature"),
    "tool_use": ("type", "id", "name", "input"),
    "tool_result": ("type", "tool_use_id", "content", "is_error"),
}

Block = dict[str, Json]


class MessagesFormat(Format):
    name = "anthropic.messages"
    path_suffix = endpoint = "/v1/messages"
    items_key = "messages"
    default_provider = "anthropic"
    terminal_event_types = ("message_stop",)

    def validate_request(self, request: dict[str, Json]) -> None:
        validate_model(request)
        validate_messages(request)
        if not isinstance(request.get("system"), str | list | None):
            raise InvalidRequest("The request's `system` must be a string or a list of blocks.")

    def validate_item(self, item: Json, index: int) -> None:
        validate_message(item, self.items_key, index)

    def get_role(self, item: Json) -> Role:
        match item:
            case {"role": "assistant"}:
                return "assistant"
            case {"role": "system"}:
                return "system"
            case {"content": list(blocks)}:
                if any(as_dict(block).get("type") == "tool_result" for block in blocks):
                    return "tool"
        return "user"

    def get_parts(self, item: Json) -> list[Part]:
        parts = _parse_content(item.get("content") if isinstance(item, dict) else item)
        if len(parts) > 1 and parts[-1].kind == "tool_call":
            # The provider rejects empty text, so some clients send a space before tool calls.
            return [part for part in parts if part.kind != "text" or not part.text.isspace()]
        return parts

    def parse_response(self, response: Json) -> ParsedResponse:
        body = as_dict(response)
        reply = {"role": "assistant", "content": body.get("content")}
        if isinstance(reply["content"], list):
            has_reply = bool(body.get("stop_reason") or self.get_parts(reply))
            error = format_error(body.get("error"))
        else:
            has_reply, error = False, describe_unexpected_response(response)
        return ParsedResponse(
            replies=(reply,) if has_reply else (),
            model=as_string(body.get("model")),
            response_id=as_string(body.get("id")),
            usage=_parse_usage(as_dict(body.get("usage"))),
            error=error,
        )

    def create_accumulator(self) -> StreamAccumulator:
        return MessagesAccumulator()

    def has_side_effects(self, request: dict[str, Json]) -> bool:
        return bool(request.get("mcp_servers"))

    def get_system_texts(self, request: dict[str, Json]) -> list[str]:
        return [part.text for part in _parse_content(request.get("system")) if part.kind == "text"]

    def replace_system_text(self, request: dict[str, Json], text: str) -> dict[str, Json]:
        return {**request, "system": text}

    def get_max_output_tokens(self, request: dict[str, Json]) -> int | None:
        return pick_count(request.get("max_tokens"))

    def build_required_output_limit(self, max_tokens: int) -> dict[str, Json]:
        return {"max_tokens": max(1, min(DEFAULT_MAX_TOKENS, max_tokens))}

    def build_tool_result(self, call_id: str, text: str) -> Json:
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        return {"role": "user", "content": [block]}

    def as_input(self, reply: Json) -> Json:
        if not isinstance(as_dict(reply).get("content"), list):
            return reply
        blocks = [
            {
                key: value
                for key, value in block.items()
                if value is not None and key != "parsed_output"
            }
            for block in as_dicts(reply["content"])
            if block.get("text") != ""
        ]
        return {**reply, "content": blocks}

    def build_request(
        self, model: str, system: Sequence[str], items: Sequence[Json], parameters: dict[str, Json]
    ) -> dict[str, Json]:
        request: dict[str, Json] = {"model": model, "max_tokens": DEFAULT_MAX_TOKENS}
        if system:
            blocks = [{"type": "text", "text": text} for text in system]
            request["system"] = blocks if len(blocks) > 1 else system[0]
        return {**request, "messages": list(items), **parameters}

    def build_error_body(self, status: int, message: str) -> Json:
        default_type = "api_error" if status >= 500 else "invalid_request_error"
        error_type = ERROR_TYPES.get(status, default_type)
        return {"type": "error", "error": {"type": error_type, "message": message}}

    def build_auth_headers(self, key: str) -> dict[str, str]:
        return {"x-api-key": key, "anthropic-version": "2023-06-01"}


def _parse_content(content: Json, in_result: bool = False) -> list[Part]:
    if isinstance(content, str):
        return [Part("text", content)] if content else []
    if isinstance(content, list):
        return [part for block in content for part in _parse_block(block, in_result)]
    return [] if content is None else [build_other_part(content)]


def _parse_block(block: Json, in_result: bool) -> list[Part]:
    match block:
        case {"type": "text", "text": str(text)}:
            return build_text_parts("text", text)
        case {"type": "thinking"}:
            return build_text_parts("reasoning", block.get("thinking"))
        case {"type": "redacted_thinking"}:
            return [Part("reasoning", data=as_string(block.get("data")))]
        case {"type": "tool_use"}:
            name, call_id = as_string(block.get("name")), as_string(block.get("id"))
            return [Part("tool_call", name=name, id=call_id, data=block.get("input") or {})]
        case {"type": "tool_result"} if not in_result:
            parts = _parse_content(block.get("content"), in_result=True)
            error_flag = {"is_error": True} if block.get("is_error") else None
            return as_tool_result(parts, block.get("tool_use_id"), error_flag)
        case {"type": "image"}:
            return [_parse_attachment("image", block)]
        case {"type": "document"}:
            return [_parse_attachment("file", block)]
        case {"type": "container_upload"}:
            return [Part("file", id=as_string(block.get("file_id")))]
    return [build_other_part(block)]


def _parse_attachment(kind: PartKind, block: dict[str, Json]) -> Part:
    name = as_string(block.get("title"))
    match block.get("source"):
        case {"type": "base64", "media_type": str(media_type), "data": str(data)}:
            return Part(kind, name=name, data=f"data:{media_type};base64,{data}")
        case {"type": "url", "url": str(url)}:
            return Part(kind, name=name, data=url)
        case {"type": "file", "file_id": str(file_id)}:
            return Part(kind, name=name, id=file_id)
        case {"type": "text", "data": str(text)}:
            return Part(kind, text, name=name)
    return build_other_part(block)


def _parse_usage(usage: dict[str, Json]) -> Usage:
    """Parse `usage`, adding the cache reads and writes that its `input_tokens` excludes."""
    cache_read, cache_write = (
        usage.get("cache_read_input_tokens"),
        usage.get("cache_creation_input_tokens"),
    )
    components = [
        usage.get("input_tokens"),
        *(value for value in (cache_read, cache_write) if value is not None),
    ]
    is_known = all(pick_count(count) is not None for count in components)
    return Usage(
        input_tokens=pick_count(sum(count or 0 for count in components)) if is_known else None,
        output_tokens=pick_count(usage.get("output_tokens")),
        cache_read_tokens=pick_count(cache_read),
        cache_write_tokens=pick_count(cache_write),
    )


class MessagesAccumulator(StreamAccumulator):
    """Combines a stream's events into one message."""

    def __init__(self) -> None:
        self._message: dict[str, Json] = {}
        self._usage: dict[str, Json] = {}
        self._blocks: dict[int | None, dict[str, Json]] = {}
        self._has_ended = False

    def add_event(self, event: Json) -> None:
        match event:
            case {"type": "content_block_delta", "delta": dict(delta)}:
                self._add_delta(pick_count(event.get("index")), delta)
            case {"type": "content_block_start", "content_block": dict(block)}:
                self._blocks[pick_count(event.get("index"))] = join_fragments(block)
            case {"type": "message_start", "message": dict(message)}:
                self._message = dict(message)
                self._usage = dict(as_dict(message.get("usage")))
                # A placeholder, which would be recorded as the real count if the stream broke.
                self._usage.pop("output_tokens", None)
            case {"type": "message_delta"}:
                self._message |= {
                    key: value for key, value in event.items() if key not in ("type", "delta")
                }
                self._message |= as_dict(event.get("delta"))
                counts = as_dict(event.get("usage"))
                self._usage |= {key: value for key, value in counts.items() if value is not None}
            case {"type": "message_stop"}:
                self._has_ended = True
            case {"type": "error"} | {"error": dict()}:
                self._message["error"] = event.get("error") or event

    def build_response(self) -> Json:
        blocks = join_fragments(list(self._blocks.values()))
        for block in blocks:
            if text := block.pop("partial_json", None):
                block["input"] = parse_tool_arguments(text)
        content = as_dicts(self._message.get("content")) + blocks
        return {**self._message, "content": content, "usage": dict(self._usage)}

    @property
    def is_complete(self) -> bool:
        return self._has_ended or bool(self._message.get("stop_reason"))

    @property
    def has_ended(self) -> bool:
        return self._has_ended

    def _add_delta(self, index: int | None, delta: dict[str, Json]) -> None:
        block = self._blocks.setdefault(index, {"type": "text"})
        for key, value in delta.items():
            if key == "citation":
                extend_list(block, "citations", [value])
            elif key in ("text", "thinking", "partial_json", "content"):
                append_text(block, key, value)
            elif key != "type":
                block[key] = value


# Item builders for importers, whose sources are not in a wire format.


def build_text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def build_document_block(title: str, text: str) -> Block:
    source = {"type": "text", "media_type": "text/plain", "data": text}
    return {"type": "document", "title": title, "source": source}


def normalize_blocks(blocks: Iterable[Block], id_prefix: str) -> Iterator[Block]:
    """Yield the blocks without application metadata, with ids that pair results with calls."""
    call_id = ""
    for index, block in enumerate(blocks):
        block_type = as_string(block.get("type"))
        if block_type == "tool_use":
            call_id = as_string(block.get("id")) or f"toolu_{id_prefix}_{index}"
            block = block | {"id": call_id}
        elif block_type == "tool_result":
            block = block | {"tool_use_id": as_string(block.get("tool_use_id")) or call_id}
        if block_type != "token_budget" and (block_type != "text" or block.get("text")):
            yield {key: block[key] for key in _BLOCK_KEYS.get(block_type, block) if key in block}


def build_message_items(role: str, blocks: list[Block]) -> list[Json]:
    """Split `blocks`, which may span a tool loop, into items. Tool results get the user role."""
    match blocks:
        case [{"type": "text", "text": text}]:
            return [{"role": role, "content": text}]
    groups = groupby(blocks, key=lambda block: block.get("type") == "tool_result")
    return [
        {"role": "user" if is_result else role, "content": list(group)}
        for is_result, group in groups
    ]
