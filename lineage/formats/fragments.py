"""Buffers for streamed text. Fragments are joined once, so accumulation takes linear time."""

from lineage.formats.base import Json
from lineage.formats.parsing import MAX_DEPTH


class Fragments:
    """A string under construction. It takes the string's position in a JSON value."""

    __slots__ = ("strings",)

    def __init__(self, first: str) -> None:
        self.strings = [first]


def append_text(target: dict[str, Json], key: str, text: Json) -> None:
    """Append `text` to the string at `target[key]`. A `text` that is not a string is ignored."""
    if not isinstance(text, str):
        return
    fragments = target.get(key)
    if not isinstance(fragments, Fragments):
        fragments = target[key] = Fragments(fragments if isinstance(fragments, str) else "")
    fragments.strings.append(text)


def extend_list(target: dict[str, Json], key: str, values: list[Json]) -> None:
    """Extend the list at `target[key]`, first replacing any value that is not a list."""
    if not isinstance(target.get(key), list):
        target[key] = []
    target[key].extend(values)


def join_fragments(value: Json, depth: int = MAX_DEPTH) -> Json:
    """Return a deep copy in which every `Fragments` is joined into a string."""
    if isinstance(value, Fragments):
        # A provider may split an emoji's two surrogates between events.
        code_units = "".join(value.strings).encode("utf-16-le", "surrogatepass")
        return code_units.decode("utf-16-le", "surrogatepass")
    if depth and isinstance(value, dict):
        return {key: join_fragments(child, depth - 1) for key, child in value.items()}
    if depth and isinstance(value, list):
        return [join_fragments(child, depth - 1) for child in value]
    return value
