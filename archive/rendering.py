"""Converts a message's parts to displayable text, for the console, exports and bundles."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from django.apps import apps
from django.template import Context, Engine, Library

from lineage.formats import Json, Part

# SVG can contain script, so it is treated like any other file.
INLINE_IMAGE_TYPES = ("image/gif", "image/jpeg", "image/png", "image/webp")
MAX_SINGLE_LINE_JSON_LENGTH = 80

_DATA_URL_HEADER = re.compile(r"data:([^,;]*)[^,]*;base64,")


@dataclass(frozen=True, slots=True)
class RenderedPart:
    """A part as plain text, which a template must still escape, or as an inline file."""

    kind: str
    name: str
    text: str
    media_type: str = ""
    data_url: str = ""
    """Set only if the message contains the file itself. A remote URL is in `text`."""

    @property
    def label(self) -> str:
        """A caption such as "Tool call get_order". Empty for plain text."""
        kind = self.kind.replace("_", " ").capitalize()
        return "" if self.kind == "text" else f"{kind} {self.name}".strip()

    @property
    def is_inline_file(self) -> bool:
        return bool(self.data_url)

    @property
    def is_inline_image(self) -> bool:
        """Whether it is an inline file that a browser can display safely."""
        return self.media_type in INLINE_IMAGE_TYPES

    @property
    def byte_count(self) -> int:
        """The approximate size of the inline file, at least 1, or 0 if there is none."""
        if not self.data_url:
            return 0
        return max(1, (len(self.data_url) - self.data_url.index(",") - 1) * 3 // 4)

    def decode_file(self) -> bytes:
        """Return the inline file's content. Raise `ValueError` if its base64 is malformed."""
        return base64.b64decode(self.data_url.partition(",")[2] + "==")


def render_part(part: Part) -> RenderedPart:
    """Return the part's text, or else its data as JSON, or else the provider's id for it."""
    is_file = part.kind in ("image", "file") and isinstance(part.data, str)
    if is_file and (header := _DATA_URL_HEADER.match(part.data)):
        return RenderedPart(part.kind, part.name, part.text, header[1].lower(), part.data)
    if part.text or part.kind in ("reasoning", "tool_result"):
        return RenderedPart(part.kind, part.name, part.text)
    text = part.id if part.data is None else format_json(part.data)
    return RenderedPart(part.kind, part.name, text)


def format_json(value: Json) -> str:
    """Return a string as it is, and any other value as JSON, indented if it is long."""
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False)
    if len(line) <= MAX_SINGLE_LINE_JSON_LENGTH:
        return line
    return json.dumps(value, ensure_ascii=False, indent=2)


def render_standalone_template(name: str, context: Mapping[str, Any]) -> str:
    """Render a page, or a `page.html#partial`, that is read outside the console.

    A host's templates and locale have no effect on it. The `utc` filter formats a time.
    """
    html = _get_engine().get_template(name).render(Context(dict(context), use_l10n=False))
    return html.replace("\0", "\N{SYMBOL FOR NULL}")


@cache
def _get_engine() -> Engine:
    filters = Library()
    filters.filter("utc", _format_utc)
    engine = Engine(dirs=[str(Path(apps.get_app_config("muniment").path, "templates"))])
    engine.template_builtins.append(filters)
    return engine


def _format_utc(value: datetime | str) -> str:
    return f"{datetime.fromisoformat(str(value)).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
