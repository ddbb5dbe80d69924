import io
import json

import ijson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import muniment
from lineage.exceptions import InvalidRequest
from lineage.models import Message, Organization, Subject, Thread
from muniment.importing import files, pipeline, readers
from muniment.importing.conversations import Conversation, ParseOptions
from muniment.importing.drafts import ImportTarget, build_draft
from tests.chat import build_assistant_message, build_system_message, build_user_message

HELLO = [build_user_message("Hi"), build_assistant_message("Hello")]
GOODBYE = [build_user_message("Bye"), build_assistant_message("Goodbye")]
EDGE_CASE_TEXTS = [
    "nul \0",
    "\\u0000",
    "half \ud83d",
    "\ude00 half",
    "\\ud83d",
    "whole 😀",
    "\u2028",
    "«0:1»",
]


def test_an_invalid_line_is_reported_and_the_rest_are_imported(run_import, capsys):
    lines = [
        json.dumps({"messages": HELLO}),
        '{"messages": [{"role": "user", "content": "secret',
        json.dumps({"messages": [build_user_message("Kept out"), {"role": "user", "content": 5}]}),
        "[" * 100_000,
        json.dumps({"messages": GOODBYE}),
    ]

    report = run_import("\n".join(lines))

    assert (report["threads"], report["messages"], report["rejected"]) == (2, 4, 3)
    assert [problem["place"] for problem in report["problems"]] == ["line 2", "line 3", "line 4"]
    assert report["failure"] == "3 conversations were rejected."
    assert "line 2: It is not valid JSON" in capsys.readouterr().err
    assert Message.objects.count() == 4


def test_conversations_without_a_subject_are_rejected_unless_anonymous(run_import):
    assert "--anonymous" in run_import([{"messages": HELLO}], subject=None)["problems"][0]["cause"]
    assert not Thread.objects.exists()

    run_import([{"messages": HELLO}], "--anonymous", subject=None)
    assert Thread.objects.get().subject is None


def test_the_files_own_subject_is_never_overridden(run_import):
    run_import([{"id": "a", "user_id": 7, "messages": HELLO}, {"id": "b", "messages": HELLO}])
    assert dict(Thread.objects.values_list("key", "subject__key")) == {"a": "7", "b": "customer-1"}


def test_a_dry_run_counts_and_writes_nothing(run_import):
    report = run_import([{"messages": HELLO}, {"messages": []}], "--dry-run")

    assert (report["threads"], report["messages"], report["rejected"]) == (1, 2, 1)
    assert not Organization.objects.exists()


@pytest.mark.parametrize("batch_size", [1, 250])
def test_conversations_without_ids_keep_their_threads_as_they_grow(
    run_import, monkeypatch, batch_size
):
    monkeypatch.setattr(pipeline, "MAX_BATCH_THREADS", batch_size)
    old = [
        {"messages": HELLO},
        {"messages": HELLO},
        {"messages": GOODBYE},
        {"messages": GOODBYE * 2},
    ]
    new = [*old[:3], {"messages": GOODBYE * 3}]

    assert [run_import(file)["messages"] for file in (old, old, new, new, old)] == [10, 0, 2, 0, 0]
    assert Thread.objects.count() == 4


def test_content_keys_are_those_of_release_0_1_0(run_import):
    """A different key would duplicate the thread when an old file is imported again."""
    record = {"messages": HELLO, "metadata": {"order_id": 7}, "created_at": "2025-03-14T09:30:00Z"}
    run_import([record, record])
    assert sorted(Thread.objects.values_list("key", flat=True)) == [
        "import-c765cabd10062c994303ae3c",
        "import-c765cabd10062c994303ae3c-2",
    ]


def test_one_id_for_two_conversations_is_refused_not_merged(run_import):
    run_import([{"id": 1, "messages": HELLO}])
    other = [{"id": 1, "title": "Other", "messages": GOODBYE}, {"id": 2, "messages": GOODBYE}]

    report = run_import(other)

    assert (report["threads"], report["rejected"]) == (1, 1)
    assert Thread.objects.get(key="1").labels == {}
    assert run_import(other, "--prefix", "old-")["threads"] == 2


def test_another_subjects_thread_and_a_restricted_one_are_left_alone(run_import):
    muniment.thread("theirs", subject="someone-else")
    muniment.thread("frozen", subject="customer-1")
    Thread.objects.filter(key="frozen").update(restricted=True)

    report = run_import([{"id": key, "messages": HELLO} for key in ("theirs", "frozen", "fine")])

    assert (report["threads"], report["rejected"]) == (1, 2)
    assert {message.thread.key for message in Message.objects.all()} == {"fine"}


def test_an_erased_conversation_does_not_come_back(run_import):
    run_import([{"id": "a", "messages": GOODBYE}, {"messages": HELLO}])
    muniment.erase("customer-1", reason="request", by="officer")

    report = run_import([{"id": "a", "messages": GOODBYE}, {"messages": HELLO + GOODBYE}])

    assert report["rejected"] == 2
    assert not Subject.objects.exists()


def test_a_tier_that_keeps_no_text_imports_none(run_import, set_tier):
    set_tier("fingerprint")
    assert "keeps no text" in run_import([{"messages": HELLO}])["failure"]
    assert not Thread.objects.exists()


def test_sharegpt_keeps_system_text_and_pairs_results_with_calls(run_import, get_messages):
    turns = [
        ("human", "Weather?"),
        ("function_call", '{"name": "weather", "arguments": {"city": "Oslo"}}'),
        ("observation", "Rain"),
        ("gpt", "It rains"),
    ]
    record = {
        "system": "Be brief",
        "conversations": [{"from": role, "value": value} for role, value in turns],
    }
    run_import(json.dumps(record, indent=2))

    assert [role for (role,) in get_messages(None, "role")] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    (call,), (result,) = Message.objects.get(seq=3).parts, Message.objects.get(seq=4).parts
    assert (call.name, call.data, result.id) == ("weather", {"city": "Oslo"}, call.id)


@pytest.mark.parametrize("serialize", [json.dumps, lambda record: json.dumps([record])])
def test_edge_case_text_is_stored_verbatim(run_import, serialize):
    messages = [build_system_message("Rules"), *map(build_user_message, EDGE_CASE_TEXTS)]
    run_import(serialize({"messages": messages, "title": "nul \0 and \ud83d"}))
    assert [message.item for message in Message.objects.all()] == messages


@pytest.mark.parametrize("serialize", [json.dumps, lambda record: json.dumps([record])])
def test_an_oversized_conversation_is_refused(run_import, monkeypatch, serialize):
    monkeypatch.setattr(readers, "MAX_RECORD_SIZE", 100_000)
    report = run_import(serialize({"messages": [build_user_message("x" * 300_000)]}))
    assert "longer than" in report["problems"][0]["cause"]


@given(
    st.lists(st.sampled_from([*EDGE_CASE_TEXTS, "\\", '"', "u"])).map("".join), st.integers(1, 20)
)
def test_an_array_reads_as_the_standard_library_would_wherever_it_is_split(text, size):
    serialized = json.dumps([text])
    source = readers.JsonSource(io.StringIO(serialized))
    (value,) = ijson.items(source, "item", buf_size=size)
    assert [source.finish_value(value)] == json.loads(serialized)


KEYS = [
    *("mapping", "chat_messages", "messages", "conversations", "message", "author", "role", "id"),
    *("content", "parts", "text", "from", "value", "sender", "created_at", "create_time", "parent"),
    *("type", "metadata", "tool_calls", "account", "uuid", "system"),
]
JSON_VALUES = st.recursive(
    st.sampled_from(
        [None, True, 0, -1.5, 1e300, "", "user", "tool", "text", "function_call", "\0"]
    ),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(KEYS), children)
    ),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(KEYS), JSON_VALUES, max_size=3))
def test_any_json_shape_is_parsed_or_rejected_without_a_crash(fields):
    message = {
        "role": "user",
        "from": "gpt",
        "sender": "human",
        "value": "x",
        "content": [],
    } | fields
    export_message = {"author": {"role": "user"}, "content": fields or {"parts": ["x"]}}
    shapes = [
        fields,
        *({key: [message]} | fields for key in ("messages", "conversations", "chat_messages")),
        {"chat_messages": [{"sender": "human", "content": [fields]}]},
        {
            "mapping": {
                "a": {"message": export_message},
                "b": {"message": export_message | fields},
                "c": fields,
            }
        },
    ]
    file = io.BytesIO("\n".join(map(json.dumps, [{"messages": HELLO}, *shapes])).encode())
    results = list(files.read_conversations(file, ParseOptions()))
    assert len(results) == len(shapes) + 1
    for result in results:
        if isinstance(result, Conversation) and result.entries:
            try:
                assert len(build_draft(result, ImportTarget("default", "ann")).messages) == len(
                    result.entries
                )
            except InvalidRequest:
                continue


def parse_record(record):
    (conversation,) = files.read_conversations(
        io.BytesIO(json.dumps(record).encode()), ParseOptions()
    )
    return conversation


def test_sharegpt_pairs_parallel_calls_with_their_results_in_order():
    turns = [
        {"from": "function_call", "value": '[{"name": "a"}, {"name": "b"}]'},
        *({"from": "observation", "value": name} for name in "ab"),
    ]
    calls, *results = (entry.item for entry in parse_record({"conversations": turns}).entries)

    names = {call["id"]: call["function"]["name"] for call in calls["tool_calls"]}
    assert [names[result["tool_call_id"]] for result in results] == ["a", "b"]


def test_openais_tool_calls_survive_under_sharegpts_key():
    messages = [
        build_assistant_message(None) | {"tool_calls": [{"id": "c", "function": {"name": "f"}}]},
        {"role": "tool", "content": "42", "tool_call_id": "c"},
    ]
    assert [entry.item for entry in parse_record({"conversations": messages}).entries] == messages


@pytest.mark.parametrize(
    "names",
    [
        {"user": {"id": "ann"}},
        {"user_id": None, "metadata": {"user_id": "ann"}},
        {"subject": "Late refund", "user": "ann"},
    ],
)
def test_the_person_is_found_wherever_the_file_names_them(names):
    assert parse_record({"messages": HELLO, **names}).subject == "ann"
