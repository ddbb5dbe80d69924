import io
import json
import re
import tracemalloc
from zipfile import BadZipFile, ZipFile

import pytest

import muniment
from archive import requests, retention
from archive.models import Access
from lineage.models import Summary, Thread
from tests.chat import build_request, build_system_message, build_user_message, record_exchange
from tests.erasure.scenarios import (
    erase,
    place_hold,
    record_conversation,
    record_side_thread,
    run_upkeep,
)
from tests.sql import run_sql

pytestmark = pytest.mark.usefixtures("commits")


def read_export(subject):
    with ZipFile(io.BytesIO(b"".join(muniment.export(subject, by="clerk")))) as bundle:
        return json.loads(bundle.read("data.json")), bundle.read("index.html").decode()


def test_an_export_contains_all_of_the_subjects_data_and_no_other(advance_clock):
    record_conversation("ann", "expired")
    retention.sign_schedule(by="dpo", payload_days=90, text_days=10)
    advance_clock(days=11)
    run_upkeep()
    request = build_request(
        build_system_message("The customer is Ann Lee"), build_user_message("Where is my refund?")
    )
    call = record_exchange(
        request, "On its way.", subject="ann", subject_labels={"email": "a@example.com"}
    )
    muniment.amend(call.id, source="billing", cost=3)
    Summary.objects.create(thread=Thread.objects.get(), text="Wants a refund", runs=[1, 2])
    place_hold("ann", reason="Privileged advice")
    record_conversation("zq-bob")

    data, page = read_export("ann")

    [thread] = data["threads"]
    assert data["subject"]["labels"] == {"email": "a@example.com"}
    assert [message["text"] for message in thread["messages"]] == [
        "Where is my refund?",
        "On its way.",
    ]
    assert [each["id"] for each in thread["calls"]] == [str(call.id)]
    assert thread["amendments"][0]["facts"] == {"cost": 3}
    assert [stub["thread_key"] for stub in data["expired_calls"]] == ["expired"]
    assert (data["providers"], data["retention"]["text_days"]) == ({"openai": 2}, 10)
    for text in (json.dumps(data), page):
        for expected in ("Ann Lee", "Where is my refund?", "Wants a refund", "a@example.com"):
            assert expected in text
        assert "zq-bob" not in text
        assert "Privileged" not in text
    assert Access.objects.get(action="export").by == "clerk"


def test_markup_and_special_characters_are_escaped():
    special_text = '<script>alert(1)</script> \0 \\u0000 \\\ud83d "é" 😀'
    images = ["https://example.com/pixel.png", 'data:image/png;base64,AA" onerror="x']
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in images]
    record_exchange(
        build_request(build_user_message(special_text), build_user_message(parts)),
        special_text,
        thread="<b>",
        subject="ann",
    )

    data, page = read_export("ann")

    first, second, reply = data["threads"][0]["messages"]
    assert first["text"] == reply["as_written"]["content"] == special_text
    assert second["as_written"]["content"] == parts
    for markup in ("<script", "<b>", 'src="http', '" onerror', "\0"):
        assert markup not in page


def test_memory_does_not_grow_with_the_export():
    def measure_peak_memory(messages):
        thread = muniment.thread(f"thread-{messages}", subject=f"person-{messages}")
        run_sql(
            """
            INSERT INTO lineage_message (thread_id, seq, role, text, created_at)
            SELECT %s, n, 'user', repeat(md5(n::text), 300), now() FROM generate_series(1, %s) n
            """,
            thread.id,
            messages,
        )
        tracemalloc.start()
        for _ in muniment.export(thread.subject, by="clerk"):
            pass
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert measure_peak_memory(1500) < 2 * measure_peak_memory(150)


def test_an_export_interrupted_by_an_erasure_is_an_invalid_zip(monkeypatch):
    record_conversation("ann")
    monkeypatch.setattr("archive.export.CHUNK_BYTES", 1)
    chunks = muniment.export("ann", by="clerk")
    received = [next(chunks)]
    erase("ann")

    with pytest.raises(muniment.Erased):
        received.extend(chunks)
    with pytest.raises(BadZipFile):
        ZipFile(io.BytesIO(b"".join(received)))


def test_restrictions_and_requests_on_single_threads_are_listed():
    record_conversation("ann", "main")
    record_side_thread("main", "replay")
    record_conversation("bob")
    main = Thread.objects.get(key="main")
    imported = Thread.objects.create(organization=main.organization, key="imported")
    early_request = requests.receive(thread="imported", reason="Filed early", by="dpo")
    record_conversation("ann", "imported")
    side_request = requests.receive(thread="replay", reason="A card number", by="dpo")
    muniment.release(muniment.restrict("ann", reason="Objection", by="dpo"), by="dpo")
    muniment.restrict(thread="replay", reason="Accuracy contested", by="dpo")
    muniment.restrict(thread="bob-chat", reason="zq-bob", by="dpo")
    requests.receive(thread="bob-chat", reason="zq-bob", by="dpo")

    data, page = read_export("ann")

    assert [
        (each["reason"], each["thread_id"], each["thread_key"], bool(each["released_at"]))
        for each in data["restrictions"]
    ] == [("Objection", None, None, True), ("Accuracy contested", str(main.id), "main", False)]
    assert [(each["id"], each["thread_id"]) for each in data["requests"]] == [
        (str(early_request.id), str(imported.id)),
        (str(side_request.id), str(side_request.thread_id)),
    ]
    assert [each["text"] for each in data["reasons"]] == ["Filed early", "A card number"]
    assert re.search("The conversation <bdi>main</bdi>, from .*Accuracy contested", page)
    assert re.search("All of your data, from .* until .*Objection", page)
    assert page.count("Request for erasure") == 2
    assert "zq-bob" not in json.dumps(data) + page


def test_calls_have_their_amended_usage():
    [call] = record_conversation("ann")
    muniment.amend(call.id, source="billing", input_tokens=950)

    [exported_call] = read_export("ann")[0]["threads"][0]["calls"]

    assert exported_call["input_tokens"] == muniment.evidence(call.id).usage.input_tokens == 950
