import asyncio

import pytest

import muniment
from lineage.formats import get_format
from lineage.models import Attempt, Message, Summary, Thread
from tests.chat import build_completion
from tests.sql import dump_all_rows
from tests.turns.conversation import (
    APIS,
    OPTIONS,
    THREAD,
    build_response,
    create_turn,
    get_history_texts,
    get_reasons,
    get_sent_parts,
    get_sent_texts,
    is_proven,
    make_summarizer,
    pad_text,
    settle_call,
    take_turn,
)

pytestmark = pytest.mark.usefixtures("commits")

WINDOW = {"context_window": 1000, "overflow": "window"}
SUMMARIZE = {"context_window": 1000, "overflow": "summarize"}


def record_conversation(turn_count, **options):
    """Take `turn_count` turns, each exchange slightly over 200 tokens, and return them."""
    return [
        take_turn(pad_text(f"Q{n}"), pad_text(f"A{n}"), **options) for n in range(1, turn_count + 1)
    ]


def get_sent_labels(call):
    return [text.partition(" ")[0] for text in get_sent_texts(call)]


def test_by_default_a_turn_that_does_not_fit_is_refused_and_stores_nothing():
    record_conversation(5)
    before = dump_all_rows()
    with pytest.raises(muniment.Overflow) as raised:
        take_turn("One more", context_window=1000)

    assert (raised.value.text, raised.value.budget) == ("One more", 900)
    assert dump_all_rows() == before


@pytest.mark.parametrize("overflow", ["refuse", "window", "summarize"])
def test_neither_the_prompt_nor_the_new_message_is_ever_dropped(overflow):
    options = {"context_window": 1000, "overflow": overflow, "summarizer": make_summarizer("S")}
    for message, system in [(pad_text("Q", 1000), "Be kind."), ("Hello", pad_text("Rules", 1000))]:
        with pytest.raises(muniment.Overflow):
            take_turn(message, system=system, **options)
    assert not Thread.objects.exists()


def test_a_window_keeps_the_newest_exchanges(text_tier):
    calls = record_conversation(6, system="Be kind.", **WINDOW)

    assert get_sent_labels(calls[-1]) == ["Q3", "A3", "Q4", "A4", "Q5", "A5", "Q6"]
    assert calls[-1].format.get_system_texts(calls[-1].request) == ["Be kind."]
    assert muniment.account(calls[-1].id).left_out == [1, 2, 3, 4]
    assert get_reasons(calls[-1])[4] == "window"
    assert all(map(is_proven, calls))


def test_the_output_limit_is_reserved():
    record_conversation(5)
    assert get_sent_labels(take_turn("Q6", max_tokens=700, **WINDOW)) == ["Q5", "A5", "Q6"]


def test_the_providers_count_corrects_a_low_estimate():
    counts = []
    for number in range(20):
        with create_turn(pad_text(f"Q{number}", 20), max_tokens=100, **WINDOW) as call:
            counts.append(len(str(call.request)) // 3)
            call.settle(build_completion(pad_text("A", 20), usage={"prompt_tokens": counts[-1]}))

    assert 800 < max(counts) <= 900


def test_omitted_exchanges_are_sent_again_once_they_fit():
    record_conversation(2)
    assert get_sent_labels(take_turn(pad_text("Big", 850), **WINDOW)) == ["Big"]
    assert get_sent_labels(take_turn("Q4")) == ["Q1", "A1", "Q2", "A2", "Big", "Noted.", "Q4"]


def test_retrieved_messages_outside_the_window_are_sent():
    record_conversation(6)
    muniment.edit(2, "Revised", **THREAD)
    call = take_turn("Q7", retrieved=[12, 2, 1], **WINDOW)

    assert get_sent_labels(call) == ["Q1", "Revised", "Q4", "A4", "Q5", "A5", "Q6", "A6", "Q7"]
    assert Attempt.objects.get(id=call.id).retrieved == [1, 13, 12]
    assert [get_reasons(call)[seq] for seq in (1, 2, 3, 13)] == [
        "retrieved",
        "edited",
        "window",
        "retrieved",
    ]
    assert len(get_history_texts()) == 14


def test_a_retrieved_tool_result_is_sent_as_text():
    settle_call(
        take_turn("Where?", build_response("openai.chat", tools=["a"])).answer({"a": "In Leeds"})
    )
    record_conversation(5)
    call = take_turn("Where again?", retrieved=[3], **WINDOW)

    assert call.request["messages"][0] == {"role": "user", "content": "[Result: In Leeds]"}
    assert is_proven(call)
    assert [part.kind for part in get_sent_parts(take_turn("All"))[:3]] == [
        "text",
        "tool_call",
        "tool_result",
    ]


@pytest.mark.parametrize("api", APIS)
def test_a_summary_replaces_the_oldest_exchanges(api):
    summarize = make_summarizer("SUMMARY", api=api)
    output_limit = get_format(api).build_required_output_limit(SUMMARIZE["context_window"] // 10)
    calls = record_conversation(
        6, api=api, system="Be kind.", summarizer=summarize, **SUMMARIZE, **output_limit
    )

    summary = Summary.objects.last()
    prompt, summary_block = calls[-1].format.get_system_texts(calls[-1].request)
    assert (prompt, summary_block.splitlines()[-1]) == ("Be kind.", "SUMMARY")
    assert get_sent_labels(calls[-1]) == ["Q4", "A4", "Q5", "A5", "Q6"]
    assert muniment.account(calls[-1].id).summarized == summary.get_seqs() == [1, 2, 3, 4, 5, 6]
    assert summary.written_by.purpose == "summary"
    assert muniment.evidence(summary.written_by_id).request == summarize.requests[-1]
    assert all(map(is_proven, calls))


def test_summarizing_never_enters_the_history():
    record_conversation(8, summarizer=make_summarizer("SUMMARY"), **SUMMARIZE)

    thread = Thread.objects.get(key="ticket-1")
    assert (thread.messages.count(), thread.attempts.count(), len(get_history_texts())) == (
        16,
        8,
        16,
    )
    assert "SUMMARY" not in str(take_turn("Everything fits now").request)
    assert Summary.objects.last().written_by.thread.parent == thread


def test_each_message_is_summarized_once_in_calls_that_fit():
    record_conversation(6)
    take_turn(pad_text("Huge", 2000))
    record_conversation(3)
    summarize = make_summarizer("SUMMARY")
    take_turn("Next", summarizer=summarize, **SUMMARIZE)

    inputs = [request["messages"][-1]["content"] for request in summarize.requests]
    summarized = Message.objects.filter(
        thread__parent=None, seq__in=Summary.objects.last().get_seqs()
    )
    assert "".join(inputs).count("so") - "".join(inputs).count("so far") == sum(
        message.text.count("so") for message in summarized
    )
    assert ["SUMMARY" in text for text in inputs] == [False] + [True] * (len(inputs) - 1)
    sizes = Attempt.objects.filter(purpose="summary").values_list("estimated_tokens", flat=True)
    assert max(sizes) <= 900


@pytest.mark.parametrize("change", [muniment.hide, lambda s, **w: muniment.edit(s, "New", **w)])
def test_a_summary_of_changed_text_is_never_used_again(change):
    calls = record_conversation(6, summarizer=make_summarizer("STALE"), **SUMMARIZE)
    change(1, **THREAD)
    summarize = make_summarizer("FRESH")
    call = take_turn("Q7", summarizer=summarize, **SUMMARIZE)

    assert "FRESH" in str(call.request)
    assert not any(old in str([call.request, summarize.requests]) for old in ("STALE", "Q1"))
    assert all(map(is_proven, calls))


def test_a_summary_of_another_branch_is_not_used():
    record_conversation(8)
    take_turn("Q9", summarizer=make_summarizer("EARLY", "LATE"), **SUMMARIZE)
    options = {
        "context_window": 700,
        "overflow": "summarize",
        "summarizer": make_summarizer("FRESH"),
    }
    call = settle_call(muniment.regenerate(8, **OPTIONS, **options))

    assert "FRESH" in str(call.request)
    assert "LATE" not in str([call.request, options["summarizer"].requests])


def raise_connection_error(request):
    raise ConnectionError("The provider is down.")


@pytest.mark.parametrize(
    "summarize",
    [
        raise_connection_error,
        lambda _: {"error": {"message": "No"}},
        make_summarizer(" "),
        make_summarizer(pad_text("S", 600)),
    ],
)
def test_a_failed_summary_leaves_the_history_unchanged(summarize):
    record_conversation(5)
    before = get_history_texts()
    with pytest.raises(muniment.Overflow) as raised:
        take_turn("Q6", summarizer=summarize, **SUMMARIZE)

    assert raised.value.text == "Q6"
    assert get_history_texts() == before
    assert not Summary.objects.exists()
    assert Attempt.objects.filter(purpose="summary").exclude(status="sent").count() == 1
    assert (
        get_sent_labels(take_turn("Q6", summarizer=make_summarizer("S"), **SUMMARIZE))[-1] == "Q6"
    )


def test_an_async_summarizer():
    async def summarize(request):
        return build_response("openai.chat", "SUMMARY")

    async def begin_turn():
        async with create_turn("Q6", summarizer=summarize, **SUMMARIZE) as call:
            return call

    record_conversation(5)
    assert "SUMMARY" in str(asyncio.run(begin_turn()).request)


@pytest.mark.parametrize("overflow", ["window", "summarize"])
def test_anthropics_default_limit_on_output_fits_a_small_window(overflow):
    summarize = make_summarizer("So far.", api="anthropic.messages")
    options = {"api": "anthropic.messages", "overflow": overflow, "summarizer": summarize}
    for number in range(8):
        take_turn(pad_text(f"Q{number}", 400), context_window=2000, **options)
    assert bool(summarize.requests) == (overflow == "summarize")
    for attempt in Attempt.objects.all():
        limit = muniment.evidence(attempt.id).request["max_tokens"]
        assert attempt.estimated_tokens + limit <= 2000


def test_an_output_limit_that_exceeds_the_window_is_rejected():
    with pytest.raises(muniment.InvalidRequest, match="limit on output"):
        create_turn("Hi", context_window=8000, max_tokens=8192)
