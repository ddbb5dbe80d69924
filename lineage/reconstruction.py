"""Reconstructs a call's request and response from its rows.

A request is its snapshot's messages plus its frame, which is everything else. The frame is stored
as a layout and a list of frame values. The layout is the request's top-level object, in which:

- numbers, booleans and null are unchanged;
- `{}` stands for the next frame value;
- `[n]` stands for the list of items: the next n frame values, then the messages;
- `[]` stands for a single message that is not in a list.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self
from uuid import UUID

from lineage.db.connections import fetch_rows, fetch_value
from lineage.db.pool import Connection
from lineage.exceptions import Erased, Unavailable
from lineage.fields import unescape_text
from lineage.formats import Json, Usage
from lineage.identifiers import CALL_NOT_FOUND_MESSAGE
from lineage.json_templates import fill_template, fill_text_template, join_shape
from lineage.models import Attempt, FrameValue
from lineage.models.attempts import USAGE_FIELDS
from lineage.ranges import iter_ranges
from lineage.serialization import (
    SHORT_DIGEST_LENGTH,
    compute_short_digest,
    join_json_array,
    join_json_object,
    serialize,
)

CORRUPT_ROW_ERRORS = (
    AttributeError,
    LookupError,
    RecursionError,
    StopIteration,
    TypeError,
    ValueError,
)
"""What reconstruction can raise on rows that have been tampered with."""

Forms = Mapping[str, Sequence[str]]
"""The value of `Attempt.forms`: by sequence number, a template and a digest."""


def join_frame(layout: str, frame_values: Iterable[str], serialized_items: str) -> str:
    """Return the serialized request, given its frame and its comma-separated messages."""
    remaining = iter(frame_values)
    request = {}
    for key, marker in json.loads(layout).items():
        match marker:
            case [int(system_item_count)]:
                system_items = [next(remaining) for _ in range(system_item_count)]
                request[key] = join_json_array(system_items, serialized_items)
            case []:
                request[key] = serialized_items
            case {}:
                request[key] = next(remaining)
            case _:
                request[key] = serialize(marker)
    return join_json_object(request)


def fetch_frame(attempt: Attempt) -> tuple[dict[str, Json], Json]:
    """Return the request with null for its messages, and its assembly configuration.

    It takes one query. Nothing is checked against the digest, and a missing value is null.
    """
    digests = _split_frame_digests(attempt.frame)
    rows = FrameValue.objects.filter(
        thread=attempt.thread_id, digest__in=[*digests, attempt.assembly_config]
    )
    values = dict(rows.values_list("digest", "written"))
    request = join_frame(attempt.layout, [values.get(digest, "null") for digest in digests], "null")
    return json.loads(request), json.loads(values.get(attempt.assembly_config, "{}"))


@dataclass(slots=True)
class ThreadReconstructor:
    """Reconstructs requests from rows of one thread, serializing each message only once.

    Add the rows, then call `rebuild_call` in order of `Attempt.number`, since an attempt's forms
    also apply to later ones. It makes no query, and tolerates corrupt rows.
    """

    frame_values: dict[str, str] = field(default_factory=dict)
    """The serialized values, by digest."""
    _originals: dict[int, str] = field(default_factory=dict)
    _latest: dict[int, str] = field(default_factory=dict)
    _snapshots: dict[UUID, tuple[UUID | None, list[int]]] = field(default_factory=dict)

    def add_message(self, seq: int, form: str, text: str) -> str:
        """Add a message, and return its JSON as first serialized."""
        serialized = self._originals[seq] = self._latest[seq] = fill_text_template(form, text)
        return serialized

    def add_snapshot(self, snapshot_id: UUID, continues_id: UUID | None, runs: list[int]) -> None:
        self._snapshots[snapshot_id] = (continues_id, runs)

    def add_frame_value(self, digest: str, serialized: str) -> None:
        """Add a frame value, unless it does not match its digest."""
        if compute_short_digest(serialized) == digest:
            self.frame_values[digest] = serialized

    def rebuild_call(self, attempt: Any) -> bytes | None:
        """Return the body of a request, or None if the rows do not match its digest.

        `attempt` needs the attributes `snapshot_id`, `forms`, `layout`, `frame` and `digest`.
        """
        return self.rebuild_body(
            seqs=chain.from_iterable(self._iter_seq_ranges(attempt.snapshot_id)),
            forms=attempt.forms or {},
            layout=attempt.layout,
            frame_values=map(self.frame_values.__getitem__, _split_frame_digests(attempt.frame)),
            digest=attempt.digest,
        )

    def rebuild_body(
        self,
        *,
        seqs: Iterable[int],
        forms: Forms,
        layout: str,
        frame_values: Iterable[str],
        digest: str,
    ) -> bytes | None:
        """Apply `forms`, and join the messages `seqs` with the frame. None if `digest` differs."""
        try:
            for seq, (template, _) in forms.items():
                self._latest[int(seq)] = fill_template(template, self._originals[int(seq)])
            serialized_items = ",".join(map(self._latest.__getitem__, seqs))
            body = join_frame(layout, frame_values, serialized_items).encode()
        except CORRUPT_ROW_ERRORS:
            return None
        return body if hashlib.sha256(body).hexdigest() == digest else None

    def _iter_seq_ranges(self, snapshot_id: UUID | None) -> Iterator[range]:
        """Yield a chain's members as lazy ranges, since a corrupt range may span billions."""
        links = []
        while snapshot_id:
            snapshot_id, runs = self._snapshots[snapshot_id]
            links.append(runs)
            if len(links) > len(self._snapshots):
                raise ValueError("The snapshot chain has a cycle.")
        for runs in reversed(links):
            for first, last in iter_ranges(runs):
                yield range(first, last + 1)


@dataclass(frozen=True, slots=True)
class StoredCall:
    """An attempt with its frame and replies, but without its input messages."""

    attempt: dict[str, Any]
    """Its columns, in PostgreSQL's JSON representation. The token counts are amended."""
    subject_id: str
    frame: list[str]
    """The serialized frame values, in layout order."""
    shape: str
    replies: list[tuple[str, str]]
    """The form and escaped text of each reply."""

    @classmethod
    def fetch(cls, connection: Connection, call_id: UUID) -> Self:
        """Read the call in one round trip. Raises `Unavailable` or `Erased`."""
        row = fetch_value(connection, "SELECT lineage_call(%s)", call_id)
        if row is None:
            raise Unavailable(CALL_NOT_FOUND_MESSAGE)
        if row.pop("erasing"):
            raise Erased("This call is being erased.")
        row["attempt"] |= row.pop("amended_counts")
        return cls(**row)

    def get_hex_digest(self, column: str) -> str:
        return str(self.attempt[column]).removeprefix("\\x")

    def matches_digest(self, body: bytes) -> bool:
        return hashlib.sha256(body).hexdigest() == self.get_hex_digest("digest")

    def get_usage(self) -> Usage:
        """Return the token counts with amendments applied, as `with_usage()` does."""
        return Usage(**{name: self.attempt[name] for name in USAGE_FIELDS})

    def get_serialized_replies(self) -> list[str]:
        return [fill_text_template(form, unescape_text(text)) for form, text in self.replies]

    def get_serialized_response(self) -> str:
        """Return the response, or "" if none is stored."""
        template = join_shape(self.shape, self.attempt["envelope"])
        return fill_template(template, "".join(self.get_serialized_replies()))

    def rebuild_body(self, connection: Connection) -> bytes | None:
        """Return the request's body from rows and frame, or None if it differs from the digest."""
        attempt, thread_id = self.attempt, self.attempt["thread_id"]
        statement = "SELECT * FROM lineage_members(%s, %s)"
        members = fetch_rows(connection, statement, thread_id, attempt["snapshot_id"])
        reconstructor = ThreadReconstructor()
        for seq, text, form in members:
            reconstructor.add_message(seq, form, unescape_text(text))

        seqs = [seq for seq, _, _ in members]
        first_seq = min(seqs, default=attempt["last_seq"] + 1)
        statement = "SELECT lineage_forms(%s, %s, %s)"
        history = fetch_value(connection, statement, thread_id, attempt["number"], first_seq)
        latest_forms = {seq: form for forms in history for seq, form in forms.items()}
        return reconstructor.rebuild_body(
            seqs=seqs,
            forms={seq: latest_forms[seq] for seq in map(str, seqs) if seq in latest_forms},
            layout=attempt["layout"],
            frame_values=self.frame,
            digest=self.get_hex_digest("digest"),
        )


def _split_frame_digests(frame: str) -> list[str]:
    starts = range(0, len(frame), SHORT_DIGEST_LENGTH)
    return [frame[start : start + SHORT_DIGEST_LENGTH] for start in starts]
