"""The interface that every wire format implements, and its format-independent value types.

Requests and responses are plain JSON. Only `validate_request` and `validate_item` may raise: a
response of any shape is parsed as far as possible.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

Json = Any
Role = Literal["system", "user", "assistant", "tool"]
PartKind = Literal[
    "text", "refusal", "reasoning", "tool_call", "tool_result", "image", "file", "other"
]

DONE_EVENT = "[DONE]"
"""The only event that is not JSON. Some servers end a stream of any format with it."""
UNRECOGNISED_RESPONSE_ERROR = "The response is not in the format that was asked for."
"""Stored as an attempt's error, so the text must not change."""


@dataclass(frozen=True, slots=True)
class Part:
    """One component of a message.

    A reply that the application sends back has the same parts as the original, except reasoning.
    """

    kind: PartKind
    text: str = ""
    """The human-readable text, identical to one string in the JSON."""
    name: str = ""
    """The name of the tool or file."""
    id: str = ""
    """The id that pairs a tool call with its result, or the provider's id for a file."""
    data: Json = None
    """A tool call's arguments, an image's or file's URL (`data:` if inline), or the raw part."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts, normalized across providers. None means unknown, not zero."""

    input_tokens: int | None = None
    """Includes cached tokens."""
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class ParsedResponse:
    """The format-independent content of a response."""

    replies: tuple[Json, ...] = ()
    """The generated messages, in order."""
    has_alternatives: bool = False
    """Whether the replies are alternative choices rather than a sequence."""
    model: str = ""
    response_id: str = ""
    usage: Usage = Usage()
    error: str = ""
    """Non-empty if the response reports a failure or is not in this format."""
    is_pending: bool = False
    """Whether the provider is still generating, as for a background call."""

    @property
    def has_provider_error(self) -> bool:
        """Whether `error` was reported by the provider, rather than caused by a parse failure."""
        return self.error not in ("", UNRECOGNISED_RESPONSE_ERROR)


class StreamAccumulator(ABC):
    """Combines a stream's events into the equivalent non-streaming response."""

    @abstractmethod
    def add_event(self, event: Json) -> None:
        """Add one event's data: the parsed value if it is JSON, otherwise its text."""

    @abstractmethod
    def build_response(self) -> Json:
        """Return the response for the events added so far."""

    @property
    @abstractmethod
    def is_complete(self) -> bool:
        """Whether the provider has marked the response as complete."""

    @property
    def has_ended(self) -> bool:
        """Whether the final event has arrived. A usage event may follow a complete reply."""
        return self.is_complete


class Format(ABC):
    """Parses and builds the JSON of one provider API. Instances are stateless."""

    name: str
    path_suffix: str
    """The end of the endpoint's URL path, at any provider or proxy."""
    endpoint: str
    """The full URL path at the default provider."""
    items_key: str
    """The request key that holds the messages. An item is one message as JSON."""
    default_provider: str
    """The provider to record when the caller names none."""
    terminal_event_types: tuple[str, ...] = ()
    """The event types that end a stream, in addition to `DONE_EVENT`."""
    provider_only_keys = frozenset(
        {
            "conversation",
            "metadata",
            "model",
            "previous_response_id",
            "prompt_cache_key",
            "safety_identifier",
            "service_tier",
            "stop",
            "stop_sequences",
            "stream_options",
            "user",
        }
    )
    """Request keys that the provider consumes and does not pass to the model."""
    structural_keys = frozenset({"role", "type"})
    """Item keys whose values are type tags rather than content."""

    @abstractmethod
    def validate_request(self, request: dict[str, Json]) -> None:
        """Raise `InvalidRequest` if the top level is malformed. Items are not validated."""

    @abstractmethod
    def validate_item(self, item: Json, index: int) -> None:
        """Raise `InvalidRequest` if the item at `index` is not a valid message."""

    @abstractmethod
    def get_role(self, item: Json) -> Role:
        """Return the normalized role. A tool result is `tool`, whatever its role on the wire."""

    @abstractmethod
    def get_parts(self, item: Json) -> list[Part]:
        """Return the item's content as format-independent parts."""

    @abstractmethod
    def parse_response(self, response: Json) -> ParsedResponse:
        """Extract the replies, usage and error from a response body of any shape."""

    @abstractmethod
    def create_accumulator(self) -> StreamAccumulator:
        """Return an empty accumulator for one streamed response."""

    def get_previous_response_id(self, request: dict[str, Json]) -> str:
        """Return the id of the response that the provider prepends to the input, or ""."""
        return ""

    def has_provider_history(self, request: dict[str, Json]) -> bool:
        """Return whether the provider prepends messages that it has stored to the input."""
        return False

    def describe_provider_held_input(self, request: dict[str, Json]) -> list[str]:
        """Return a description of each input that the request references but does not contain."""
        items = request.get(self.items_key)
        return [
            f"the {part.kind} {part.id}"
            for item in (items if isinstance(items, list) else [])
            for part in self.get_parts(item)
            if part.kind in ("file", "image") and part.id
        ]

    @abstractmethod
    def has_side_effects(self, request: dict[str, Json]) -> bool:
        """Return whether the request may call a remote tool or modify provider-side state."""

    def is_streaming(self, request: dict[str, Json]) -> bool:
        return request.get("stream") is True

    def strip_stream_flag(self, request: dict[str, Json]) -> dict[str, Json]:
        """Return a copy without `stream`, which the SDKs' `stream` and `parse` helpers set."""
        return {key: value for key, value in request.items() if key != "stream"}

    @abstractmethod
    def get_system_texts(self, request: dict[str, Json]) -> list[str]:
        """Return the system texts that precede the conversation, from any field that holds them."""

    @abstractmethod
    def replace_system_text(self, request: dict[str, Json], text: str) -> dict[str, Json]:
        """Return a copy of the request in which `text` replaces all system texts."""

    @abstractmethod
    def get_max_output_tokens(self, request: dict[str, Json]) -> int | None:
        """Return the request's output token limit, or None if it sets none."""

    def build_required_output_limit(self, max_tokens: int) -> dict[str, Json]:
        """Return the parameter that limits output to `max_tokens`, if the provider requires one."""
        return {}

    def build_message(self, role: Role, text: str) -> Json:
        """Return an item that contains only `text`."""
        return {"role": role, "content": text}

    @abstractmethod
    def build_tool_result(self, call_id: str, text: str) -> Json:
        """Return the item that answers the tool call `call_id` with `text`."""

    @abstractmethod
    def as_input(self, reply: Json) -> Json:
        """Return `reply` in the form that the provider accepts as input, with the same parts."""

    @abstractmethod
    def build_request(
        self, model: str, system: Sequence[str], items: Sequence[Json], parameters: dict[str, Json]
    ) -> dict[str, Json]:
        """Return a request body. `parameters` override the format's defaults."""

    @abstractmethod
    def build_error_body(self, status: int, message: str) -> Json:
        """Return an error body in the shape that the provider's SDKs parse."""

    @abstractmethod
    def build_auth_headers(self, key: str) -> dict[str, str]:
        """Return the headers that the provider requires, including the API key."""
