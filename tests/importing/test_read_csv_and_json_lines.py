"""The reader that `muniment import` and `muniment reconcile` share."""

import io
import os

import pytest

from muniment.importing import readers
from muniment.importing.readers import CsvSyntaxError, RejectedLine, TextReader


def create_reader(text):
    return TextReader(io.BytesIO(text.encode()))


def read_csv(reader, **options):
    header = reader.find_csv_header(
        lambda names: {"id", "text"} & {*map(str.strip, names)}, **options
    )
    return list(reader.iter_csv_rows(header))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('"Best" of March\nid,text\n1,a\n', 3),
        ('"id" ,text\n1,a\n', 2),
        ("id|text\n\n\t\n1|a\nid|text\n(1 row)\n\x1a", 4),
        ('id, text\n1, "a"\nid, text\n', 2),
    ],
)
def test_titles_blank_rows_repeated_headers_and_footers_are_skipped(text, line):
    assert read_csv(create_reader(text)) == [(line, ["1", "a"])]


def test_a_header_may_span_lines():
    assert read_csv(create_reader('id,text,"long\nname"\n1,a,b\n')) == [(3, ["1", "a", "b"])]


def test_an_unclosed_quote_in_the_header_hides_no_rows():
    assert read_csv(create_reader('id,text,"note\n1,a,b\n')) == [(2, ["1", "a", "b"])]


@pytest.mark.parametrize(("trim_cells", "expected"), [(False, " a"), (True, "a")])
def test_leading_spaces_are_kept_unless_trim_cells_is_set(trim_cells, expected):
    assert read_csv(create_reader("id,text\n1, a\n"), trim_cells=trim_cells) == [
        (2, ["1", expected])
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_rows_are_intact_wherever_the_head_ends(monkeypatch, newline):
    text = 'id,text\n1,"a\nb"\n2,c\n'.replace("\n", newline)
    for size in range(len("id,text"), len(text) + 1):
        monkeypatch.setattr(readers, "HEAD_SIZE", size)
        assert read_csv(create_reader(text)) == [(2, ["1", f"a{newline}b"]), (4, ["2", "c"])]


def test_a_pipe_can_be_read():
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "w", encoding="utf-16") as pipe:
        pipe.write("id,text\n1,é\n")
    with os.fdopen(read_descriptor, "rb") as pipe:
        assert read_csv(TextReader(pipe)) == [(2, ["1", "é"])]


def test_an_oversized_csv_line_is_never_split_into_rows(monkeypatch):
    monkeypatch.setattr(readers, "HEAD_SIZE", 10)
    monkeypatch.setattr(readers, "MAX_RECORD_SIZE", 10)
    with pytest.raises(CsvSyntaxError, match=r"Line 3 .* longer than"):
        read_csv(create_reader("id,text\n1,a\n" + "2," * 50))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_an_oversized_json_line_does_not_affect_the_next(monkeypatch, newline):
    monkeypatch.setattr(readers, "HEAD_SIZE", 10)
    monkeypatch.setattr(readers, "MAX_RECORD_SIZE", 20)
    reader = create_reader(newline.join(["{}", f'"{"x" * 70}"', "[3]"]))
    assert list(reader.iter_json_lines()) == [
        (1, {}),
        RejectedLine(2, readers.TOO_LONG_MESSAGE),
        (3, [3]),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('\n\n{"id": 1}', True),
        ('Usage for May\r{"@timestamp": 1}', True),
        ('id,text\n1,"Code:\n{""a"": 1}"', False),
        ("{Report}\nid,text", False),
        ('[\n  {\n    "id": 1', False),
        ("id,text\n{0198-ab},a", False),
    ],
)
def test_json_lines_are_distinguished_from_csv(text, expected):
    assert create_reader(text).is_json_lines() is expected
