"""A turn's options and new messages, validated before the database is read."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

from lineage.assembly import model_text
from lineage.assembly.prompts import PromptReference
from lineage.assembly.state import PreparedMessage
from lineage.exceptions import InvalidRequest, Overflow
from lineage.formats import Format, Json
from lineage.identifiers import ThreadIdentifier
from lineage.recording.provenance import Provenance
from lineage.recording.request import Request, serialize_request_value
from lineage.serialization import build_request_body
from lineage.tokens import get_context_window

OverflowPolicy = Literal["refuse", "window", "summarize"]
ConflictPolicy = Literal["wait", "refuse"]

MAX_LEASE_SECONDS = 3600


@dataclass(frozen=True)
class TurnOptions:
    """Everything that the caller supplies for one turn."""

    identifier: ThreadIdentifier
    format: Format
    model: str
    new_messages: list[PreparedMessage]
    """Empty if the turn regenerates a reply."""
    regenerate_seq: int | None
    """The reply to regenerate. None means the last one."""
    system_texts: list[str]
    prompt: PromptReference | None
    parameters: dict[str, Any]
    """The remaining arguments for the SDK."""
    provenance: Provenance
    overflow: OverflowPolicy
    conflict: ConflictPolicy
    lease_seconds: float
    context_window: int | None

    def __post_init__(self) -> None:
        _validate_choice("overflow", self.overflow, get_args(OverflowPolicy))
        _validate_choice("conflict", self.conflict, get_args(ConflictPolicy))
        lease = self.lease_seconds
        if type(lease) not in (int, float) or not 0 < lease <= MAX_LEASE_SECONDS:
            raise InvalidRequest(
                f"`lease` must be a positive number of seconds, at most {MAX_LEASE_SECONDS};"
                f" got {lease!r:.40}."
            )
        if self.context_window is None and self.overflow != "refuse":
            raise InvalidRequest(
                f"The context window is not known for model {self.model!r:.80}."
                f' Pass `context_window` to use overflow="{self.overflow}".'
            )
        body = build_request_body(self.parameters)
        if self.format.items_key in body or self.format.has_provider_history(body):
            raise InvalidRequest(
                "A turn takes its history from the thread, so its parameters cannot contain"
                f" `{self.format.items_key}` or refer to history that the provider stores."
            )
        if self.input_budget is not None and self.input_budget < 1:
            raise InvalidRequest(
                "The limit on output leaves no tokens for input in a context window of"
                f" {self.context_window:,}."
            )

    @property
    def user_text(self) -> str:
        """The text of the new messages, which `Conflict` and `Overflow` return to the caller."""
        parts = [part for m in self.new_messages for part in self.format.get_parts(m.to_item())]
        return "\n\n".join(part.text for part in parts if part.kind == "text")

    @cached_property
    def default_output_limit(self) -> dict[str, Json]:
        """The output limit parameter, if the provider requires one. `parameters` override it."""
        if not self.context_window:
            return {}
        return self.format.build_required_output_limit(self.context_window // 4)

    @cached_property
    def input_budget(self) -> int | None:
        """The context window minus the tokens reserved for output, or None if it is unknown."""
        if self.context_window is None:
            return None
        requested_tokens = self.format.get_max_output_tokens(build_request_body(self.parameters))
        default_tokens = max([self.context_window // 10, *self.default_output_limit.values()])
        return self.context_window - (requested_tokens or default_tokens)

    @property
    def assembly_config(self) -> dict[str, Json]:
        """The configuration to store on the attempt, with the application's own nested in it."""
        config = {
            "assembler": model_text.REVISION,
            "overflow": self.overflow,
            "context_window": self.context_window,
            "budget": self.input_budget,
            "conflict": self.conflict,
            "lease": self.lease_seconds,
        }
        if self.provenance.assembly_config is not None:
            config["application"] = self.provenance.assembly_config
        return config

    def build_request(self, system_texts: list[str], items: list[Json]) -> dict[str, Any]:
        parameters = self.default_output_limit | self.parameters
        return self.format.build_request(self.model, system_texts, items, parameters)

    def build_overflow_error(self, reason: str) -> Overflow:
        return Overflow(reason, self.user_text, self.input_budget or 0)


def resolve_context_window(model: object, context_window: int | None) -> int | None:
    """Return `context_window` if it is set, or else the model's known window, or None."""
    if not isinstance(model, str) or not model:
        raise InvalidRequest(f"`model` must be the name of a model; got {model!r:.40}.")
    return context_window or get_context_window(model)


def prepare_new_messages(
    message: Json, tool_results: Mapping[str, Json] | None, format: Format
) -> list[PreparedMessage]:
    """Validate a turn's `message` or `tool_results`, and return the messages to add."""
    if (message is None) == (tool_results is None):
        raise InvalidRequest("A turn takes exactly one of `message` and `tool_results`.")
    if isinstance(message, str):
        items = [format.build_message("user", message)] if message.strip() else []
    elif message is not None:
        items = validate_items(message if isinstance(message, list) else [message], format)
    elif isinstance(tool_results, Mapping):
        results = json.loads(serialize_request_value(tool_results))
        items = [format.build_tool_result(id, model_text.to_text(results[id])) for id in results]
        items = validate_items(items, format)
    else:
        raise InvalidRequest(
            "`tool_results` must be a mapping of tool call ids to results,"
            f" not {type(tool_results).__name__}."
        )
    messages = [PreparedMessage.from_item(item, format) for item in items]
    if not messages or any(m.is_empty for m in messages):
        raise InvalidRequest(f"`{'tool_results' if message is None else 'message'}` is empty.")
    if (roles := {m.role for m in messages}) not in ({"user"}, {"tool"}):
        raise InvalidRequest(
            "`message` must contain only user messages or only tool results;"
            f" got the roles {', '.join(sorted(roles))}."
        )
    return messages


def normalize_system_texts(system: str | Sequence[str] | None) -> list[str]:
    """Validate the `system` option, and return its non-empty texts."""
    texts = [system] if isinstance(system, str) else [] if system is None else system
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise InvalidRequest("`system` must be a string or a list of strings.")
    return [text for text in texts if text]


def validate_items(items: list[Any], format: Format) -> list[Json]:
    """Return the items as plain JSON. Raise `InvalidRequest` if a request could not hold them."""
    # Without a first user message, a leading system item would count as part of the frame.
    placeholder = format.build_message("user", "")
    body = format.build_request("model", [], [placeholder, *items], {})
    request = Request.from_mapping(body, format)
    return [
        request.parse_item(serialize_request_value(item), index) for index, item in enumerate(items)
    ]


def _validate_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidRequest(f"`{name}` must be one of {', '.join(choices)}; got {value!r:.40}.")
