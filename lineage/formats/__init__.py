"""The providers' wire formats. No code outside this package depends on their JSON keys."""

import re

from lineage.exceptions import InvalidRequest
from lineage.formats.anthropic_messages import MessagesFormat
from lineage.formats.base import (
    DONE_EVENT,
    UNRECOGNISED_RESPONSE_ERROR,
    Format,
    Json,
    ParsedResponse,
    Part,
    PartKind,
    Role,
    StreamAccumulator,
    Usage,
)
from lineage.formats.credentials import mask_body_credentials
from lineage.formats.openai_chat import ChatFormat
from lineage.formats.openai_responses import ResponsesFormat

__all__ = [
    "DONE_EVENT",
    "FORMATS",
    "UNRECOGNISED_RESPONSE_ERROR",
    "Format",
    "Json",
    "ParsedResponse",
    "Part",
    "PartKind",
    "Role",
    "StreamAccumulator",
    "Usage",
    "find_format_by_path",
    "get_format",
    "mask_body_credentials",
]

FORMATS: dict[str, Format] = {
    format.name: format for format in (ChatFormat(), ResponsesFormat(), MessagesFormat())
}


def get_format(api: str) -> Format:
    """Return the format named `api`, or raise `InvalidRequest`."""
    if isinstance(api, str) and api in FORMATS:
        return FORMATS[api]
    raise InvalidRequest(f"Unknown api {api!r:.80}; expected one of {', '.join(FORMATS)}.")


def find_format_by_path(url_path: str) -> Format | None:
    """Return the format of a POST to `url_path`, or None if it is not a model endpoint."""
    path = re.sub("/+", "/", url_path).rstrip("/").lower()
    return next((format for format in FORMATS.values() if path.endswith(format.path_suffix)), None)
