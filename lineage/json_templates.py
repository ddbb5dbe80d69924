"""JSON with placeholders for strings that are stored elsewhere, such as `{"content":"«0:12»"}`.

A placeholder names a slice of a source string. The template in `Message.form` has the message's
text as its source. The template of an echoed message, or of a response, has the JSON of the
messages that it repeats. Serialized JSON is ASCII, so a placeholder is never mistaken for
content, and `fill_template` restores the original byte for byte.
"""

import json
import re
from json.encoder import encode_basestring_ascii

PARAGRAPH_SEPARATOR = "\n\n"
MIN_REPLACED_LENGTH = 12
"""A shorter string takes no more space than its placeholder would."""

_ESCAPED_SEPARATOR_LENGTH = len(encode_basestring_ascii(PARAGRAPH_SEPARATOR)) - 2
_STRING_PATTERN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_PLACEHOLDER_PATTERN = re.compile(r"«(\d+):(\d+)»")
_VARIABLE_PATTERN = re.compile(r"((?<![\w-])[A-Za-z_-]*+\d[\w-]*+)", re.ASCII)
_VARIABLE_MARKER = "§"

Slices = dict[str, tuple[int, int]]
"""For each JSON string literal, the start and end of its content in the source."""


def build_text_template(serialized: str, paragraphs: list[str]) -> str:
    """Return the template of a serialized message whose text is `paragraphs`, joined."""
    slices: Slices = {}
    start = 0
    for paragraph in paragraphs:
        literal = encode_basestring_ascii(paragraph)
        slices[literal] = (start, start + len(literal) - 2)
        start = slices[literal][1] + _ESCAPED_SEPARATOR_LENGTH
    return _insert_placeholders(serialized, slices)


def build_repeat_template(serialized: str, source: str) -> str:
    """Return the template of JSON that repeats strings of `source`, verbatim or stripped."""
    slices: Slices = {}
    for match in _STRING_PATTERN.finditer(source):
        if len(literal := match[0]) < MIN_REPLACED_LENGTH:
            continue
        start, end = slices[literal] = (match.start() + 1, match.end() - 1)
        if literal.startswith(('" ', r'"\n')) or literal.endswith((' "', r'\n"')):
            text = json.loads(literal)
            start = end - len(_escape_json_string(text.lstrip()))
            end = start + len(_escape_json_string(text.strip()))
            slices[f'"{source[start:end]}"'] = (start, end)
    return _insert_placeholders(serialized, slices)


def fill_template(template: str, source: str) -> str:
    """Replace each placeholder with its slice of `source`, which is serialized JSON."""
    return _PLACEHOLDER_PATTERN.sub(lambda match: source[int(match[1]) : int(match[2])], template)


def fill_text_template(template: str, text: str) -> str:
    """Return a message's serialized JSON from its template and its plain text."""
    return fill_template(template, _escape_json_string(text))


def split_shape(template: str) -> tuple[str, str]:
    """Split a response's template into a shape, which later ones share, and its ids and numbers."""
    segments = _VARIABLE_PATTERN.split(template)
    return _VARIABLE_MARKER.join(segments[::2]), " ".join(segments[1::2])


def join_shape(shape: str, variables: str) -> str:
    """Reverse `split_shape`."""
    values = iter(variables.split())
    return re.sub(_VARIABLE_MARKER, lambda match: next(values, ""), shape)


def _insert_placeholders(serialized: str, slices: Slices) -> str:
    if not slices:
        return serialized
    placeholders = {literal: f'"«{start}:{end}»"' for literal, (start, end) in slices.items()}
    if len(placeholders) == 1:  # Most messages have one text, once, so skip scanning every string.
        ((literal, placeholder),) = placeholders.items()
        if len(segments := serialized.split(literal)) == 2:
            return placeholder.join(segments)
    return _STRING_PATTERN.sub(lambda match: placeholders.get(match[0], match[0]), serialized)


def _escape_json_string(text: str) -> str:
    return encode_basestring_ascii(text)[1:-1]
