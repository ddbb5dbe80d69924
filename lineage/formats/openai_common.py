"""Code shared by OpenAI's two formats: roles, content parts, usage, errors and authentication."""

from itertools import takewhile

from lineage.formats.base import Format, Json, Part, Role, Usage
from lineage.formats.parsing import (
    as_dict,
    as_dicts,
    as_list,
    as_string,
    build_other_part,
    build_text_parts,
    pick_count,
)

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class OpenAIFormat(Format):
    default_provider = "openai"

    def has_side_effects(self, request: dict[str, Json]) -> bool:
        tools = as_dicts(request.get("tools"))
        return bool(request.get("conversation")) or any(tool.get("type") == "mcp" for tool in tools)

    def get_system_texts(self, request: dict[str, Json]) -> list[str]:
        return [
            part.text
            for item in self._get_leading_system_items(request)
            for part in self.get_parts(item)
            if part.kind == "text"
        ]

    def replace_system_text(self, request: dict[str, Json], text: str) -> dict[str, Json]:
        leading = self._get_leading_system_items(request)
        first = {**leading[0], "content": text} if leading else self.build_message("system", text)
        rest = as_list(request.get(self.items_key))[len(leading) :]
        return {**request, self.items_key: [first, *rest]}

    def build_error_body(self, status: int, message: str) -> Json:
        default_type = "server_error" if status >= 500 else "invalid_request_error"
        error_type = ERROR_TYPES.get(status, default_type)
        return {"error": {"message": message, "type": error_type, "param": None, "code": None}}

    def build_auth_headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    def _get_leading_system_items(self, request: dict[str, Json]) -> list[Json]:
        items = as_list(request.get(self.items_key))
        return list(takewhile(lambda item: self.get_role(item) == "system", items))


def parse_content(content: Json) -> list[Part]:
    """Return the parts of a `content` value: a string, a list of parts, or one part."""
    if isinstance(content, str):
        return [Part("text", content)] if content else []
    if isinstance(content, list):
        return [part for raw_part in content for part in _parse_content_part(raw_part)]
    return [] if content is None else _parse_content_part(content)


def _parse_content_part(raw_part: Json) -> list[Part]:
    match raw_part:
        case str():
            return build_text_parts("text", raw_part)
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return build_text_parts("text", text)
        case {"type": "refusal"}:
            return build_text_parts("refusal", raw_part.get("refusal"))
        case {"type": "thinking", "thinking": thinking}:  # Mistral
            texts = [chunk.get("text") for chunk in as_dicts(thinking)] or [thinking]
            return [part for text in texts for part in build_text_parts("reasoning", text)]
        case {"type": "image_url" | "input_image" | "computer_screenshot"}:
            image = raw_part.get("image_url")
            url = as_string(image) or as_string(as_dict(image).get("url"))
            return [Part("image", id=as_string(raw_part.get("file_id")), data=url or None)]
        case {"type": "file" | "input_file"}:
            return [_parse_file(as_dict(raw_part.get("file")) or raw_part)]
        case {"type": "input_audio", "input_audio": {"data": str(data), "format": str(subtype)}}:
            return [Part("file", data=f"data:audio/{subtype};base64,{data}")]
    return [build_other_part(raw_part)]


def _parse_file(file: dict[str, Json]) -> Part:
    inline_data = as_string(file.get("file_data"))
    if inline_data and not inline_data.startswith("data:"):
        inline_data = f"data:application/octet-stream;base64,{inline_data}"
    return Part(
        "file",
        name=as_string(file.get("filename")),
        id=as_string(file.get("file_id")),
        data=inline_data or as_string(file.get("file_url")) or None,
    )


def parse_usage(usage: Json, input_key: str, output_key: str) -> Usage:
    """Parse a `usage` object whose counts are under `input_key` and `output_key`."""
    counts = as_dict(usage)
    details = as_dict(counts.get(f"{input_key}_details"))
    return Usage(
        input_tokens=pick_count(counts.get(input_key)),
        output_tokens=pick_count(counts.get(output_key)),
        # `prompt_cache_hit_tokens` is DeepSeek's name.
        cache_read_tokens=pick_count(
            details.get("cached_tokens"), counts.get("prompt_cache_hit_tokens")
        ),
        cache_write_tokens=pick_count(details.get("cache_write_tokens")),
    )
