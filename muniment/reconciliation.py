"""Stores the rows of a provider's usage file as amendments to their calls. It is idempotent.

Only ids, token counts and costs are read, because other columns may hold API keys or personal data.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from itertools import batched, chain
from typing import IO
from uuid import UUID

from django.db.models import Q

from lineage.amendments import build_amendment, store_amendments
from lineage.db.connections import independent_transaction
from lineage.exceptions import InvalidRequest
from lineage.formats import Json
from lineage.formats.parsing import MAX_COUNT, as_dict
from lineage.formats.usage_fields import USAGE_FIELD_ALIASES, parse_usage_fields
from lineage.identifiers import resolve_organization_slug, validate_key
from lineage.models import Attempt, Organization
from lineage.models.threads import MAX_KEY_LENGTH
from muniment.importing.readers import (
    CsvSyntaxError,
    RejectedLine,
    TextReader,
    normalize_column_name,
)

DEFAULT_SOURCE = "usage file"
BATCH_SIZE = 200
"""Rows in a transaction. New calls on their threads wait for it, so it is kept short."""

ID_COLUMNS = {
    "call_id": ("call_id", "muniment_call", "attempt_id", "call"),
    "response_id": ("response_id", "completion_id", "generation_id", "message_id"),
    "untyped_id": ("id", "request_id"),
}
COUNT_COLUMNS = tuple(chain(*USAGE_FIELD_ALIASES.values()))
COST_COLUMNS = ("cost", "cost_usd", "total_cost", "spend")
NULL_VALUES = {"", "-", "\\n", "n/a", "#n/a", "na", "nan", "none", "null"}

_COLUMNS_BY_NORMALIZED_NAME = {
    normalize_column_name(column): column
    for column in chain(*ID_COLUMNS.values(), COUNT_COLUMNS, COST_COLUMNS, ["currency"])
}
_DIGIT_SPACING = re.compile(r"[\s'’]")
_CURRENCY = re.compile(r"^(?:[$€£¥]|USD|EUR|GBP)|(?:[$€£¥]|USD|EUR|GBP)$")


@dataclass(frozen=True, slots=True)
class UsageRow:
    line: int
    facts: dict[str, Json]
    call_id: str
    response_id: str
    untyped_id: str
    """From a column that may hold either kind of id."""

    @property
    def id(self) -> str:
        return self.call_id or self.response_id or self.untyped_id


@dataclass(frozen=True, slots=True)
class UnresolvedRow:
    """A row that matches no call, or several."""

    line: int
    id: str
    call_ids: list[UUID]


@dataclass
class ReconciliationResult:
    amended_count: int = 0
    unchanged_count: int = 0
    unmatched: list[UnresolvedRow] = field(default_factory=list)
    ambiguous: list[UnresolvedRow] = field(default_factory=list)
    rejected: list[RejectedLine] = field(default_factory=list)


def read_usage_rows(file: IO[bytes]) -> Iterator[UsageRow | RejectedLine]:
    """Stream a CSV or JSON Lines file. Raises `InvalidRequest` if none of it can be read."""
    # The columns that are read are ASCII, so the encoding of the others does not matter.
    reader = TextReader(file, errors="replace")
    return _read_json_lines(reader) if reader.is_json_lines() else _read_csv(reader)


def reconcile_usage(
    rows: Iterable[UsageRow | RejectedLine], *, org: str | None = None, source: str = DEFAULT_SOURCE
) -> ReconciliationResult:
    """Amend the call that each row identifies, and report the rows that identify no single call."""
    source, slug = validate_key(source, "source"), resolve_organization_slug(org)
    if org and not Organization.objects.filter(slug=slug).exists():
        raise InvalidRequest(f"There is no organization {slug}.")
    result = ReconciliationResult()
    for batch in batched(rows, BATCH_SIZE, strict=False):
        result.rejected += [row for row in batch if isinstance(row, RejectedLine)]
        _store_batch([row for row in batch if isinstance(row, UsageRow)], slug, source, result)
    return result


def _store_batch(
    rows: list[UsageRow], slug: str, source: str, result: ReconciliationResult
) -> None:
    """Store the rows' amendments in one transaction, and add their outcomes to `result`."""
    matches = list(zip(rows, _find_calls(rows, slug), strict=True))
    amendments = [
        build_amendment(call_ids[0], source, row.facts)
        for row, call_ids in matches
        if len(call_ids) == 1
    ]
    with independent_transaction():
        outcomes = iter(store_amendments(amendments))
    for row, call_ids in matches:
        match next(outcomes) if len(call_ids) == 1 else None:
            case "added":
                result.amended_count += 1
            case "known":
                result.unchanged_count += 1
            case None if call_ids:
                result.ambiguous.append(UnresolvedRow(row.line, row.id, call_ids))
            case _:
                result.unmatched.append(UnresolvedRow(row.line, row.id, []))


def _find_calls(rows: list[UsageRow], slug: str) -> list[list[UUID]]:
    """Return the ids of the calls that match each row. Response ids may not be unique."""
    condition = Q(id__in={_parse_uuid(row.call_id or row.untyped_id) for row in rows} - {None})
    row_response_ids = {row.response_id or row.untyped_id for row in rows}
    condition |= Q(response_id__in=row_response_ids) & ~Q(response_id="")
    attempts = Attempt.objects.filter(condition, organization__slug=slug).order_by("id")
    response_ids = dict(attempts.values_list("id", "response_id"))
    call_ids_by_response = defaultdict(list)
    for call_id, response_id in response_ids.items():
        call_ids_by_response[response_id].append(call_id)

    def match_row(row: UsageRow) -> list[UUID]:
        call_id = _parse_uuid(row.call_id or row.untyped_id)
        if call_id and call_id in response_ids:
            has_conflict = row.response_id and response_ids[call_id] not in ("", row.response_id)
            return [] if has_conflict else [call_id]
        return [] if row.call_id else call_ids_by_response[row.response_id or row.untyped_id]

    return [match_row(row) for row in rows]


def _read_json_lines(reader: TextReader) -> Iterator[UsageRow | RejectedLine]:
    for result in reader.iter_json_lines():
        match result:
            case RejectedLine():
                yield result
            case line, dict(record):
                yield _parse_row(line, _flatten_record(record))
            case line, _:
                yield RejectedLine(line, "It is not a JSON object.")


def _flatten_record(record: dict[str, Json]) -> dict[str, Json]:
    """Return the record's known columns, including those nested in `usage` as in a response."""
    usage = as_dict(record.get("usage"))
    return {
        column: value
        for level in (*map(as_dict, usage.values()), usage, record)
        for name, value in level.items()
        if (column := _resolve_column(name))
    }


def _read_csv(reader: TextReader) -> Iterator[UsageRow | RejectedLine]:
    header = reader.find_csv_header(
        lambda names: set(filter(None, map(_resolve_column, names))), trim_cells=True
    )
    columns = list(map(_resolve_column, header.names))
    _validate_columns(columns, header.line)
    last_known_index = max(index for index, column in enumerate(columns) if column)
    try:
        for line, cells in reader.iter_csv_rows(header):
            if list(map(_resolve_column, cells)) == columns:
                continue  # The header of a concatenated file, spelled differently.
            if len(cells) <= last_known_index or "".join(cells[len(columns) :]).strip():
                yield RejectedLine(line, f"The header has {len(columns)} cells, not {len(cells)}.")
            else:
                values = {
                    column: cell for column, cell in zip(columns, cells, strict=False) if column
                }
                yield _parse_row(line, values, decimal_comma=header.delimiter == ";")
    except CsvSyntaxError as error:
        cause = f"It is not valid CSV ({error.detail}), so nothing after it was read."
        yield RejectedLine(error.line, cause)


def _validate_columns(columns: list[str | None], line: int) -> None:
    if not any(column in columns for column in chain(*ID_COLUMNS.values())):
        raise InvalidRequest(
            "The file is not JSON Lines, or CSV with a response_id or call_id column."
        )
    if not any(column in columns for column in (*COUNT_COLUMNS, *COST_COLUMNS)):
        raise InvalidRequest(
            f"The header on line {line} has no column such as input_tokens, output_tokens,"
            " cache_read_tokens, cache_write_tokens or cost."
        )
    for column in filter(None, columns):
        if columns.count(column) > 1:
            raise InvalidRequest(f"The header on line {line} has two columns for {column}.")


@lru_cache(maxsize=1024)
def _resolve_column(name: str) -> str | None:
    """Return a known column's canonical name, such as `input_tokens` for "Input Tokens"."""
    return _COLUMNS_BY_NORMALIZED_NAME.get(normalize_column_name(name))


def _parse_row(
    line: int, cells: Mapping[str, Json], decimal_comma: bool = False
) -> UsageRow | RejectedLine:
    """Parse `cells`, whose keys are canonical column names."""
    values = {
        column: cell
        for column, cell in cells.items()
        if str(cell).strip().lower() not in NULL_VALUES
    }
    try:
        ids = {kind: _parse_id(values, columns) for kind, columns in ID_COLUMNS.items()}
        if not any(ids.values()):
            raise InvalidRequest("It has no call id or response id.")
        return UsageRow(line, _parse_facts(values, decimal_comma), **ids)
    except InvalidRequest as error:
        return RejectedLine(line, str(error))


def _parse_id(values: Mapping[str, Json], columns: tuple[str, ...]) -> str:
    text = next((str(values[column]).strip() for column in columns if column in values), "")
    if not text.isprintable():
        raise InvalidRequest("Its id holds a character that cannot be printed.")
    return text[:MAX_KEY_LENGTH]


def _parse_facts(values: Mapping[str, Json], decimal_comma: bool) -> dict[str, Json]:
    counts = {
        column: _parse_count(column, values[column], decimal_comma)
        for column in COUNT_COLUMNS
        if column in values
    }
    facts: dict[str, Json] = asdict(parse_usage_fields(counts))
    if cost_column := next((column for column in COST_COLUMNS if column in values), None):
        facts["cost"] = _parse_number(cost_column, values[cost_column], decimal_comma)
        if re.fullmatch("[A-Za-z]{3}", currency := str(values.get("currency", "")).strip()):
            facts["currency"] = currency.upper()
    if (facts["input_tokens"] or 0) >= MAX_COUNT:
        raise InvalidRequest(f"Its input tokens add up to more than {MAX_COUNT - 1:,}.")
    if facts := {name: value for name, value in facts.items() if value is not None}:
        return facts
    raise InvalidRequest("It has no token count or cost.")


def _parse_count(column: str, cell: Json, decimal_comma: bool) -> int:
    if isinstance(cell, str):
        if re.fullmatch(r"\s*[1-9]\d{0,2}(,\d{3})+\s*", cell):
            cell = cell.replace(",", "")  # A count has no fraction, so these separate thousands.
        elif not decimal_comma and re.fullmatch(r"\s*[1-9]\d{0,2}\.000\s*", cell):
            raise InvalidRequest(
                f"Its {column}, {cell.strip()}, could be read two ways. Drop the dot."
            )
    number = _parse_number(column, cell, decimal_comma)
    if number < 0 or not number.is_integer():
        raise InvalidRequest(f"Its {column}, {number:g}, is not a whole number, 0 or more.")
    return int(number)


def _parse_number(column: str, cell: Json, decimal_comma: bool) -> float:
    """Parse a number in either notation. `decimal_comma` decides ambiguous ones, such as 1,234."""
    text = _CURRENCY.sub("", _DIGIT_SPACING.sub("", str(cell)))
    notations = [(".", ","), (",", ".")] if decimal_comma else [(",", "."), (".", ",")]
    for group, point in notations if isinstance(cell, str) else [(",", ".")]:
        integer_part = rf"[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d+|(?=[{point}]\d)"
        if re.fullmatch(rf"[-+]?(?:{integer_part})(?:[{point}]\d*)?(?:[eE][-+]?\d+)?", text):
            number = float(text.replace(group, "").replace(point, "."))
            if abs(number) < MAX_COUNT:
                return number
    raise InvalidRequest(f"Its {column}, {str(cell)[:30]!r}, cannot be read as a number.")


def _parse_uuid(text: str) -> UUID | None:
    with suppress(ValueError):
        return UUID(text)
    return None
