"""Reads a CSV dump of a messages table, whose conversations may be interleaved in any order."""

import marshal
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from itertools import groupby, islice, pairwise
from typing import NamedTuple

from lineage.exceptions import InvalidRequest
from lineage.formats import Json, openai_chat
from muniment.importing.conversations import (
    Conversation,
    Node,
    ParseOptions,
    Rejection,
    flatten_nodes,
    is_topic,
    parse_role,
)
from muniment.importing.readers import CsvHeader, TextReader, normalize_column_name
from muniment.importing.timestamps import parse_timestamp

# The usual column names for each field, in order of preference.
COLUMN_ALIASES = {
    "thread": "thread thread_id conversation_id conversation chat_id session_id ticket_id",
    "role": "role sender_type author_role sender author speaker from",
    "content": "content text message body message_text",
    "subject": "subject_id user_id customer_id subject user customer",
    "time": "time created_at timestamp created create_time sent_at datetime",
    "date": "date",
    "position": "position seq sequence ordinal message_index",
    "id": "id message_id uuid",
    "parent": "parent parent_id parent_message_id",
    "title": "title",
    "name": "tool_name",
    "tool_calls": "tool_calls",
    "tool_call_id": "tool_call_id",
}
REQUIRED_FIELDS = ("thread", "role", "content")
KEY_FIELDS = ("subject", "id", "parent", "position")
NULL_VALUES = {"\\N", "NULL", "null"}
MAX_CONVERSATION_ROWS = 100_000

ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d+")
PSQL_SEPARATOR_LINE = re.compile(r"-{3,}(\+-{3,})+\s*")
TIME_OF_DAY = re.compile(r"\d\d?:\d\d")


class Row(NamedTuple):
    line: int
    fields: dict[str, str]
    is_from_user: bool
    item: Json
    created_at: datetime | None


class ColumnMap:
    """Maps a row's cells to the fields of `COLUMN_ALIASES`. `overrides` are from `--column`."""

    def __init__(self, header: CsvHeader, overrides: Mapping[str, str]) -> None:
        self.header = header
        self.overrides = overrides
        self.indexes = _match_columns(header.names, overrides)
        self._cleaners = [
            (field, index, _clean_key if field in KEY_FIELDS else _clean_cell)
            for field, index in self.indexes.items()
            if field not in ("thread", "content")
        ]

    def get_thread_key(self, cells: list[str]) -> str:
        index = self.indexes["thread"]
        return _clean_key(cells[index]) if index < len(cells) else ""

    def get_fields(self, cells: list[str]) -> dict[str, str]:
        """Return a row's cells by field. `content` is kept verbatim, and the rest are stripped."""
        width = len(self.header.names)
        if len(cells) != width:
            last_required_index = max(self.indexes[field] for field in REQUIRED_FIELDS)
            if any(cells[width:]) or len(cells) <= last_required_index:
                raise InvalidRequest(f"The row has {len(cells)} cells, not {width}.")
            cells = cells + [""] * width
        fields = {"content": cells[self.indexes["content"]]}
        for field, index, clean in self._cleaners:
            fields[field] = clean(cells[index])
        return fields

    def validate_keys(self, thread_key: str, subject_key: str) -> None:
        """Reject keys that would merge different people, or that erasure could not find."""
        if ROUNDED_NUMBER.fullmatch(thread_key) or ROUNDED_NUMBER.fullmatch(subject_key):
            raise InvalidRequest(
                "A spreadsheet has rounded its id, as in 1.2E+15. Export the table again as text."
            )
        if (
            is_topic(subject_key)
            and "subject" not in self.overrides
            and normalize_column_name(self.header.names[self.indexes["subject"]]) == "subject"
        ):
            raise InvalidRequest(
                "Its subject contains a space, so it may be a topic. If it is one, give "
                "--column title=subject. If it is the person, give --column subject=subject."
            )


def read_table(reader: TextReader, options: ParseOptions) -> Iterator[Conversation | Rejection]:
    """Yield each conversation. The whole file is read and sorted before the first one."""
    columns = _find_columns(reader, options.columns)
    records = (
        (columns.get_thread_key(cells), line, marshal.dumps(cells))
        for line, cells in reader.iter_csv_rows(columns.header)
    )
    # SQLite sorts on disk, in an unlinked file that is removed when the process exits.
    with closing(sqlite3.connect("")) as spool:
        spool.execute("CREATE TABLE rows (thread, line, cells)")
        spool.executemany("INSERT INTO rows VALUES (?, ?, ?)", records)
        sorted_records = spool.execute("SELECT * FROM rows ORDER BY thread, line")
        for thread_key, group in groupby(sorted_records, key=lambda record: record[0]):
            if thread_key:
                raw_rows = [
                    (line, marshal.loads(cells))
                    for _, line, cells in islice(group, MAX_CONVERSATION_ROWS + 1)
                ]
                yield _build_conversation(thread_key, raw_rows, columns, options)
            else:
                cause = "The row names no conversation."
                yield from (Rejection(f"line {line}", cause) for _, line, _ in group)


def _find_columns(reader: TextReader, overrides: Mapping[str, str]) -> ColumnMap:
    if unknown := sorted(set(overrides) - set(COLUMN_ALIASES)):
        raise InvalidRequest(f"There is no field {unknown[0]}. Use {', '.join(COLUMN_ALIASES)}.")
    header = reader.find_csv_header(lambda names: _match_columns(names, overrides))
    columns = ColumnMap(header, overrides)
    if not columns.indexes:
        raise InvalidRequest(
            "The file is not JSON, JSON Lines, a zip, or CSV with a known header. "
            "Name a CSV file's columns with --column thread=… --column role=… --column content=…."
        )
    next_lines = reader.get_head_lines()[header.line : header.line + 1]
    if any(map(PSQL_SEPARATOR_LINE.fullmatch, next_lines)):
        raise InvalidRequest("This is psql's aligned output. Export the table with psql --csv.")
    for field in (*overrides, *REQUIRED_FIELDS):
        if field not in columns.indexes:
            raise InvalidRequest(
                f"The header on line {header.line} has no column for "
                f"{overrides.get(field, field)}. Name it with --column {field}=COLUMN."
            )
    return columns


def _match_columns(names: list[str], overrides: Mapping[str, str]) -> dict[str, int]:
    """Return the column index of each field that is found. Of equal names, the first is used."""
    indexes_by_name: dict[str, int] = {}
    for index, name in enumerate(names):
        indexes_by_name.setdefault(normalize_column_name(name), index)
    reserved = {normalize_column_name(name) for name in overrides.values()}
    indexes = {}
    for field, aliases in COLUMN_ALIASES.items():
        candidates = (
            [normalize_column_name(overrides[field])]
            if field in overrides
            else [
                name for name in map(normalize_column_name, aliases.split()) if name not in reserved
            ]
        )
        if match := next((name for name in candidates if name in indexes_by_name), None):
            indexes[field] = indexes_by_name[match]
    return indexes


def _clean_cell(cell: str) -> str:
    cell = cell.strip()
    return "" if cell in NULL_VALUES else cell


def _clean_key(cell: str) -> str:
    """Clean a cell, and turn 7.0 into 7: pandas writes floats in a column that has nulls."""
    cell = _clean_cell(cell)
    return cell[:-2] if cell[-2:] == ".0" and cell[:-2].isdecimal() else cell


def _build_conversation(
    thread_key: str,
    raw_rows: list[tuple[int, list[str]]],
    columns: ColumnMap,
    options: ParseOptions,
) -> Conversation | Rejection:
    rows = []
    for line, cells in raw_rows:
        try:
            rows.append(_parse_row(line, columns.get_fields(cells), options))
        except InvalidRequest as error:
            return Rejection(f"line {line}", str(error))
    location = f"line {rows[0].line}"
    # In a reply's row, the subject column may identify the agent or the bot.
    subjects = _collect_subjects(row for row in rows if row.is_from_user) or _collect_subjects(rows)
    subject_key = next(iter(subjects), "")
    title = next(filter(None, (row.fields.get("title") for row in rows)), "")
    try:
        if len(rows) > MAX_CONVERSATION_ROWS:
            raise InvalidRequest(f"The conversation has more than {MAX_CONVERSATION_ROWS:,} rows.")
        if len(subjects) > 1:
            raise InvalidRequest("The conversation's rows name more than one subject.")
        columns.validate_keys(thread_key, subject_key)
        _sort_rows(rows)
        entries = flatten_nodes(_build_nodes(rows))
    except InvalidRequest as error:
        return Rejection(location, str(error))
    return Conversation(
        entries, thread_key, subject_key, labels={"title": title}, location=location
    )


def _parse_row(line: int, fields: dict[str, str], options: ParseOptions) -> Row:
    role = parse_role(fields["role"], options)
    time, date = fields.get("time", ""), fields.get("date", "")
    if date and (not time or TIME_OF_DAY.match(time)):
        time = f"{date} {time}"
    item = openai_chat.build_item_from_row(role, fields)
    return Row(line, fields, role == "user", item, parse_timestamp(time, options))


def _sort_rows(rows: list[Row]) -> None:
    """Sort by position, time, numeric id and line, using only the keys that every row has."""
    times = [row.created_at for row in rows if row.created_at]
    if times[:1] > times[-1:] and all(a >= b for a, b in pairwise(times)):
        rows.reverse()  # The newest row is first, so rows with equal times are reversed too.
    if all(row.fields.get("id", "").isdecimal() for row in rows):
        rows.sort(key=lambda row: float(row.fields["id"]))
    if all(row.created_at for row in rows):
        rows.sort(key=lambda row: row.created_at or 0)
    if all(row.fields.get("position", "").isdecimal() for row in rows):
        rows.sort(key=lambda row: float(row.fields["position"]))


def _build_nodes(rows: list[Row]) -> list[Node]:
    # A parent id such as 0 refers to no row.
    ids = {row.fields.get("id") for row in rows} - {""}
    parents = [parent if (parent := row.fields.get("parent")) in ids else None for row in rows]
    # Some tables give a parent only to replies. In those, a blank parent starts no new branch.
    is_tree = any(parent for parent, row in zip(parents, rows, strict=True) if row.is_from_user)
    has_parents = any(parents)
    nodes: list[Node] = []
    for row, parent in zip(rows, parents, strict=True):
        node_id = (has_parents and row.fields.get("id")) or f"line {row.line}"
        previous_id = nodes[-1].id if nodes and not is_tree else None
        nodes.append(Node(node_id, parent or previous_id, [row.item], row.created_at))
    return nodes


def _collect_subjects(rows: Iterable[Row]) -> set[str]:
    return {row.fields.get("subject", "") for row in rows} - {""}
