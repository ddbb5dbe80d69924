"""OpenAI's Chat Completions format, including the dialects of compatible providers."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lineage.exceptions import InvalidRequest
from lineage.formats.base import DONE_EVENT, Json, ParsedResponse, Part, Role, StreamAccumulator
from lineage.formats.fragments import append_text, extend_list, join_fragments
from lineage.formats.openai_common import ROLES, OpenAIFormat, parse_content, parse_usage
from lineage.formats.parsing import (
    as_dict,
    as_dicts,
    as_string,
    as_tool_result,
    build_text_parts,
    describe_unexpected_response,
    format_error,
    parse_tool_arguments,
    pick_count,
    strip_keys,
)
from lineage.formats.validation import validate_message, validate_messages, validate_model

# Keys of a reply that providers reject as input.
OUTPUT_ONLY_KEYS = frozenset({"annotations", "channel", "parsed", "parsed_arguments"})
# Strings under these keys are streamed in fragments. Other strings are sent in full, maybe again.
FRAGMENTED_KEYS = frozenset(
    {
        "arguments",
        "content",
        "data",
        "input",
        "reasoning",
        "reasoning_content",
        "refusal",
        "summary",
        "text",
        "thinking",
        "transcript",
    }
)
# Random padding against traffic analysis, from OpenAI and Mistral.
PADDING_KEYS = frozenset({"obfuscation", "p"})
MAX_MERGE_DEPTH = 8

_CONTENT_ALTERNATIVES = ("tool_calls", "function_call", "refusal", "audio")
OPTIONAL_MESSAGE_FIELDS = (
    *_CONTENT_ALTERNATIVES,
    "name",
    "tool_call_id",
    "reasoning",
    "reasoning_content",
)
"""The keys that a message may have in addition to `role` and `content`."""


class ChatFormat(OpenAIFormat):
    name = "openai.chat"
    path_suffix = "/chat/completions"
    endpoint = "/v1/chat/completions"
    items_key = "messages"

    def validate_request(self, request: dict[str, Json]) -> None:
        validate_model(request)
        validate_messages(request)

    def validate_item(self, item: Json, index: int) -> None:
        validate_message(item, self.items_key, index)

    def get_role(self, item: Json) -> Role:
        try:
            return ROLES[item["role"]]
        except KeyError, TypeError:
            return "user"

    def get_parts(self, item: Json) -> list[Part]:
        if not isinstance(item, dict):
            return parse_content(item)
        parts = parse_content(item.get("content"))
        if item.get("role") in ("tool", "function"):
            return as_tool_result(parts, item.get("tool_call_id"))
        if len(item) == 2 and "content" in item and "role" in item:
            return parts
        return [
            *_parse_reasoning(item),
            *parts,
            *build_text_parts("refusal", item.get("refusal")),
            *_parse_audio(as_dict(item.get("audio"))),
            *_parse_tool_calls(item),
        ]

    def parse_response(self, response: Json) -> ParsedResponse:
        body = as_dict(response)
        choices = as_dicts(body.get("choices"))
        replies = tuple(
            _ensure_assistant_role(choice["message"])
            for choice in choices
            if isinstance(choice.get("message"), dict)
            and (choice.get("finish_reason") or self.get_parts(choice["message"]))
        )
        has_message = any(isinstance(choice.get("message"), dict) for choice in choices)
        counts = body.get("usage") or as_dict(body.get("x_groq")).get("usage")
        error = _find_error(body, choices)
        if not error and not has_message:
            error = describe_unexpected_response(response)
        return ParsedResponse(
            replies=replies,
            has_alternatives=len(replies) > 1,
            model=as_string(body.get("model")),
            response_id=as_string(body.get("id")),
            usage=parse_usage(counts, "prompt_tokens", "completion_tokens"),
            error=error,
        )

    def create_accumulator(self) -> StreamAccumulator:
        return ChatAccumulator()

    def get_max_output_tokens(self, request: dict[str, Json]) -> int | None:
        return pick_count(request.get("max_completion_tokens"), request.get("max_tokens"))

    def build_tool_result(self, call_id: str, text: str) -> Json:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def as_input(self, reply: Json) -> Json:
        if not isinstance(reply, dict):
            return reply
        message = {
            key: value for key, value in strip_keys(reply, OUTPUT_ONLY_KEYS).items() if value != []
        }
        for call in as_dicts(message.get("tool_calls")):
            call.pop("index", None)
        if "id" in as_dict(message.get("audio")):
            message["audio"] = {"id": message["audio"]["id"]}
        if "tool_calls" not in message and "function_call" not in message:
            message.setdefault("content", "")
        return message

    def build_request(
        self, model: str, system: Sequence[str], items: Sequence[Json], parameters: dict[str, Json]
    ) -> dict[str, Json]:
        leading = [self.build_message("system", text) for text in system]
        return {"model": model, "messages": [*leading, *items], **parameters}


def _ensure_assistant_role(message: dict[str, Json]) -> Json:
    """Set `role`, which some providers omit. Every reply is an assistant message."""
    return message if message.get("role") == "assistant" else {**message, "role": "assistant"}


def _parse_reasoning(item: dict[str, Json]) -> list[Part]:
    text = item.get("reasoning_content") or item.get("reasoning")
    return build_text_parts("reasoning", text) or [
        part
        for detail in as_dicts(item.get("reasoning_details"))
        for part in build_text_parts("reasoning", detail.get("text") or detail.get("summary"))
    ]


def _parse_audio(audio: dict[str, Json]) -> list[Part]:
    # An audio reply is sent back as its id only.
    return [Part("file", name="audio", id=as_string(audio.get("id")))] if audio else []


def _parse_tool_calls(item: dict[str, Json]) -> list[Part]:
    calls = as_dicts(item.get("tool_calls"))
    if item.get("function_call"):
        calls.append({"function": item["function_call"]})
    return [_parse_tool_call(call) for call in calls]


def _parse_tool_call(call: dict[str, Json]) -> Part:
    if custom := as_dict(call.get("custom")):
        name, data = custom.get("name"), custom.get("input")
    else:
        function = as_dict(call.get("function"))
        name, data = function.get("name"), parse_tool_arguments(function.get("arguments"))
    return Part("tool_call", name=as_string(name), id=as_string(call.get("id")), data=data)


def _find_error(body: dict[str, Json], choices: list[dict[str, Json]]) -> str:
    errors = [body.get("error"), *(choice.get("error") for choice in choices)]
    errors += [choice.get("finish_reason") == "error" for choice in choices]
    return format_error(next(filter(None, errors), None))


@dataclass
class ChoiceAccumulator:
    """Merges the deltas of one element of `choices`."""

    fields: dict[str, Json] = field(default_factory=dict)
    message: dict[str, Json] = field(default_factory=lambda: {"role": "assistant", "content": None})
    open_calls: dict[int | None, dict[str, Json]] = field(default_factory=dict)

    def add(self, chunk: dict[str, Json]) -> None:
        _merge_delta(self.fields, {key: value for key, value in chunk.items() if key != "delta"})
        for key, value in as_dict(chunk.get("delta")).items():
            if key == "tool_calls":
                for fragment in as_dicts(value):
                    self._add_tool_call_fragment(fragment)
            elif key == "content" and value and list in (type(value), type(self.message[key])):
                self.message[key] = _merge_parts(_as_parts(self.message[key]), _as_parts(value))
            elif key == "reasoning_details" and isinstance(value, list):
                extend_list(self.message, key, [])
                _merge_parts(self.message[key], value)
            else:
                _merge_delta(self.message, {key: value})

    def _add_tool_call_fragment(self, fragment: dict[str, Json]) -> None:
        index = pick_count(fragment.get("index"))
        call = self.open_calls.get(index)
        if call is None or _is_new_tool_call(call, fragment):
            call = {}
            extend_list(self.message, "tool_calls", [call])
        self.open_calls[index] = self.open_calls[None] = call
        _merge_delta(call, {key: value for key, value in fragment.items() if key != "index"})


class ChatAccumulator(StreamAccumulator):
    """Combines `chat.completion.chunk` events into one `chat.completion`."""

    def __init__(self) -> None:
        self._envelope: dict[str, Json] = {}
        self._choices: dict[int, ChoiceAccumulator] = {}
        self._has_ended = False

    def add_event(self, event: Json) -> None:
        self._has_ended = self._has_ended or event == DONE_EVENT
        chunk = as_dict(event)
        if "type" in chunk and not chunk.keys() & {"choices", "error"}:
            chunk = as_dict(chunk.get("chunk"))  # From the SDK's `stream` helper.
        for key, value in chunk.items():
            if key not in PADDING_KEYS and (value or key not in self._envelope):
                self._envelope[key] = value
        for choice in as_dicts(chunk.get("choices")):
            index = pick_count(choice.get("index")) or 0
            if index not in self._choices:
                self._choices[index] = ChoiceAccumulator()
            self._choices[index].add(choice)

    def build_response(self) -> Json:
        choices = [
            join_fragments({"index": index, **choice.fields, "message": choice.message})
            for index, choice in sorted((self._choices or {0: ChoiceAccumulator()}).items())
        ]
        return {**self._envelope, "object": "chat.completion", "choices": choices}

    @property
    def is_complete(self) -> bool:
        finish_reasons = [choice.fields.get("finish_reason") for choice in self._choices.values()]
        return self._has_ended or (bool(finish_reasons) and all(finish_reasons))

    @property
    def has_ended(self) -> bool:
        return self._has_ended


def _is_new_tool_call(call: dict[str, Json], fragment: dict[str, Json]) -> bool:
    """Return whether `fragment` starts a new tool call instead of continuing `call`.

    Some providers give parallel calls the same index, or none, so only a new id separates them.
    """
    if not as_dict(fragment.get("function")).get("name"):
        return False
    if call_id := fragment.get("id"):
        return call.get("id") not in (None, "", call_id)
    return "index" not in fragment


def _merge_delta(
    target: dict[str, Json], delta: dict[str, Json], depth: int = MAX_MERGE_DEPTH
) -> None:
    for key, value in delta.items():
        if not value and target.get(key) is not None:
            continue
        if isinstance(value, str) and key in FRAGMENTED_KEYS:
            append_text(target, key, value)
        elif isinstance(value, str) and key == "name" and value != target.get(key):
            target[key] = as_string(target.get(key)) + value
        elif isinstance(value, dict) and depth:
            target[key] = as_dict(target.get(key))
            _merge_delta(target[key], value, depth - 1)
        elif isinstance(value, list) and key == "thinking" and depth:
            target[key] = _merge_parts(_as_parts(target.get(key)), value, depth - 1)
        elif isinstance(value, list):
            extend_list(target, key, value)
        else:
            target[key] = value


def _as_parts(content: Json) -> list[Json]:
    if isinstance(content, list):
        return content
    text = as_string(join_fragments(content))
    return [{"type": "text", "text": text}] if text else []


def _merge_parts(parts: list[Json], deltas: list[Json], depth: int = MAX_MERGE_DEPTH) -> list[Json]:
    """Merge `deltas` into `parts`. A text or reasoning delta extends a last part of its type."""
    for delta in as_dicts(deltas):
        last = as_dict(parts[-1]) if parts else {}
        is_same_type = all(last.get(key) == delta.get(key) for key in ("type", "index"))
        if not (
            last and is_same_type and delta.keys() & {"text", "thinking", "summary", "signature"}
        ):
            parts.append(last := {})
        _merge_delta(last, delta, depth)
    return parts


# Item builders for importers, whose sources are not in a wire format.


def build_message_item(role: str, content: Json, files: Sequence[Part] = ()) -> Json:
    if files:
        text_parts = [{"type": "text", "text": content}] if content else []
        content = [*text_parts, *map(_build_file_part, files)]
    return {"role": role, "content": content}


def build_reasoning_item(text: str) -> Json:
    return build_message_item("assistant", None) | {"reasoning_content": text}


def build_tool_calls_item(*parts: Part) -> Json:
    """Return an assistant item that calls tools. Each part's `data` is its argument text."""
    tool_calls = [
        {"id": part.id, "type": "function", "function": {"name": part.name, "arguments": part.data}}
        for part in parts
    ]
    return build_message_item("assistant", None) | {"tool_calls": tool_calls}


def build_tool_result_item(
    call_id: str, text: str, tool_name: str = "", files: Sequence[Part] = ()
) -> Json:
    item = build_message_item("tool", text, files) | {"tool_call_id": call_id}
    return item | {"name": tool_name} if tool_name else item


def build_item_from_row(role: str, row: Mapping[str, Json]) -> Json:
    """Return the message in a table row, ignoring columns that are not message fields."""
    if "content" not in row and row.keys().isdisjoint(("text", *_CONTENT_ALTERNATIVES)):
        raise InvalidRequest("A message has no `content`.")
    item = build_message_item(role, row.get("content", row.get("text")))
    for name in OPTIONAL_MESSAGE_FIELDS:
        if row.get(name):
            item[name] = row[name]
    if isinstance(item.get("tool_calls"), str):
        try:
            item["tool_calls"] = json.loads(item["tool_calls"])
        except ValueError, RecursionError:
            raise InvalidRequest("A message's `tool_calls` is not valid JSON.") from None
        if not item["tool_calls"]:
            del item["tool_calls"]
        elif not item["content"]:
            item["content"] = None
    return item


def _build_file_part(part: Part) -> Json:
    filename = {"filename": part.name} if part.name else {}
    return {"type": "file", "file": {"file_id": part.id, **filename}}
