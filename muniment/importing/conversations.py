"""The representation of a conversation that every parser produces, and the options for parsing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from lineage import formats
from lineage.exceptions import InvalidRequest
from lineage.formats import Json

CHAT_FORMAT = formats.get_format("openai.chat")
ROLE_ALIASES = {
    alias: role
    for role, aliases in {
        "system": "system",
        "developer": "developer",
        "user": "user human customer client visitor prompter",
        "assistant": "assistant ai agent bot chatbot model gpt chatgpt claude bard bing",
        "tool": "tool observation",
        "function": "function",
    }.items()
    for alias in aliases.split()
}


class Entry(NamedTuple):
    """One message. `item` is its JSON as a request would carry it."""

    item: Json
    parent: int | None
    """The index of the entry that this one follows. Entries with the same parent are branches."""
    created_at: datetime | None = None


class Node(NamedTuple):
    """A message that refers to its parent by id. A node with no items only links other nodes."""

    id: str
    parent: str | None
    items: Sequence[Json]
    created_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class Person:
    key: str
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Conversation:
    entries: Sequence[Entry]
    """The last entry ends the current branch."""
    key: str = ""
    """Empty if the file gives the conversation no id."""
    subject: str = ""
    """The application's id for the person."""
    account: Person | None = None
    """The vendor's id for the person, used only if there is no subject."""
    labels: Mapping[str, str] = field(default_factory=dict)
    api: str = CHAT_FORMAT.name
    empty_node_count: int = 0
    """The number of placeholder messages without content that were omitted."""
    location: str = ""
    """Its position in the file, such as "line 3"."""


@dataclass(frozen=True, slots=True)
class Rejection:
    location: str
    cause: str


@dataclass(frozen=True, slots=True)
class ParseOptions:
    """Properties of a file that cannot be detected from its content."""

    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """Maps a field, such as `thread`, to the name of its CSV column."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """Maps the file's name for a role, in lower case, to the standard role."""
    day_first: bool | None = None
    timezone: tzinfo | None = None
    """For naive timestamps. The default is Django's `TIME_ZONE`."""

    @classmethod
    def from_arguments(
        cls,
        *,
        encoding: str | None,
        columns: Mapping[str, str],
        roles: Mapping[str, str],
        day_first: bool | None,
        timezone: str | None,
    ) -> Self:
        """Build options from `muniment import`'s arguments, or raise `InvalidRequest`."""
        roles = {alias.lower(): role.lower() for alias, role in roles.items()}
        if not set(roles.values()) <= (valid_roles := set(ROLE_ALIASES.values())):
            raise InvalidRequest(f"--role must end in one of {', '.join(sorted(valid_roles))}.")
        try:
            "".encode(encoding or "utf-8")
        except LookupError:
            raise InvalidRequest(f"There is no encoding {encoding}.") from None
        try:
            zone = ZoneInfo(timezone) if timezone else None
        except KeyError, ValueError, OSError:
            raise InvalidRequest(f"There is no time zone {timezone}.") from None
        return cls(encoding, columns, roles, day_first, zone)


def flatten_nodes(nodes: Sequence[Node], current_id: str = "") -> list[Entry]:
    """Return entries in the nodes' order, but each after its parent, and `current_id` last."""
    nodes_by_id = {node.id: node for node in nodes}
    if len(nodes_by_id) < len(nodes):
        raise InvalidRequest("Two messages have the same id.")
    leaf = nodes_by_id.get(current_id)
    if leaf and not leaf.items:
        leaf = nodes_by_id.get(leaf.parent or "")
    entries: list[Entry] = []
    last_indexes: dict[str | None, int | None] = {}
    deferred_children: dict[str | None, list[Node]] = {}
    for start in sorted(nodes, key=lambda node: node is leaf):
        if start.parent in nodes_by_id and start.parent not in last_indexes:
            deferred_children.setdefault(start.parent, []).append(start)
            continue
        stack = [start]
        while stack:
            node = stack.pop()
            last_index = last_indexes.get(node.parent)
            for item in node.items:
                entries.append(Entry(item, last_index, node.created_at))
                last_index = len(entries) - 1
            last_indexes[node.id] = last_index
            stack += reversed(deferred_children.pop(node.id, ()))
    if deferred_children:
        raise InvalidRequest("The messages' parents form a loop.")
    return entries


def parse_role(value: object, options: ParseOptions) -> str:
    name = str(value).strip()
    if role := options.roles.get(name.lower()) or ROLE_ALIASES.get(name.lower()):
        return role
    if value is None or not name:
        raise InvalidRequest("A message has no role.")
    # A longer value is probably message content in the wrong column, which must not be quoted.
    example = name if len(name) <= 20 and name.isprintable() else "NAME"
    raise InvalidRequest(f"A role is unknown. Map it to a role, as in --role '{example}=user'.")


def parse_identifier(value: object) -> str:
    """Return a string or an integer as a stripped string, and any other value as ""."""
    is_valid = isinstance(value, str | int) and not isinstance(value, bool)
    return str(value).strip() if is_valid else ""


def is_topic(subject: str) -> bool:
    """Return whether a `subject` value is probably a subject line, and not a person's id."""
    return " " in subject
