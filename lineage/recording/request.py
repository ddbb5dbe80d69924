"""Serializes and validates a request, and finds what it adds to its thread's last input.

An item is validated only when it is first stored, so a long history costs little on each turn.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any, Self

from lineage.exceptions import InvalidRequest
from lineage.fields import escape_text
from lineage.formats import Format, Json
from lineage.formats.parsing import MAX_DEPTH, can_be_too_deep, is_too_deep
from lineage.json_templates import PARAGRAPH_SEPARATOR, build_text_template
from lineage.recording.state import FingerprintState, LastInput
from lineage.serialization import (
    SHORT_DIGEST_LENGTH,
    compute_short_digest,
    join_json_array,
    join_json_object,
    serialize,
    serialize_received,
    serialize_sorted,
)
from lineage.tokens import estimate_body_tokens

MAX_REQUEST_BYTES = 64 * 2**20
MAX_REQUEST_ITEMS = 20_000
TEXT_PART_KINDS = ("text", "refusal", "tool_result")
"""The kinds of part whose text makes up `Message.text`."""

TOO_LARGE_MESSAGE = f"The request is larger than {MAX_REQUEST_BYTES // 2**20} MiB."
TOO_DEEP_MESSAGE = f"The request is nested more than {MAX_DEPTH} levels deep, or contains itself."

_ITEM_BATCH_SIZE = 64


@dataclass(frozen=True, slots=True)
class Request:
    """A request body, serialized once. Build it with `from_mapping`."""

    format: Format
    parameters: dict[str, Any]
    serialized_values: dict[str, str]
    """Each of `parameters`, serialized."""
    system_items: list[str]
    """The leading system items, serialized. They belong to the frame."""
    items: Sequence[Any]
    """The other items, as passed."""
    serialized_items: str
    """`items`, serialized and joined by commas."""
    body: bytes
    digest: str

    @classmethod
    def from_mapping(cls, request: Mapping[str, Any], format: Format) -> Self:
        """Serialize `request`. Raises `InvalidRequest` if it is malformed or exceeds a limit."""
        parameters = _copy_parameters(request, format)
        format.validate_request(parameters)
        all_items = parameters.get(format.items_key)
        if isinstance(all_items, list):
            system_items = _serialize_system_items(all_items, format)
            items = all_items[len(system_items) :]
            serialized_items = _serialize_items(items)
            items_value = join_json_array(system_items, serialized_items)
        else:
            system_items, items = [], [] if all_items is None else [all_items]
            items_value = serialize_request_value(all_items)
            serialized_items = items_value if items else ""

        values = {
            key: items_value if key == format.items_key else _serialize_parameter(value)
            for key, value in parameters.items()
        }
        body = join_json_object(values).encode()
        if len(body) > MAX_REQUEST_BYTES:
            raise InvalidRequest(TOO_LARGE_MESSAGE)
        digest = hashlib.sha256(body).hexdigest()
        return cls(format, parameters, values, system_items, items, serialized_items, body, digest)

    @property
    def has_item_list(self) -> bool:
        """Whether the items are a list. Some formats also take one bare string, or nothing."""
        return isinstance(self.parameters.get(self.format.items_key), list)

    @property
    def model(self) -> str:
        model = self.parameters.get("model")
        return model if isinstance(model, str) else ""

    def parse_item(self, serialized: str, index: int) -> Json:
        """Parse and validate the serialized form of `items[index]`."""
        item = _parse_json(serialized, depth=2)
        if self.has_item_list:
            self.format.validate_item(item, len(self.system_items) + index)
        return item

    def estimate_tokens(self) -> int:
        parts = (part for item in self.items for part in self.format.get_parts(item))
        return estimate_body_tokens(self.body, parts)


@dataclass(frozen=True, slots=True)
class MessageContent:
    """The values of the `Message` columns of the same names."""

    role: str
    text: str
    form: str
    key: str
    digest: str

    @classmethod
    def from_item(cls, item: Json, format: Format, serialized: str | None = None) -> Self:
        serialized = serialized or serialize_received(item)
        role, parts = format.get_role(item), format.get_parts(item)
        paragraphs = [part.text for part in parts if part.kind in TEXT_PART_KINDS and part.text]
        # Applications often drop a reply's reasoning, and strip its text, when they send it back.
        key_parts = [part for part in parts if part.kind != "reasoning"] or parts
        normalize = str.strip if role == "assistant" else str
        identity = [
            [part.kind, normalize(part.text), part.name, part.id, part.data] for part in key_parts
        ]
        return cls(
            role=role,
            text=PARAGRAPH_SEPARATOR.join(paragraphs),
            form=build_text_template(serialized, paragraphs),
            key=compute_short_digest(serialize_sorted([role, identity])),
            digest=compute_short_digest(serialized),
        )

    def as_columns(self) -> dict[str, Json]:
        """Return the values for SQL that bypasses the model's fields, with the text escaped."""
        return {
            "role": self.role,
            "text": escape_text(self.text),
            "form": self.form,
            "key": self.key,
            "digest": self.digest,
        }


@dataclass
class RequestItem:
    """One of a request's items. It is parsed only if its digest does not identify it."""

    request: Request
    index: int
    serialized: str

    @cached_property
    def digest(self) -> str:
        return compute_short_digest(self.serialized)

    @cached_property
    def json(self) -> Json:
        return self.request.parse_item(self.serialized, self.index)

    @cached_property
    def content(self) -> MessageContent:
        return MessageContent.from_item(self.json, self.request.format, self.serialized)


@dataclass(frozen=True, slots=True)
class RequestDelta:
    """A request, compared with its thread's last input."""

    resent_count: int
    """The length of the last input if the request starts with all of it, byte for byte. Else 0."""
    tail: list[RequestItem]
    """The items after those."""
    items_digest: str
    fingerprint: str
    fingerprint_state: FingerprintState | None


def compute_delta(request: Request, last_input: LastInput) -> RequestDelta:
    """Compare `request` with `last_input`, serializing again only the items that follow it."""
    encoded, prefix_length = request.serialized_items.encode(), last_input.items_length
    hasher = hashlib.sha256(memoryview(encoded)[:prefix_length])
    extends_last_input = (
        bool(last_input.members)
        and hasher.hexdigest()[:SHORT_DIGEST_LENGTH] == last_input.items_digest
        and encoded[prefix_length : prefix_length + 1] in (b"", b",")
    )
    hasher.update(memoryview(encoded)[prefix_length:])

    resent_count, tail_offset, prefix_state = 0, 0, None
    if extends_last_input:
        resent_count, tail_offset = len(last_input.members), prefix_length + 1
        prefix_state = last_input.fingerprint_state
    tail = build_items(request, resent_count)
    if ",".join([item.serialized for item in tail]) != request.serialized_items[tail_offset:]:
        raise InvalidRequest("The request changed while it was being recorded.")
    items_digest = hasher.hexdigest()[:SHORT_DIGEST_LENGTH]
    fingerprint, state = _compute_fingerprint(request, tail, prefix_state)
    return RequestDelta(resent_count, tail, items_digest, fingerprint, state)


def build_items(request: Request, start: int = 0) -> list[RequestItem]:
    """Wrap each of `request.items[start:]`."""
    return [
        RequestItem(request, index, serialize_request_value(item))
        for index, item in enumerate(request.items[start:], start)
    ]


def split_frame(request: Request) -> tuple[str, list[str]]:
    """Return the layout and the frame values in layout order. See `lineage.reconstruction`."""
    layout, values = {}, []
    for key, serialized in request.serialized_values.items():
        if serialized[0] not in '"[{':
            layout[key] = serialized
        elif key != request.format.items_key:
            layout[key] = "{}"
            values.append(serialized)
        else:
            layout[key] = f"[{len(request.system_items)}]" if request.has_item_list else "[]"
            values += request.system_items
    return join_json_object(layout), values


def serialize_request_value(value: Any) -> str:
    """Serialize part of a request, raising `InvalidRequest` on failure."""
    try:
        return serialize(value)
    except RecursionError:
        raise InvalidRequest(TOO_DEEP_MESSAGE) from None
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"The request cannot be serialized as JSON: {error}.") from None


def _copy_parameters(request: Mapping[str, Any], format: Format) -> dict[str, Any]:
    """Return a shallow copy of `request`, with any sequence of items copied to a list."""
    if not isinstance(request, Mapping) or not all(isinstance(key, str) for key in request):
        raise InvalidRequest("The request must be a mapping with strings as keys.")
    parameters = dict(request)
    items = parameters.get(format.items_key)
    if isinstance(items, Sequence) and not isinstance(items, str | bytes):
        if len(items) > MAX_REQUEST_ITEMS:
            raise InvalidRequest(
                f"The request has more than {MAX_REQUEST_ITEMS:,} items:"
                f" `{format.items_key}` has {len(items):,}."
            )
        parameters[format.items_key] = list(items)
    return parameters


def _serialize_system_items(items: list[Any], format: Format) -> list[str]:
    """Validate and serialize the system items at the start of `items`."""
    system_items = []
    for index, item in enumerate(items):
        plain = item if isinstance(item, dict) else _parse_json(serialize_request_value(item), 2)
        if format.get_role(plain) != "system":
            break
        system_items.append(serialize_request_value(item))
        format.validate_item(_parse_json(system_items[-1], depth=2), index)
    return system_items


def _serialize_items(items: list[Any]) -> str:
    """Serialize in batches, so that a request far over the size limit fails early."""
    batches, size = [], 0
    for batch in batched(items, _ITEM_BATCH_SIZE, strict=False):
        batches.append(serialize_request_value(batch)[1:-1])
        size += len(batches[-1])
        if size > MAX_REQUEST_BYTES:
            raise InvalidRequest(TOO_LARGE_MESSAGE)
    return ",".join(batches)


def _serialize_parameter(value: Any) -> str:
    """Serialize a top-level value, and validate its depth."""
    serialized = serialize_request_value(value)
    if can_be_too_deep(serialized, 1):
        _parse_json(serialized, depth=1)
    return serialized


def _parse_json(serialized: str, depth: int) -> Json:
    """Parse a value that is nested in `depth` containers, and validate the total depth."""
    try:
        value = json.loads(serialized)
    except RecursionError:
        raise InvalidRequest(TOO_DEEP_MESSAGE) from None
    if can_be_too_deep(serialized, depth) and is_too_deep(value, depth):
        raise InvalidRequest(TOO_DEEP_MESSAGE)
    return value


def _compute_fingerprint(
    request: Request, tail: list[RequestItem], prefix_state: FingerprintState | None
) -> tuple[str, FingerprintState | None]:
    """Return the fingerprint and its resumable state. With `prefix_state`, hash only `tail`."""
    if request.has_item_list and prefix_state and prefix_state.system_items == request.system_items:
        hasher = prefix_state.hasher.copy()
        hasher.update("".join([f",{serialize_sorted(item.json)}" for item in tail]).encode())
    else:
        all_items = json.loads(request.serialized_values.get(request.format.items_key, "null"))
        canonical = serialize_sorted(all_items).encode()
        if not request.has_item_list:
            return hashlib.sha256(canonical).hexdigest(), None
        hasher = hashlib.sha256(memoryview(canonical)[:-1])
    final_hasher = hasher.copy()
    final_hasher.update(b"]")
    return final_hasher.hexdigest(), FingerprintState(request.system_items, hasher)
