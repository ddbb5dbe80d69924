"""Streams CSV, JSON Lines and JSON files, for importing and for usage reconciliation."""

import csv
import io
import json
import re
import secrets
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import IO, Any

import ijson

from lineage.exceptions import InvalidRequest
from lineage.formats import Json

HEAD_SIZE = 2**16
MAX_HEADER_LINE = 20
MAX_RECORD_SIZE = 64 * 2**20
DELIMITERS = ",;\t|"
# Concatenated files keep their byte order marks and DOS end-of-file marks.
PADDING = "\ufeff\x1a \t\r\n"

TOO_LONG_MESSAGE = "It is longer than 64 MiB."
NOT_UNICODE_MESSAGE = "It is not UTF-8 text. Name the file's encoding, as in --encoding cp1252."

# A CSV cell doubles its quotes, so none of its lines can start like the second alternative.
_JSON_LINE = re.compile(r"""\A[\s\ufeff]*\{\s*["'}]|[\r\n][ \t\ufeff]*\{[ \t]*"[\w$@]""")
_PSQL_FOOTER = re.compile(r"\(\d+ rows?\)")


@dataclass(frozen=True, slots=True)
class RejectedLine:
    line: int
    cause: str


@dataclass(frozen=True, slots=True)
class CsvHeader:
    line: int
    names: list[str]
    delimiter: str
    skip_initial_space: bool

    @property
    def dialect(self) -> type[csv.Dialect]:
        options = {"delimiter": self.delimiter, "skipinitialspace": self.skip_initial_space}
        return type("StrictDialect", (csv.excel,), {**options, "strict": True})


class CsvSyntaxError(InvalidRequest):
    """Ends the file: after a stray quote, rows cannot be distinguished from a cell's text."""

    def __init__(self, line: int, detail: str) -> None:
        super().__init__(f"Line {line} is not valid CSV: {detail}.")
        self.line, self.detail = line, detail


class TextReader:
    """Decodes a file, and streams it once as CSV, JSON Lines or JSON. `head` is its beginning.

    `encoding` applies unless the file's first bytes show a Unicode encoding. With the default
    `errors`, undecodable bytes are reported with their line. Raises `InvalidRequest` if the file
    is empty.
    """

    def __init__(
        self, file: IO[bytes], encoding: str | None = None, errors: str = "surrogateescape"
    ) -> None:
        buffered: io.BufferedReader[Any] = io.BufferedReader(file)
        detected = json.detect_encoding(buffered.peek(4)[:4])
        if detected != "utf-8" or not encoding:
            encoding = detected
        self._text = io.TextIOWrapper(buffered, encoding, errors, newline="")
        self.head = self._text.read(HEAD_SIZE)
        if not self.head.strip().strip(PADDING):
            raise InvalidRequest("The file is empty.")

    def is_json_lines(self) -> bool:
        return bool(_JSON_LINE.search(self.head))

    def iter_json_lines(self) -> Iterator[tuple[int, Json] | RejectedLine]:
        """Yield each line's number and value. An invalid line does not affect the others."""
        lines = self._iter_lines(MAX_RECORD_SIZE)
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_RECORD_SIZE:
                while not line.endswith(("\n", "\r")):
                    line = next(lines, "\n")
                yield RejectedLine(number, TOO_LONG_MESSAGE)
            elif line := line.strip(PADDING):
                yield _parse_json_line(number, line)

    def iter_json_values(self, prefix: str) -> Iterator[Json]:
        """Yield the values at an ijson `prefix`. The file must be seekable.

        Raises `InvalidRequest` at the first error, since no later value can be parsed.
        """
        self._text.seek(0)
        source = JsonSource(self._text)
        try:
            for value in ijson.items(source, prefix, use_float=True, multiple_values=True):
                yield source.finish_value(value)
        except UnicodeError:
            raise InvalidRequest(NOT_UNICODE_MESSAGE) from None
        except ijson.JSONError, RecursionError:  # The parser's own message quotes the file.
            raise InvalidRequest("The JSON is truncated or invalid.") from None

    def find_csv_header(
        self, match_columns: Callable[[list[str]], Collection[str]], *, trim_cells: bool = False
    ) -> CsvHeader:
        """Return the line and delimiter for which `match_columns` recognises the most columns.

        Spaces after a delimiter belong to the cell, unless `trim_cells` is set or the header has
        them after every delimiter.
        """
        candidates = (
            _parse_header(number, line, delimiter, trim_cells)
            for number, line in enumerate(self.get_head_lines(), 1)
            for delimiter in DELIMITERS
        )
        return max(candidates, key=lambda header: len(match_columns(header.names)))

    def iter_csv_rows(self, header: CsvHeader) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and cells of each row below `header`.

        Blank rows, repeats of the header and psql's row count are skipped.
        """
        csv.field_size_limit(max(MAX_RECORD_SIZE, csv.field_size_limit()))
        offset = self._find_header_end(header)
        lines = islice(self._iter_lines(2 * MAX_RECORD_SIZE), offset, None)
        reader = csv.reader(map(_limit_csv_line, lines), header.dialect)
        line = offset + 1
        try:
            for cells in reader:
                if cells != header.names and _has_data(cells):
                    yield line, cells
                line = offset + reader.line_num + 1
        except UnicodeError:
            raise InvalidRequest(f"Line {line} cannot be read. {NOT_UNICODE_MESSAGE}") from None
        except csv.Error as error:
            raise CsvSyntaxError(line, str(error)) from None

    def get_head_lines(self) -> list[str]:
        """Return the lines in which a header may be, without their line endings."""
        return re.split(r"\r\n?|\n", self.head, maxsplit=MAX_HEADER_LINE)[:MAX_HEADER_LINE]

    def _find_header_end(self, header: CsvHeader) -> int:
        """Return the header's last line: a quoted name may span lines, but a stray quote cannot."""
        reader = csv.reader(self.get_head_lines()[header.line - 1 :], header.dialect)
        try:
            next(reader, None)
        except csv.Error:
            return header.line
        return header.line - 1 + reader.line_num

    def _iter_lines(self, max_size: int) -> Iterator[str]:
        """Yield lines from the start, without seeking, so that a pipe can be read.

        A line longer than `max_size` comes in several chunks, the first longer than `max_size`.
        """
        read_line = partial(self._text.readline, max_size + 1)
        return chain(io.StringIO(self.head + read_line(), newline=""), iter(read_line, ""))


class JsonSource:
    """The file that ijson reads. It limits each value's size, and preserves lone surrogates.

    ijson would decode a lone surrogate as `?`, so its escape is replaced with a placeholder.
    """

    _ESCAPE = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|u(?P<lone>d[89a-f]..))", re.IGNORECASE)

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self._value_size = 0
        self._placeholder = ""

    def read(self, size: int) -> bytes:
        chunks = [self._read_chunk(size)]
        while "\\" in chunks[-1][-12:]:  # Never end inside an escape sequence.
            chunks.append(self._read_chunk(64))
        return self._ESCAPE.sub(self._replace_escape, "".join(chunks)).encode()

    def finish_value(self, value: Json) -> Json:
        """Return a parsed value with its lone surrogates restored, and reset the size limit."""
        self._value_size = 0
        if self._placeholder:
            return json.loads(json.dumps(value).replace(self._placeholder, "\\u"))
        return value

    def _read_chunk(self, size: int) -> str:
        self._value_size += len(chunk := self._text.read(size))
        if self._value_size > MAX_RECORD_SIZE:
            raise InvalidRequest(TOO_LONG_MESSAGE)
        return chunk

    def _replace_escape(self, escape: re.Match[str]) -> str:
        if not escape["lone"]:
            return escape[0]
        self._placeholder = self._placeholder or "~" + secrets.token_hex()
        return self._placeholder + escape["lone"]


def normalize_column_name(name: str) -> str:
    """Return `name` without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def _parse_json_line(number: int, line: str) -> tuple[int, Json] | RejectedLine:
    try:
        return number, json.loads(line.encode())
    except UnicodeError:
        return RejectedLine(number, NOT_UNICODE_MESSAGE)
    except json.JSONDecodeError as error:
        return RejectedLine(number, f"It is not valid JSON at column {error.colno}.")
    except RecursionError, ValueError:
        return RejectedLine(number, "It is nested too deeply, or holds a number that is too long.")


def _parse_header(number: int, line: str, delimiter: str, trim_cells: bool) -> CsvHeader:
    split_line = partial(csv.reader, [line], delimiter=delimiter)
    names = next(split_line())
    if trim_cells or (len(names) > 1 and all(name.startswith(" ") for name in names[1:])):
        return CsvHeader(number, next(split_line(skipinitialspace=True)), delimiter, True)
    return CsvHeader(number, names, delimiter, False)


def _limit_csv_line(line: str) -> str:
    if len(line) > 2 * MAX_RECORD_SIZE:  # `csv` would read its chunks as separate rows.
        raise csv.Error("line longer than 128 MiB")
    return line


def _has_data(cells: list[str]) -> bool:
    """Return whether a row is neither blank nor psql's footer.

    Raises `UnicodeError` if the row has bytes that could not be decoded.
    """
    text = "".join(cells)
    text.encode()
    return bool(text.strip(PADDING)) and not (len(cells) == 1 and _PSQL_FOOTER.fullmatch(text))
