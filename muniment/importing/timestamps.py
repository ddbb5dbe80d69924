"""Parses timestamps in any common notation. Ambiguous and implausible ones are rejected."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from dateutil import parser
from django.utils import timezone

from lineage.exceptions import InvalidRequest
from muniment.importing.conversations import ParseOptions

TIMESTAMP_FIELDS = ("created_at", "timestamp", "created", "sent_at")
SPREADSHEET_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001 - spreadsheet dates are naive.
PLAUSIBLE_YEARS = range(1990, 2100)

NUMBER = re.compile(r"\d+([.,]\d+)?")
# Such as 202503140930, which as Unix time would be far outside `PLAUSIBLE_YEARS`.
COMPACT_DATETIME = re.compile(r"20\d{10}(\d\d)?")
DATE_AND_TIME = re.compile(r"(\d+[./-]\d+[./-]\d+),? +(\d\d?)(:.*)")
YEAR_FIRST_OR_DOTTED = re.compile(r"\d{4}\D|(?P<dotted>\d\d?\.\d\d?\.)")
# JavaScript writes "GMT+0100 (Central European Time)", which dateutil reads as UTC-01:00.
NAMED_OFFSET = re.compile(r"(?:GMT|UTC)([+-][\d:]+)(?: \(.*\))?")


def get_raw_timestamp(fields: Mapping[str, object]) -> object:
    """Return the first non-empty value of `TIMESTAMP_FIELDS`, or None."""
    for name in TIMESTAMP_FIELDS:
        if value := fields.get(name):
            return value
    return None


def parse_timestamp(value: object, options: ParseOptions) -> datetime | None:
    """Return `value` in UTC, or None if it is empty or 0."""
    if not value or value == "0":
        return None
    try:
        if isinstance(value, float):
            timestamp = _parse_number(value)
        elif isinstance(value, datetime):
            timestamp = value
        else:
            timestamp = _parse_text(str(value).strip(), options.day_first)
        if timestamp.tzinfo is None:
            zone = options.timezone or timezone.get_default_timezone()
            timestamp = timestamp.replace(tzinfo=zone)
        return timestamp.astimezone(UTC)
    except ValueError, OverflowError, OSError:
        raise InvalidRequest("A timestamp is invalid. Write it as 2025-03-01T09:30:00Z.") from None


def _parse_text(text: str, day_first: bool | None) -> datetime:
    if text[4:5] == "-" or (len(text) == 8 and text.isdigit()):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if NUMBER.fullmatch(text) and not COMPACT_DATETIME.fullmatch(text):
        return _parse_number(float(text.replace(",", ".")))
    if match := DATE_AND_TIME.fullmatch(text):
        # dateutil costs more than the rest of a message's import, so it parses each date only once.
        date, hour, rest = match.groups()
        with suppress(ValueError):
            time = hour.zfill(2) + rest.replace(" UTC", "Z")
            return datetime.fromisoformat(f"{_parse_unambiguously(date, day_first).date()}T{time}")
    return _parse_unambiguously(NAMED_OFFSET.sub(r"\1", text), day_first)


@lru_cache(maxsize=4096)
def _parse_unambiguously(text: str, day_first: bool | None) -> datetime:
    if match := YEAR_FIRST_OR_DOTTED.match(text):
        day_first = bool(match["dotted"])
    if day_first is not None or COMPACT_DATETIME.fullmatch(text):
        return _parse_with_dateutil(text, bool(day_first) and not text.isdigit())
    timestamp = _parse_with_dateutil(text, day_first=False)
    if timestamp != _parse_with_dateutil(text, day_first=True):
        raise InvalidRequest(f"The date {text} is ambiguous. Give --day-first or --month-first.")
    return timestamp


def _parse_with_dateutil(text: str, day_first: bool) -> datetime:
    # Without `default`, a missing year would be taken from today's date.
    return _validate_year(
        parser.parse(text, default=SPREADSHEET_EPOCH, dayfirst=day_first, tzinfos=_require_offset)
    )


def _parse_number(number: float) -> datetime:
    """Parse spreadsheet days, or Unix time in any unit: their plausible ranges do not overlap."""
    if number < 100_000:
        return _validate_year(SPREADSHEET_EPOCH + timedelta(seconds=round(number * 86_400)))
    while 1e11 <= number < math.inf:
        number /= 1000
    return _validate_year(datetime.fromtimestamp(number, UTC))


def _validate_year(timestamp: datetime) -> datetime:
    """Reject values such as elapsed seconds, whose thread retention would delete at once."""
    if timestamp.year not in PLAUSIBLE_YEARS:
        raise ValueError(f"The year {timestamp.year} is implausible.")
    return timestamp


def _require_offset(zone_name: str | None, offset: int | None) -> int | None:
    if zone_name and offset is None:
        raise InvalidRequest(f"The time zone {zone_name} is ambiguous. Write it as an offset.")
    return offset
