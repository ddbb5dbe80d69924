import io
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from lineage.models import Message, Thread
from muniment.importing import files
from muniment.importing.conversations import ParseOptions

TABLE = """id,conversation_id,user_id,role,content,created_at
4,t-1,ann,assistant,"It is ""on its way"".
82,40; soon",2025-03-14 09:32:00
2,t-2,bob,user,Hello,2025-03-14 09:31:00
1,t-1,ann,user,"Où est ma commande, Zoë?",2025-03-14 09:30:00
"""
T1_MESSAGES = [
    ("user", "Où est ma commande, Zoë?"),
    ("assistant", 'It is "on its way".\n82,40; soon'),
]
FIRST_TIMESTAMP = datetime(2025, 3, 14, 9, 30, tzinfo=UTC)


@pytest.fixture(autouse=True)
def utc_time_zone(settings):
    settings.TIME_ZONE = "UTC"


def read_table(content):
    """Return the parsed conversations, without their line numbers."""
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    return [
        replace(result, location="") for result in files.read_conversations(file, ParseOptions())
    ]


def build_table_with_time(time):
    return f"thread,role,content,time\nt,user,Hi,{time}\n"


def test_interleaved_rows_become_threads_in_order_of_time(run_import, get_messages):
    report = run_import(TABLE, subject=None)

    assert (report["threads"], report["messages"], report["failure"]) == (2, 3, None)
    assert get_messages("t-1") == T1_MESSAGES
    thread = Thread.objects.get(key="t-1")
    assert (thread.subject.key, thread.created_at) == ("ann", FIRST_TIMESTAMP)
    assert thread.active_at == FIRST_TIMESTAMP.replace(minute=32)


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode("utf-8-sig"),
        TABLE.encode("utf-16"),
        TABLE.replace("00\n", "00\r\n").replace("_at\n", "_at\r\n"),
        "Messages, March\n\n" + TABLE + ",,,,,\n\n",
        TABLE.replace("conversation_id,user_id", "Conversation ID, User-Id"),
        TABLE + "(3 rows)\n",
        "sep=,\n" + TABLE,
        TABLE.replace("created_at", "date,time").replace("-14 ", "-14,"),
        TABLE.replace(",user,", ", Customer ,").replace("assistant", "BOT"),
    ],
)
def test_common_file_variants_give_the_same_result(content):
    assert read_table(content) == read_table(TABLE)


@pytest.mark.parametrize("delimiter", ";\t|")
def test_the_delimiter_is_recognised(delimiter):
    (conversation,) = read_table("thread~role~content\nt~user~One, two\n".replace("~", delimiter))
    assert conversation.entries[0].item == {"role": "user", "content": "One, two"}


def test_another_encoding_is_refused_until_it_is_named(run_import, get_messages):
    assert "Line 5" in run_import(TABLE.encode("cp1252"))["failure"]
    assert not Thread.objects.exists()
    run_import(TABLE.encode("cp1252"), "--encoding", "cp1252")
    assert get_messages("t-1") == T1_MESSAGES


def test_columns_and_roles_can_be_mapped(run_import, get_messages):
    table = "case,kind,words\nt,1,Hi\nt,2,NULL\n"
    columns = ["--column", "thread=case", "--column", "role=kind", "--column", "content=words"]

    assert "--column" in run_import(table)["failure"]
    assert "--role '1=user'" in run_import(table, *columns)["problems"][0]["cause"]
    run_import(table, *columns, "--role", "1=user", "--role", "2=assistant")
    assert get_messages() == [("user", "Hi"), ("assistant", "NULL")]


@pytest.mark.parametrize(
    "time",
    [
        "2025-03-14T10:30:00+01:00",
        "2025-03-14 09:30:00+00",
        "1741944600",
        "1741944600000",
        "45730.3958333",
        "14.03.2025 09:30",
        "3/14/2025 9:30 AM",
        "14/3/2025 9:30:00",
        "2025-03-14 09:30:00 UTC",
        "20250314093000",
        "202503140930",
        "Fri Mar 14 2025 10:30:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_timestamps_are_parsed_in_common_notations(time):
    assert read_table(build_table_with_time(time))[0].entries[0].created_at == FIRST_TIMESTAMP


def test_a_time_zone_can_be_named(run_import):
    run_import(build_table_with_time("2025-03-14 10:30"), "--timezone", "Europe/Paris")
    assert Message.objects.get().created_at == FIRST_TIMESTAMP


def test_an_ambiguous_date_is_never_guessed(run_import):
    assert (
        "--day-first"
        in run_import(build_table_with_time("01/02/2025 09:30"))["problems"][0]["cause"]
    )
    run_import(build_table_with_time("01/02/2025 09:30"), "--day-first")
    assert Message.objects.get().created_at.month == 2


@pytest.mark.parametrize(
    "time", ["soon", "Monday", "09:30", "March 3", "2025-03-14 09:30 CST", "12.5", "2025", "360000"]
)
def test_an_incomplete_or_implausible_time_is_rejected(time):
    assert "Write it as" in read_table(build_table_with_time(time))[0].cause


def test_parents_make_branches_and_tool_calls_survive(run_import, get_messages):
    call = '"[{""id"":""c"",""function"":{""name"":""f"",""arguments"":""{}""}}]"'
    run_import(
        "id,parent_id,thread,role,content,tool_calls,tool_call_id\n"
        f"1,,t,user,Hi,,\n2,1,t,assistant,,{call},\n3,2,t,tool,42,,c\n"
        "4,1,t,assistant,Again,\\N,\n5,4,t,user,Thanks,,\n6,,t,user,Hi there,,\n"
    )

    assert [follows for (follows,) in get_messages("t", "follows")] == [None, 1, 2, 1, 4, None]
    (tool_call,), (result,) = Message.objects.get(seq=2).parts, Message.objects.get(seq=3).parts
    assert (tool_call.kind, tool_call.name, result.id, result.text) == ("tool_call", "f", "c", "42")


def test_an_invalid_row_rejects_its_conversation(run_import):
    report = run_import(TABLE + "5,t-1,ann,user,Not, quoted,2025-03-14 09:40:00\n")

    assert report["problems"] == [{"place": "line 6", "cause": "The row has 7 cells, not 6."}]
    assert [thread.key for thread in Thread.objects.all()] == ["t-2"]


def test_an_unclosed_quote_cannot_merge_other_subjects_rows(run_import):
    report = run_import('thread,role,content\na,user,"Hi\nb,user,Private\n')
    assert "Line 2 is not valid CSV" in report["failure"]
    assert not Thread.objects.exists()


def test_a_later_dump_continues_the_thread_even_if_it_repeats_words(run_import, get_messages):
    header = "thread,role,content,time\n"
    run_import(header + "t,user,yes,2025-03-01\nt,assistant,Sure?,2025-03-02\n")
    later = header + "t,user,yes,2025-03-03\nt,assistant,Done,2025-03-04\n"

    assert [run_import(later)["messages"] for _ in range(2)] == [2, 0]
    assert get_messages("t", "text", "follows") == [
        ("yes", None),
        ("Sure?", 1),
        ("yes", 2),
        ("Done", 3),
    ]


def test_the_subject_comes_from_user_rows_and_must_be_unique():
    table = "thread,user_id,role,content\nt,ann,user,Hi\nt,bot-1,assistant,Hello\n"
    assert read_table(table)[0].subject == "ann"
    assert "more than one subject" in read_table(table + "t,bob,user,Me too\n")[0].cause


def get_texts_and_parents(conversation):
    return [(entry.item["content"], entry.parent) for entry in conversation.entries]


def test_rows_that_share_a_minute_keep_their_order_when_the_newest_is_first():
    (conversation,) = read_table(
        "thread,role,content,time\nt,user,3,2025-03-14 09:31\n"
        "t,assistant,2,2025-03-14 09:30\nt,user,1,2025-03-14 09:30\n"
    )
    assert get_texts_and_parents(conversation) == [("1", None), ("2", 0), ("3", 1)]


@pytest.mark.parametrize("parents", [("0", "0", "0"), ("", "1.0", "2.0"), ("0", "1", "0")])
def test_parents_as_tables_and_pandas_write_them_do_not_break_the_chain(parents):
    table = "id,parent_id,thread,user_id,role,content\n"
    table += "1,{},t,7.0,user,a\n2,{},t,,bot,b\n3,{},t,7.0,user,c\n"
    (conversation,) = read_table(table.format(*parents))
    assert (get_texts_and_parents(conversation), conversation.subject) == (
        [("a", None), ("b", 0), ("c", 1)],
        "7",
    )


@pytest.mark.parametrize("keys", ["1.23457E+18,ann", "t,1.23457E+18"])
def test_ids_that_a_spreadsheet_rounded_cannot_merge_people(keys):
    assert "rounded" in read_table(f"thread,user_id,role,content\n{keys},user,Hi\n")[0].cause


def test_a_topic_is_not_taken_for_a_person(run_import):
    table = "thread,Subject,role,content\nt,Late refund,user,Hi\n"

    assert "--column title=subject" in run_import(table)["problems"][0]["cause"]
    run_import(table, "--column", "title=subject")
    thread = Thread.objects.get()
    assert (thread.subject.key, thread.labels) == ("customer-1", {"title": "Late refund"})
    assert run_import(table, "--column", "subject=subject", "--prefix", "x")["threads"] == 1


def test_psql_aligned_output_is_refused(run_import):
    table = " thread | role | content \n--------+------+---------\n t      | user | Hi     +\n"
    assert "psql --csv" in run_import(table)["failure"]


def test_a_byte_order_mark_overrides_the_encoding_option(run_import, get_messages):
    run_import(TABLE.encode("utf-8-sig"), "--encoding", "cp1252")
    assert get_messages("t-1") == T1_MESSAGES
