import json

import pytest

import muniment
from archive.models import Access
from lineage.db.connections import independent_transaction
from lineage.models import Attempt, Organization, Prompt, Subject, Thread
from muniment.models.replays import Replay, ReplayRun
from muniment.replay import results
from tests.chat import (
    build_completion,
    build_request,
    build_system_message,
    build_user_message,
    record_exchange,
)
from tests.provider import KEY, Reply, build_text_reply
from tests.sql import dump_all_rows

SEND = ("--model", "next", "--yes")
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"z": {}, "a": {}}}}


def build_tool_call_message(arguments, id="c"):
    call = {"id": id, "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def register_prompt(text):
    return Prompt.objects.create(
        organization=Organization.objects.get(), name="p", version=2, text=text
    )


def test_the_provider_gets_the_same_body_but_for_the_model(text_tier, provider, replay):
    request = build_request(
        build_user_message("Hi \0"), tools=[TOOL], tool_choice=TOOL, vendor={"y": 1.0, "x": None}
    )
    call = record_exchange(request, "Hello there.")
    before = list(Thread.objects.values()), list(Thread.objects.get().messages.values())

    report = replay(*SEND)

    (received,) = provider.received
    assert json.dumps(received.json) == json.dumps(request | {"model": "next"})
    assert (received.path, received.headers["Authorization"]) == (
        "/v1/chat/completions",
        f"Bearer {KEY}",
    )
    assert (report["done"], report["changed"], report["failure"]) == (1, 0, None)
    original = Thread.objects.filter(parent=None)
    assert (list(original.values()), list(original.get().messages.values())) == before

    candidate = Replay.objects.get(original=call.id).candidate
    assert (candidate.purpose, candidate.thread.parent) == ("replay", original.get())
    assert list(Access.objects.values_list("action", "call_id")) == [("replay", call.id)]
    assert muniment.evidence(candidate.id).body == received.body


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("api", "body"),
    [
        (
            "openai.chat",
            {
                "messages": [
                    build_system_message("Old"),
                    build_system_message("Summary"),
                    build_user_message("Old"),
                ]
            },
        ),
        ("openai.responses", {"input": "Old", "instructions": "Old"}),
        (
            "anthropic.messages",
            {
                "messages": [build_user_message("Old")],
                "system": [{"type": "text", "text": "Old", "cache_control": {}}],
            },
        ),
    ],
)
def test_a_candidate_prompt_replaces_the_prompt_and_nothing_else(
    provider, replay, api, body, stream
):
    request = {"model": "m", "stream": stream, **body}
    with muniment.record(request, thread="t", subject="s", api=api):
        pass
    register_prompt("New")

    assert replay("--prompt", "p@2", "--yes")["done"] == 1

    head, _, tail = getattr(
        json.dumps(request), "partition" if api == "openai.chat" else "rpartition"
    )("Old")
    assert json.dumps(provider.received[0].json) == f"{head}New{tail}"
    candidate = Replay.objects.get().candidate
    assert (candidate.prompt_version, candidate.replies.get().text) == ("p@2", "Hello there.")


def test_the_plan_is_shown_and_nothing_is_sent_without_confirmation(provider, replay, capsys):
    for thread in "ab":
        record_exchange(build_request(build_user_message("Hi")), thread=thread)

    assert replay("--model", "next", "--dry-run")["tokens"] == 20
    assert "--yes" in replay("--model", "next")["failure"]
    assert "2 calls, about 20 input tokens, will go to local (127.0.0.1:" in capsys.readouterr().err
    assert "Choose a provider" in replay(*SEND, "--provider", provider.url)["failure"]
    assert not provider.received


def test_tool_calls_differ_by_name_and_arguments_alone(provider, replay):
    for thread in "ab":
        record_exchange(
            build_request(build_user_message(thread)),
            build_tool_call_message('{"x": 1, "y": 2}'),
            thread=thread,
        )
    answers = {
        "a": build_tool_call_message('{"y":2,"x":1}', id="other"),
        "b": build_tool_call_message('{"x": 3, "y": 2}'),
    }
    provider.respond = lambda received: Reply.from_json(
        build_completion(answers[received.json["messages"][0]["content"]])
    )

    replay(*SEND)

    assert dict(Replay.objects.values_list("original__thread__key", "tools_changed")) == {
        "a": False,
        "b": True,
    }
    assert len(provider.received) == 2


@pytest.mark.parametrize(
    "extra_fields",
    [
        {"tools": [{"type": "mcp", "server_label": "shop"}]},
        {"conversation": "conv_1"},
        {"previous_response_id": "resp_1"},
    ],
)
def test_a_call_that_would_act_or_be_incomplete_is_skipped(provider, replay, extra_fields):
    with muniment.record(
        {"input": "Hi", **extra_fields}, thread="t", subject="s", api="openai.responses"
    ):
        pass
    assert (replay(*SEND)["skipped"], provider.received) == (1, [])


@pytest.mark.parametrize("model", [Subject, Thread])
def test_a_restriction_is_obeyed_even_after_the_run_has_begun(provider, replay, model):
    for key in "abc":
        record_exchange(build_request(build_user_message(key)), thread=key, subject=key)
    model.objects.filter(key="a").update(restricted=True)

    def restrict_and_reply(received):
        with independent_transaction():
            model.objects.filter(key__in="bc").update(restricted=True)
        return build_text_reply(received)

    provider.enqueue(restrict_and_reply)
    report = replay(*SEND, "--concurrency", 1)

    assert (report["calls"], report["done"], report["skipped"], len(provider.received)) == (
        2,
        1,
        1,
        1,
    )


def test_replays_are_erased_with_their_subject(provider, replay, archive_dir):
    record_exchange(build_request(build_user_message("marker one")), "marker two")
    provider.respond = lambda received: build_text_reply(received, "marker three")
    replay(*SEND)
    assert "marker three" in dump_all_rows()

    muniment.erase("customer-1", reason="request", by="officer")

    assert "marker" not in dump_all_rows()
    assert not Replay.objects.exists()
    assert not [path for path in archive_dir.glob("payloads/**/*") if path.is_file()]


def test_a_refused_key_stops_the_run_and_is_not_stored(provider, replay):
    for number in range(10):
        record_exchange(build_request(build_user_message("Hi")), thread=number)
    provider.respond = Reply.from_json({"error": {"message": f"Wrong key {KEY}"}}, status=401)

    report = replay(*SEND, "--concurrency", 1)

    assert "HTTP 401" in report["failure"]
    assert report["waiting"] >= 7
    assert KEY not in dump_all_rows()
    assert Attempt.objects.filter(purpose="replay", status="error").count() == report["failed"]


@pytest.mark.parametrize("system_option", [{}, {"system": "Old"}])
def test_a_turn_keeps_its_pinned_facts_under_a_candidate_prompt(provider, replay, system_option):
    arguments = {"thread": "t", "subject": "s", "model": "gpt-4o"}
    with muniment.turn("Hi", **arguments, **system_option, pinned_facts={"paid": "82.40"}) as call:
        call.settle(build_completion("Hello"))
    register_prompt("New")

    replay("--prompt", "p", "--yes")

    *instructions, _ = (message["content"] for message in provider.received[0].json["messages"])
    assert "\n\n".join(instructions) == "New\n\nFacts to keep in mind:\n- paid: 82.40"


def test_amendments_apply_to_the_plan_the_totals_and_the_comparisons(replay):
    call = record_exchange(build_request(build_user_message("Hi")))
    record_exchange(build_request(build_user_message("Other")), thread="other")
    muniment.amend(call.id, input_tokens=900, source="billing")
    muniment.amend(call.id, input_tokens=950, source="audit")
    assert replay("--model", "next", "--dry-run")["tokens"] == 960

    run = ReplayRun.objects.get(pk=replay(*SEND)["run"])
    for candidate_id in run.replays.values_list("candidate", flat=True):
        muniment.amend(candidate_id, input_tokens=300, output_tokens=70, source="billing")

    totals = results.compute_totals(run)
    assert (totals["original_input_tokens"], totals["original_output_tokens"]) == (960, 4)
    assert (totals["candidate_input_tokens"], totals["candidate_output_tokens"]) == (600, 140)
    replays = results.select_replays(run, Thread.objects.exclude(key="other"))
    (comparison,) = results.read_comparisons(list(replays), by="officer", purpose="quality")
    assert (comparison.before.input_tokens, comparison.before.output_tokens) == (950, 2)
    assert (comparison.after.input_tokens, comparison.after.output_tokens) == (300, 70)
    assert comparison.question == "Hi"
    assert Access.objects.filter(action="read").count() == 1
