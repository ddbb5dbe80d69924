"""Converts values, including the provider SDKs' arguments and objects, to compact JSON.

The output is ASCII, has no spaces and keeps key order. Digests are computed over these bytes, so
the format is a contract. The standard library produces it, so that anyone can recompute a digest.
"""

import hashlib
import json
from collections.abc import Mapping
from datetime import date
from typing import Any

from lineage.exceptions import InvalidRequest
from lineage.formats import Json

SHORT_DIGEST_LENGTH = 32
"""In hexadecimal digits."""

_CREDENTIAL_ARGUMENTS = ("extra_headers", "extra_query", "api_key")
_NON_BODY_ARGUMENTS = frozenset([*_CREDENTIAL_ARGUMENTS, "extra_body", "timeout"])


def _convert_to_json(value: Any) -> Json:
    """Return what the provider SDKs would send for a value that `json` cannot serialize."""
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(
            mode="json",
            by_alias=True,
            exclude_unset=True,
            exclude=getattr(value, "__api_exclude__", None),
            warnings=False,
        )
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


_ENCODER_OPTIONS: dict[str, Any] = {
    "separators": (",", ":"),
    "default": _convert_to_json,
    "check_circular": False,
}

serialize = json.JSONEncoder(**_ENCODER_OPTIONS, allow_nan=False).encode
serialize_sorted = json.JSONEncoder(**_ENCODER_OPTIONS, sort_keys=True).encode
serialize_received = json.JSONEncoder(**_ENCODER_OPTIONS).encode
"""Like `serialize`, but allows NaN: a provider's response is stored even if it is invalid JSON."""


def join_json_array(leading_items: list[str], joined_items: str) -> str:
    """Build a JSON array from serialized items and a comma-separated string of further ones."""
    return f"[{','.join([*leading_items, joined_items] if joined_items else leading_items)}]"


def join_json_object(serialized_values: Mapping[str, str]) -> str:
    """Build a JSON object from its keys and their serialized values."""
    members = [f"{serialize(key)}:{value}" for key, value in serialized_values.items()]
    return "{" + ",".join(members) + "}"


def compute_short_digest(serialized: str) -> str:
    """Return 128 bits of SHA-256, to tell a thread's values apart. Proofs use the full digests."""
    return hashlib.sha256(serialized.encode()).hexdigest()[:SHORT_DIGEST_LENGTH]


def build_request_body(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the body that an SDK's `create` would send for these keyword arguments."""
    if not isinstance(arguments, Mapping):
        raise InvalidRequest(f"The request must be a mapping, not {type(arguments).__name__}.")
    extra_body = arguments.get("extra_body") or {}
    if not isinstance(extra_body, Mapping):
        raise InvalidRequest(f"extra_body must be a mapping, not {type(extra_body).__name__}.")
    body = {key: value for key, value in arguments.items() if key not in _NON_BODY_ARGUMENTS}
    return {key: value for key, value in {**body, **extra_body}.items() if not _is_omitted(value)}


def extract_secrets(arguments: Mapping[str, Any]) -> list[str]:
    """Return the credentials among an SDK's arguments, to mask them if an error quotes them."""
    sources = [arguments[name] for name in _CREDENTIAL_ARGUMENTS if name in arguments]
    return [
        value
        for source in sources
        for value in (source.values() if isinstance(source, Mapping) else [source])
        if isinstance(value, str)
    ]


def dump_stream_event(event: Any) -> Json:
    """Return an SDK's stream event as plain JSON, without the SDK's accumulated `snapshot`."""
    if not hasattr(event, "model_dump"):
        return event
    return event.model_dump(
        mode="json", by_alias=True, exclude_unset=True, exclude={"snapshot"}, warnings=False
    )


def _is_omitted(value: object) -> bool:
    """Recognise both SDKs' sentinels by class name, since neither SDK has to be installed."""
    return type(value).__name__ in ("NotGiven", "Omit")
