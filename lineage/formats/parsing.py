"""Lenient accessors for untrusted JSON. A value of the wrong type is read as empty or None."""

import json
from collections.abc import Collection

from lineage.formats.base import UNRECOGNISED_RESPONSE_ERROR, Json, Part, PartKind

MAX_DEPTH = 200
MAX_COUNT = 2**53

# Keys that providers, SDKs and applications add or remove without changing a part's meaning.
IGNORED_PART_KEYS = frozenset(
    {
        "annotations",
        "cache_control",
        "caller",
        "citations",
        "logprobs",
        "parsed",
        "parsed_arguments",
        "parsed_output",
        "prompt_cache_breakpoint",
        "status",
    }
)


def as_dict(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def as_dicts(value: Json) -> list[dict[str, Json]]:
    """Return the objects in a list, skipping its other elements."""
    return [element for element in as_list(value) if isinstance(element, dict)]


def as_string(value: Json) -> str:
    return value if isinstance(value, str) else ""


def pick_count(*candidates: Json) -> int | None:
    """Return the first candidate that is an integer in [0, `MAX_COUNT`), or None."""
    for candidate in candidates:
        if type(candidate) is int and 0 <= candidate < MAX_COUNT:
            return candidate
    return None


def build_text_parts(kind: PartKind, text: Json) -> list[Part]:
    """Return one part that holds `text`, or no parts unless `text` is a non-empty string."""
    return [Part(kind, text)] if text and isinstance(text, str) else []


def build_other_part(value: Json) -> Part:
    """Return a part that holds the JSON of an unrecognised content type."""
    part_type = as_string(as_dict(value).get("type"))
    return Part("other", name=part_type, data=strip_keys(value, IGNORED_PART_KEYS))


def as_tool_result(parts: list[Part], call_id: Json, data: Json = None) -> list[Part]:
    """Convert a tool's output to result parts, at least one of which has `call_id`."""
    result = [
        Part("tool_result", part.text, id=as_string(call_id), data=data)
        if part.kind == "text"
        else part
        for part in parts
    ]
    if any(part.kind == "text" for part in parts):
        return result
    return [Part("tool_result", id=as_string(call_id), data=data), *result]


def strip_keys(value: Json, keys: Collection[str], depth: int = MAX_DEPTH) -> Json:
    """Return a deep copy without null values and without `keys`, at any level."""
    if depth == 0:
        return None
    if isinstance(value, list):
        return [strip_keys(child, keys, depth - 1) for child in value]
    if isinstance(value, dict):
        return {
            key: strip_keys(child, keys, depth - 1)
            for key, child in value.items()
            if child is not None and key not in keys
        }
    return value


def parse_tool_arguments(value: Json) -> Json:
    """Return a tool call's arguments: parsed if they are valid JSON text, otherwise unchanged."""
    if value is None or value == "":
        return {}
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(value)
    except ValueError, RecursionError:
        return value
    return value if can_be_too_deep(value) and is_too_deep(parsed) else parsed


def can_be_too_deep(serialized_json: str, depth: int = 0) -> bool:
    """Return whether there are enough brackets for `is_too_deep` to be true.

    This is a fast precheck that spares most values a traversal.
    """
    return depth + serialized_json.count("{") + serialized_json.count("[") > MAX_DEPTH


def is_too_deep(value: Json, depth: int = 0) -> bool:
    """Return whether `value`, nested in `depth` containers, exceeds `MAX_DEPTH`."""
    level = [value]
    for _ in range(MAX_DEPTH - depth):
        level = [child for node in level for child in (*as_list(node), *as_dict(node).values())]
        if not level:
            return False
    return any(isinstance(node, dict | list) for node in level)


def format_error(error: Json) -> str:
    """Return the message of a provider's error, which may be an object, a list or a string."""
    if isinstance(error, list) and error:
        error = error[0]
    if not error:
        return ""
    details = as_dict(error)
    kind = as_string(details.get("code")) or as_string(details.get("type"))
    message = as_string(error) or as_string(details.get("message"))
    if kind and message:
        return f"{message} ({kind})"
    return message or kind or "The provider reported an error."


def describe_unexpected_response(response: Json) -> str:
    """Return the error message for a response that contains no replies."""
    body = as_dict(response[0] if isinstance(response, list) and response else response)
    error = body.get("error") or as_string(body.get("message")) or as_string(body.get("detail"))
    return format_error(error) or UNRECOGNISED_RESPONSE_ERROR
