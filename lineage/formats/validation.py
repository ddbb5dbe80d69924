"""Request validation shared by the formats. Errors name the field and never quote content."""

from lineage.exceptions import InvalidRequest
from lineage.formats.base import Json


def validate_model(request: dict[str, Json]) -> None:
    if not isinstance(request.get("model"), str | None):
        raise InvalidRequest("The request's `model` must be a string.")


def validate_messages(request: dict[str, Json]) -> None:
    messages = request.get("messages")
    if messages is None and "input" in request:
        raise InvalidRequest(
            'The request has `input` but no `messages`. Is its api "openai.responses"?'
        )
    if not isinstance(messages, list) or not messages:
        raise InvalidRequest("The request's `messages` must be a list of at least one message.")


def validate_message(item: Json, key: str, index: int) -> None:
    if not isinstance(item, dict):
        raise InvalidRequest(f"`{key}[{index}]` must be an object.")
    role, content = item.get("role"), item.get("content")
    if not role or not isinstance(role, str):
        raise InvalidRequest(f"`{key}[{index}]` has no `role`.")
    if content is not None and not isinstance(content, (str, list)):
        raise InvalidRequest(f"`{key}[{index}].content` must be a string or a list of parts.")
