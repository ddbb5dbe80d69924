"""Reads conversations from a file or a zip, detecting the format from its content."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import IO

from lineage.exceptions import InvalidRequest
from muniment.importing.conversations import (
    Conversation,
    ParseOptions,
    Person,
    Rejection,
    parse_identifier,
)
from muniment.importing.parsers import parse_record
from muniment.importing.readers import HEAD_SIZE, NOT_UNICODE_MESSAGE, RejectedLine, TextReader
from muniment.importing.tables import read_table

MAX_COMPRESSION_RATIO = 200
MAX_UNCHECKED_BYTES = 16 * 2**20
"""A zip that unpacks to less than this may have any compression ratio."""
ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")

EXPORT_FILENAME = re.compile(r"conversations(-\d+)?\.json")
OWNER_FILENAME = re.compile(r"users?\.json")
DATA_FILENAME = re.compile(r"[^.].*\.(json|jsonl|ndjson|csv|tsv)", re.IGNORECASE)
JSON_ARRAY = re.compile(r"\s*\[\s*(\{|\]|$)")
MULTILINE_JSON_OBJECT = re.compile(r"\s*\{\s*\n")


def read_conversations(
    file: IO[bytes], options: ParseOptions
) -> Iterator[Conversation | Rejection]:
    """Yield each conversation in a seekable file, or the cause of its rejection.

    Raises `InvalidRequest` if the file as a whole cannot be read.
    """
    is_zip = file.read(4) in ZIP_SIGNATURES
    file.seek(0)
    try:
        yield from _read_zip(file, options) if is_zip else _read_text(file, options)
    except zipfile.BadZipFile, zlib.error, EOFError:
        raise InvalidRequest("The zip is damaged or truncated. Download it again.") from None
    except UnicodeError:
        raise InvalidRequest(f"The file cannot be read. {NOT_UNICODE_MESSAGE}") from None


def _read_text(file: IO[bytes], options: ParseOptions) -> Iterator[Conversation | Rejection]:
    reader = TextReader(file, options.encoding)
    if JSON_ARRAY.match(reader.head):
        return _read_json(reader, "item", options)
    if MULTILINE_JSON_OBJECT.match(reader.head):
        return _read_json(reader, "", options)
    if reader.is_json_lines():
        return _read_json_lines(reader, options)
    return read_table(reader, options)


def _read_json(
    reader: TextReader, prefix: str, options: ParseOptions
) -> Iterator[Conversation | Rejection]:
    number = 0
    try:
        for number, record in enumerate(reader.iter_json_values(prefix), 1):
            yield parse_record(record, f"conversation {number}", options)
    except InvalidRequest as error:
        yield Rejection(f"conversation {number + 1}", f"{error} Nothing after it was read.")


def _read_json_lines(
    reader: TextReader, options: ParseOptions
) -> Iterator[Conversation | Rejection]:
    for result in reader.iter_json_lines():
        if isinstance(result, RejectedLine):
            yield Rejection(f"line {result.line}", result.cause)
        else:
            line, record = result
            yield parse_record(record, f"line {line}", options)


def _read_zip(file: IO[bytes], options: ParseOptions) -> Iterator[Conversation | Rejection]:
    zip_size = file.seek(0, io.SEEK_END)
    with zipfile.ZipFile(file) as zip_file:
        export_members = _find_members(zip_file, EXPORT_FILENAME)
        members = export_members or _find_members(zip_file, DATA_FILENAME)
        _validate_members(members, zip_size)
        owner = _read_owner(zip_file) if export_members else None
        for member in members:
            for result in _read_member(zip_file, member, options):
                if owner and isinstance(result, Conversation):
                    result = _assign_owner(result, owner)
                yield result


def _read_member(
    zip_file: zipfile.ZipFile, member: zipfile.ZipInfo, options: ParseOptions
) -> Iterator[Conversation | Rejection]:
    """Yield a member's conversations. An unreadable member does not affect the others."""
    try:
        with zip_file.open(member) as file:
            for result in _read_text(file, options):
                yield replace(result, location=f"{member.filename}, {result.location}")
    except InvalidRequest as error:
        yield Rejection(member.filename, str(error))


def _find_members(zip_file: zipfile.ZipFile, pattern: re.Pattern[str]) -> list[zipfile.ZipInfo]:
    members = sorted(zip_file.infolist(), key=lambda member: member.filename)
    return [member for member in members if pattern.fullmatch(PurePosixPath(member.filename).name)]


def _validate_members(members: list[zipfile.ZipInfo], zip_size: int) -> None:
    if not members:
        raise InvalidRequest("The zip holds no JSON or CSV file. Save a spreadsheet as CSV.")
    if not all(map(_is_readable, members)):
        raise InvalidRequest("The zip is encrypted or not compressed by Deflate. Unpack it first.")
    # `zipfile` stops at the size that a member declares, so that is the size to limit.
    unpacked_size = sum(member.file_size for member in members)
    if unpacked_size > max(MAX_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * zip_size):
        raise InvalidRequest(
            f"The zip would unpack to more than {MAX_COMPRESSION_RATIO} times its size. "
            "If you trust it, unpack it and import the file inside."
        )


def _is_readable(member: zipfile.ZipInfo) -> bool:
    # `zipfile` bounds the size of each read only for these two compression methods.
    is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    is_encrypted = member.flag_bits & 1
    return is_bounded and not is_encrypted


def _read_owner(zip_file: zipfile.ZipFile) -> Person | None:
    """Return the export's only account, from ChatGPT's user.json or Claude's users.json."""
    for member in filter(_is_readable, _find_members(zip_file, OWNER_FILENAME)):
        with zip_file.open(member) as file:
            try:
                document = json.loads(file.read(HEAD_SIZE))
            except ValueError, RecursionError:
                continue
        match document:
            case {"id": key} as user:
                return _build_person(key, user.get("email"))
            case [{"uuid": key} as user]:
                return _build_person(key, user.get("email_address"))
    return None


def _build_person(key: object, email: object) -> Person:
    email = parse_identifier(email)
    return Person(parse_identifier(key), {"email": email} if email else {})


def _assign_owner(conversation: Conversation, owner: Person) -> Conversation:
    """Return the conversation with `owner` as its account, unless it names another account."""
    if conversation.account and conversation.account.key != owner.key:
        return conversation
    return replace(conversation, account=owner)
