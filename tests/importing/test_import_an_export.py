import io
import json
import zipfile

import pytest

import muniment
from lineage.exceptions import InvalidRequest
from lineage.models import Message, Subject, Thread
from muniment.importing import files
from muniment.importing.conversations import ParseOptions


def build_node(parent, role, time, recipient="all", **content):
    message = {"author": {"role": role}, "create_time": time, "recipient": recipient}
    return {"parent": parent, "message": message | {"content": {"content_type": "text"} | content}}


def build_chatgpt_export(**extra_nodes):
    mapping = {
        "b": build_node("q", "assistant", 1.7e9 + 3, parts=["Second try"]),
        "root": {"parent": None, "message": None},
        "hidden": build_node("root", "system", None, parts=[""]),
        "q": build_node("hidden", "user", 1.7e9 + 1, parts=["Tell me a joke"]),
        "a": build_node("q", "assistant", 1.7e9 + 2, parts=["First try"]),
    }
    return json.dumps([{"id": "g", "title": "Jokes " * 99, "mapping": mapping | extra_nodes}])


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_regenerated_replies_are_branches_and_empty_nodes_are_counted(run_import, get_messages):
    report = run_import(build_chatgpt_export())

    assert (report["messages"], report["empty"]) == (3, 1)
    assert get_messages("g", "text", "follows") == [
        ("Tell me a joke", None),
        ("First try", 1),
        ("Second try", 1),
    ]
    assert Thread.objects.get().labels["title"].startswith("Jokes Jokes")


def test_a_newer_export_adds_only_what_is_new(run_import, get_messages):
    run_import(build_chatgpt_export())
    duplicate = build_node("q", "assistant", 1.7e9 + 4, parts=["First try"])
    newer = build_chatgpt_export(c=duplicate, d=build_node("a", "user", 1.7e9 + 5, parts=["Ha"]))

    report = run_import(newer)

    assert (report["threads"], report["extended"], report["messages"]) == (0, 1, 2)
    assert get_messages("g", "text", "follows")[3:] == [("First try", 1), ("Ha", 2)]
    assert run_import(newer)["messages"] == run_import(build_chatgpt_export())["messages"] == 0


def test_chatgpts_tools_files_and_instructions_survive(run_import):
    image = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://file-1"}
    run_import(
        build_chatgpt_export(
            c=build_node("b", "user", 1.7e9 + 4, parts=[image, "Plot it"]),
            d=build_node("c", "assistant", 1.7e9 + 5, "python", content_type="code", text="plot()"),
            e=build_node("d", "tool", 1.7e9 + 6, content_type="execution_output", text="Done"),
            f=build_node(
                "e", "user", 1.7e9 + 7, content_type="user_editable_context", user_profile="Terse"
            ),
        )
    )

    upload, call, result, context = Message.objects.filter(seq__gt=3)
    assert [(part.kind, part.text or part.id) for part in upload.parts] == [
        ("text", "Plot it"),
        ("file", "file-1"),
    ]
    assert (call.parts[0].name, call.parts[0].data) == ("python", "plot()")
    assert (result.role, result.text, result.parts[0].id) == ("tool", "Done", call.parts[0].id)
    assert (context.role, context.text) == ("system", "Terse")


def test_parents_that_form_a_loop_are_refused(run_import):
    looped = build_chatgpt_export(
        x=build_node("y", "user", None, parts=["x"]), y=build_node("x", "user", None, parts=["y"])
    )
    assert "loop" in run_import(looped)["problems"][0]["cause"]


def test_claude_messages_are_sorted_and_tool_loops_are_split(run_import, get_messages):
    blocks = [
        {"type": "tool_use", "name": "search", "input": {"q": "x"}, "start_timestamp": None},
        {"type": "tool_result", "content": [{"type": "text", "text": "Found"}]},
        {"type": "text", "text": "Here", "citations": []},
    ]
    upload = {"file_name": "a.txt", "extracted_content": "The contract"}
    messages = [
        {"sender": "assistant", "content": blocks, "text": "Here", "created_at": "2025-01-02"},
        {"sender": "human", "text": "Find", "attachments": [upload], "created_at": "2025-01-01"},
    ]
    run_import(
        json.dumps([{"uuid": "c", "account": {"uuid": "acc"}, "chat_messages": messages}]),
        subject=None,
    )

    assert [role for (role,) in get_messages("c", "role")] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    question, call, result, _ = Message.objects.all()
    assert "The contract" in json.dumps(question.item)
    assert call.parts[0].id == result.parts[0].id != ""
    assert Subject.objects.get().key == "acc"


def test_the_zip_as_downloaded_names_its_owner(run_import):
    members = {
        "export/conversations.json": build_chatgpt_export(),
        "export/user.json": json.dumps({"id": "user-9", "email": "ann@example.com"}),
        "__MACOSX/export/._conversations.json": b"\0\5",
        "export/message_feedback.json": "[{}]",
    }

    assert run_import(build_zip(members), subject=None)["failure"] is None
    subject = Subject.objects.get()
    assert (subject.key, subject.labels) == ("user-9", {"email": "ann@example.com"})


@pytest.mark.parametrize(
    ("build_content", "cause"),
    [
        (lambda: build_zip({"conversations.json": "[" + " " * 20_000_000}), "200 times"),
        (lambda: build_zip({"conversations.json": build_chatgpt_export()})[:-30], "damaged"),
        (lambda: build_zip({"xl/workbook.xml": "<x/>"}), "no JSON or CSV"),
        (lambda: b"", "empty"),
        (lambda: b"%PDF-1.7\n\xff\xfe\0", "not JSON"),
    ],
)
def test_an_unusable_file_is_refused_with_its_cause(build_content, cause):
    with pytest.raises(InvalidRequest, match=cause):
        list(files.read_conversations(io.BytesIO(build_content()), ParseOptions()))


def test_a_truncated_file_keeps_earlier_conversations_and_quotes_nothing(run_import):
    report = run_import(build_chatgpt_export()[:-1] + ', {"id": "h", "mapping": {"secret')

    assert (report["threads"], report["problems"][0]["place"]) == (1, "conversation 2")
    assert "secret" not in json.dumps(report)


@pytest.mark.parametrize(
    ("name", "threads", "messages", "empty"),
    [
        ("agent.jsonl", 21, 824, 0),
        ("chatgpt_conversations.json", 2, 15, 2),
        ("claude_conversations.json", 3, 26, 0),
        ("function_calling.jsonl", 100, 300, 0),
        ("multilingual.jsonl", 34, 333, 0),
        ("sharegpt.json", 61, 422, 0),
        ("support.jsonl", 151, 2488, 0),
        ("toy_chat_fine_tuning.jsonl", 5, 19, 0),
    ],
)
def test_real_files_import_completely_and_idempotently(
    run_import, data, name, threads, messages, empty
):
    first, second = run_import(data / name), run_import(data / name)

    assert (first["empty"], first["failure"]) == (empty, None)
    assert (second["unchanged"], second["messages"]) == (threads, 0)
    assert (Thread.objects.count(), Message.objects.count()) == (threads, messages)


@pytest.mark.parametrize(("current", "reply"), [("a", "First try"), ("b", "Second try")])
def test_the_branch_that_was_on_screen_is_the_current_one(run_import, current, reply):
    run_import(
        build_chatgpt_export().replace('"id": "g"', f'"id": "g", "current_node": "{current}"')
    )
    assert muniment.history(thread="g", subject="customer-1")[-1].text == reply


def test_an_unreadable_zip_member_does_not_affect_the_others(run_import):
    report = run_import(
        build_zip({"a.json": build_chatgpt_export(), "b.csv": "sku,price\n", "c.json": "[]"})
    )
    assert (report["threads"], [problem["place"] for problem in report["problems"]]) == (
        1,
        ["b.csv"],
    )
