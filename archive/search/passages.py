"""Splits a proven input into passages: system texts, messages and parameters."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from lineage.formats import Format, Json, Part

_ENCODED_DATA = re.compile(r"(data:[^,\s]*,)?[A-Za-z0-9+/=_-]{200,}")


@dataclass(frozen=True)
class Passage:
    """One system text, message or parameter of a request."""

    format: Format
    value: Json
    index: int | None = None
    """Its index in the request's items, if it is an item."""
    seq: int | None = None
    """The `seq` of its stored message, if it has one."""
    key: str = ""
    """Its key in the request, if it is a parameter."""

    @property
    def role(self) -> str:
        if self.key:
            return ""
        return "system" if self.index is None else self.format.get_role(self.value)

    @property
    def where(self) -> str:
        if self.key:
            return f"the {self.key} parameter"
        return f"message {self.seq}" if self.seq else "the system text"

    @cached_property
    def parts(self) -> list[Part]:
        if self.key:
            return [Part("other", name=self.key, data=self.value)]
        if self.index is None:
            return [Part("text", self.value)]
        return self.format.get_parts(self.value)

    @property
    def text(self) -> str:
        return "\n\n".join([part.text for part in self.parts if part.text])

    @cached_property
    def searchable_texts(self) -> list[str]:
        """Its text, then its structured parts as JSON, then every other string in it."""
        texts = [self.text]
        for part in self.parts:
            if part.kind in ("tool_call", "other") and isinstance(part.data, dict | list):
                texts.append(json.dumps(_strip_encoded_data(part.data), ensure_ascii=False))
        seen, stack = {part.text for part in self.parts}, [self.value]
        while stack:
            value = stack.pop()
            if isinstance(value, dict):
                skipped = self.format.structural_keys
                stack += [item for key, item in value.items() if key not in skipped]
            elif isinstance(value, list):
                stack += value
            elif (
                isinstance(value, str) and value not in seen and not _ENCODED_DATA.fullmatch(value)
            ):
                texts.append(value)
        return texts

    def describe_unsearchable_parts(self) -> Iterator[str]:
        """Yield a description of each part that the model could read but a search cannot."""
        for part in self.parts:
            if part.kind in ("image", "file") and not part.text:
                yield f"{'an image' if part.kind == 'image' else 'a file'} in {self.where}"
            elif part.kind == "reasoning" and not part.text:
                yield f"encrypted reasoning in {self.where}"
            elif part.kind == "other" and _strip_encoded_data(part.data) != part.data:
                yield f"encoded data in {self.where}"


def _strip_encoded_data(value: Json) -> Json:
    """Return `value` without base64 strings, in which any short phrase would match by chance."""
    if isinstance(value, dict):
        return {key: _strip_encoded_data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strip_encoded_data(item) for item in value]
    return "…" if isinstance(value, str) and _ENCODED_DATA.fullmatch(value) else value


def split_request(request: dict[str, Json], format: Format, seqs: Sequence[int]) -> list[Passage]:
    """Return system texts, items in order, then parameters. `seqs` are the snapshot's members."""
    items = request.get(format.items_key)
    items = items if isinstance(items, list) else [] if items is None else [items]
    item_seqs = [*[None] * (len(items) - len(seqs)), *seqs]
    parameters = {key: value for key, value in request.items() if key != format.items_key}
    system = {key: format.get_system_texts({key: value}) for key, value in parameters.items()}
    return [
        *(Passage(format, text) for texts in system.values() for text in texts),
        *(Passage(format, item, index, item_seqs[index]) for index, item in enumerate(items)),
        *(Passage(format, value, key=key) for key, value in parameters.items() if not system[key]),
    ]
