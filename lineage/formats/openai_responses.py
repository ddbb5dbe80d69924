"""OpenAI's Responses format. Each item of `input` or `output` is a separate message."""

from collections.abc import Sequence

from lineage.exceptions import InvalidRequest
from lineage.formats.base import Json, ParsedResponse, Part, Role, StreamAccumulator
from lineage.formats.fragments import append_text, extend_list, join_fragments
from lineage.formats.openai_common import ROLES, OpenAIFormat, parse_content, parse_usage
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
    strip_keys,
)
from lineage.formats.validation import validate_message, validate_model

TERMINAL_EVENT_TYPES = ("response.completed", "response.incomplete", "response.failed")
# Event type -> the item key that its delta extends.
ITEM_DELTAS = {
    "response.function_call_arguments.delta": "arguments",
    "response.mcp_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
    "response.code_interpreter_call_code.delta": "code",
}
# Event type -> the item's list of parts, the part type, and the part key that its delta extends.
PART_DELTAS = {
    "response.output_text.delta": ("content", "output_text", "text"),
    "response.refusal.delta": ("content", "refusal", "refusal"),
    "response.reasoning_text.delta": ("content", "reasoning_text", "text"),
    "response.reasoning_summary_text.delta": ("summary", "summary_text", "text"),
}
# Event type -> the item's list of parts that it appends to.
NEW_PARTS = {
    "response.content_part.added": "content",
    "response.reasoning_summary_part.added": "summary",
}
# Keys of a reply that providers reject as input.
OUTPUT_ONLY_KEYS = frozenset({"created_by", "parsed", "parsed_arguments"})


class ResponsesFormat(OpenAIFormat):
    name = "openai.responses"
    path_suffix = "/responses"
    endpoint = "/v1/responses"
    items_key = "input"
    terminal_event_types = TERMINAL_EVENT_TYPES

    def validate_request(self, request: dict[str, Json]) -> None:
        validate_model(request)
        if "messages" in request and "input" not in request:
            raise InvalidRequest(
                'The request has `messages` but no `input`. Is its api "openai.chat"?'
            )
        if not isinstance(request.get("input"), str | list | None):
            raise InvalidRequest("The request's `input` must be a string or a list of items.")

    def validate_item(self, item: Json, index: int) -> None:
        if not isinstance(item, str) and _get_item_type(item) == "message":
            validate_message(item, self.items_key, index)

    def get_role(self, item: Json) -> Role:
        item_type = _get_item_type(item)
        if item_type == "message" or "role" in item:
            return ROLES.get(as_string(as_dict(item).get("role")), "user")
        return "tool" if item_type.endswith(("_output", "_response")) else "assistant"

    def get_parts(self, item: Json) -> list[Part]:
        item_type = _get_item_type(item)
        if item_type == "message":
            return parse_content(item.get("content") if isinstance(item, dict) else item)
        if item_type == "reasoning":
            return _parse_reasoning(item)
        if item_type == "item_reference":
            return [Part("other", name=item_type, id=as_string(item.get("id")))]
        if item_type.endswith("_output") and "output" in item:
            return as_tool_result(parse_content(item["output"]), item.get("call_id"))
        if item_type.endswith("_call") and item.get("call_id") is not None:
            return [_parse_tool_call(item)]
        return [build_other_part({key: value for key, value in item.items() if key != "id"})]

    def parse_response(self, response: Json) -> ParsedResponse:
        body = as_dict(response)
        status = body.get("status")
        error = format_error(body.get("error") or status == "failed")
        if not isinstance(body.get("output"), list):
            error = error or describe_unexpected_response(response)
        return ParsedResponse(
            replies=tuple(
                item
                for item in as_dicts(body.get("output"))
                if item.get("status") != "in_progress" or self.get_parts(item)
            ),
            model=as_string(body.get("model")),
            response_id=as_string(body.get("id")),
            usage=parse_usage(body.get("usage"), "input_tokens", "output_tokens"),
            error=error,
            is_pending=status in ("queued", "in_progress", "cancelled"),
        )

    def create_accumulator(self) -> StreamAccumulator:
        return ResponsesAccumulator()

    def get_previous_response_id(self, request: dict[str, Json]) -> str:
        return as_string(request.get("previous_response_id"))

    def has_provider_history(self, request: dict[str, Json]) -> bool:
        return bool(self.get_previous_response_id(request) or request.get("conversation"))

    def describe_provider_held_input(self, request: dict[str, Json]) -> list[str]:
        references = [
            ("the input and output of response", self.get_previous_response_id(request)),
            ("the earlier items of conversation", _get_reference_id(request.get("conversation"))),
            ("the stored prompt", _get_reference_id(request.get("prompt"))),
            *(
                ("the stored item", _get_reference_id(item))
                for item in as_dicts(request.get("input"))
                if _get_item_type(item) == "item_reference"
            ),
        ]
        descriptions = [f"{label} {reference}" for label, reference in references if reference]
        return descriptions + super().describe_provider_held_input(request)

    def get_system_texts(self, request: dict[str, Json]) -> list[str]:
        instructions = as_string(request.get("instructions"))
        return ([instructions] if instructions else []) + super().get_system_texts(request)

    def replace_system_text(self, request: dict[str, Json], text: str) -> dict[str, Json]:
        leading = self._get_leading_system_items(request)
        if not leading:
            return {**request, "instructions": text}
        if not request.get("instructions"):
            return super().replace_system_text(request, text)
        return {**request, "instructions": text, "input": request["input"][len(leading) :]}

    def get_max_output_tokens(self, request: dict[str, Json]) -> int | None:
        return pick_count(request.get("max_output_tokens"))

    def build_message(self, role: Role, text: str) -> Json:
        # llama.cpp rejects an assistant message that has no `type`.
        message = super().build_message(role, text)
        return {"type": "message", **message} if role == "assistant" else message

    def build_tool_result(self, call_id: str, text: str) -> Json:
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def as_input(self, reply: Json) -> Json:
        return strip_keys(reply, OUTPUT_ONLY_KEYS)

    def build_request(
        self, model: str, system: Sequence[str], items: Sequence[Json], parameters: dict[str, Json]
    ) -> dict[str, Json]:
        leading = [self.build_message("system", text) for text in system]
        return {"model": model, "input": [*leading, *items], **parameters}


def _get_item_type(item: Json) -> str:
    """Return the item's `type`, which is optional for messages and item references."""
    if not isinstance(item, dict):
        return "message"
    default_type = "item_reference" if "id" in item and "role" not in item else "message"
    return as_string(item.get("type")) or default_type


def _get_reference_id(reference: Json) -> str:
    return as_string(reference) or as_string(as_dict(reference).get("id"))


def _parse_reasoning(item: dict[str, Json]) -> list[Part]:
    blocks = as_dicts(item.get("summary")) + as_dicts(item.get("content"))
    parts = [part for block in blocks for part in build_text_parts("reasoning", block.get("text"))]
    return parts or [Part("reasoning", id=as_string(item.get("id")))]


def _parse_tool_call(item: dict[str, Json]) -> Part:
    if "arguments" in item:
        data = parse_tool_arguments(item["arguments"])
    else:
        keys = ("input", "action", "actions", "operation")
        data = strip_keys(next((item[key] for key in keys if item.get(key)), None), ())
    name = as_string(item.get("name")) or item["type"].removesuffix("_call")
    return Part("tool_call", name=name, id=as_string(item["call_id"]), data=data)


class ResponsesAccumulator(StreamAccumulator):
    """Combines a stream's events into one response.

    The terminal event contains the full response. The deltas are used if it never arrives.
    """

    def __init__(self) -> None:
        self._envelope: dict[str, Json] = {}
        self._items: dict[int | str, dict[str, Json]] = {}
        self._error: Json = None
        self._is_complete = False

    def add_event(self, event: Json) -> None:
        event = as_dict(event)
        event_type = as_string(event.get("type"))
        if event_type in PART_DELTAS:
            list_key, part_type, key = PART_DELTAS[event_type]
            append_text(self._get_last_part(event, list_key, part_type), key, event.get("delta"))
        elif event_type in ITEM_DELTAS:
            append_text(self._get_item(event), ITEM_DELTAS[event_type], event.get("delta"))
        elif event_type in NEW_PARTS:
            extend_list(
                self._get_item(event), NEW_PARTS[event_type], [join_fragments(event.get("part"))]
            )
        elif event_type == "response.output_text.annotation.added":
            part = self._get_last_part(event, "content", "output_text")
            extend_list(part, "annotations", [event.get("annotation")])
        elif event_type in ("response.output_item.added", "response.output_item.done"):
            self._items[_get_item_key(event)] = as_dict(join_fragments(event.get("item")))
        elif event_type == "error" or event.get("error"):
            self._error = event.get("error") or event
        elif isinstance(event.get("response"), dict):
            self._envelope = event["response"]
            self._is_complete = self._is_complete or event_type in TERMINAL_EVENT_TYPES

    def build_response(self) -> Json:
        response = dict(self._envelope)
        if not (self._is_complete and response.get("output")):
            response["output"] = join_fragments(list(self._items.values()))
        if self._error and not response.get("error"):
            response["error"] = self._error
        return response

    @property
    def is_complete(self) -> bool:
        return self._is_complete

    def _get_item(self, event: dict[str, Json]) -> dict[str, Json]:
        return self._items.setdefault(
            _get_item_key(event), {"type": "message", "role": "assistant"}
        )

    def _get_last_part(self, event: dict[str, Json], key: str, part_type: str) -> dict[str, Json]:
        item = self._get_item(event)
        extend_list(item, key, [])
        if not item[key] or as_dict(item[key][-1]).get("type") != part_type:
            item[key].append({"type": part_type})
        return as_dict(item[key][-1])


def _get_item_key(event: dict[str, Json]) -> int | str:
    """Return the event's output index, or else its item id, which is all that some servers send."""
    index = pick_count(event.get("output_index"))
    if index is not None:
        return index
    item = as_dict(event.get("item"))
    return as_string(event.get("item_id") or item.get("id") or item.get("call_id"))
