"""Type-checked access to JSON of any shape. A wrong type raises `InvalidRequest`."""

import json

from lineage.exceptions import InvalidRequest
from lineage.formats import Json
from muniment.importing.conversations import parse_identifier

JsonObject = dict[str, Json]


def get_objects(parent: JsonObject, name: str) -> list[JsonObject]:
    value = parent.get(name)
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InvalidRequest(f"`{name}` is not a list of objects.")
    return value


def get_object(parent: JsonObject, name: str) -> JsonObject:
    value = parent.get(name) or {}
    if not isinstance(value, dict):
        raise InvalidRequest(f"`{name}` is not an object.")
    return value


def get_string(parent: JsonObject, name: str) -> str:
    value = parent.get(name) or ""
    if not isinstance(value, str):
        raise InvalidRequest(f"`{name}` is not a string.")
    return value


def get_identifier(parent: JsonObject, *names: str) -> str:
    """Return the first valid id under one of `names`, or ""."""
    for name in names:
        if name in parent and (identifier := parse_identifier(parent[name])):
            return identifier
    return ""


def to_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
