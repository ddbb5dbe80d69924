import pytest

import muniment
from tests.turns.conversation import (
    APIS,
    THREAD,
    build_response,
    create_turn,
    get_reasons,
    get_sent_texts,
    is_proven,
    settle_call,
    take_turn,
)

pytestmark = pytest.mark.usefixtures("commits")

parametrize_api = pytest.mark.parametrize("api", APIS)


def get_texts_without_reasoning(call):
    return [text for text in get_sent_texts(call) if text != "rs_1"]


@parametrize_api
def test_a_tool_loop(api):
    first = take_turn(
        "Where is 7?", build_response(api, tools=["a", "b"]), api=api, system="Be kind."
    )
    assert [(c.id, c.name, c.data) for c in first.tool_calls] == [
        ("a", "look_up", {"order": 7}),
        ("b", "look_up", {"order": 7}),
    ]
    second = settle_call(first.answer({"a": "Lost", "b": {"ville": "Orléans"}}), "Sorry.")
    third = take_turn("Why?", api=api)

    assert not second.tool_calls
    assert second.format.get_system_texts(second.request) == ["Be kind."]
    results = ["Lost", '{"ville": "Orléans"}']
    assert get_texts_without_reasoning(third) == [
        "Where is 7?",
        "a",
        "b",
        *results,
        "Sorry.",
        "Why?",
    ]
    assert ("rs_1" in get_sent_texts(third)) == (api == "openai.responses")
    assert all(map(is_proven, [first, second, third]))
    assert muniment.evidence(second.id).attempt.source.text == "Where is 7?"


def test_results_may_come_from_another_request_and_be_retried():
    take_turn("Where is 7?", build_response("openai.chat", tools=["a"]))
    with create_turn(tool_results={"a": "Lost"}):
        pass

    assert get_sent_texts(take_turn(None, tool_results={"a": "Lost"})) == [
        "Where is 7?",
        "a",
        "Lost",
    ]
    with pytest.raises(muniment.Conflict, match="no pending tool call"):
        take_turn(None, tool_results={"a": "Lost"})


def test_every_tool_call_requires_exactly_one_result():
    call = take_turn("Where is 7?", build_response("openai.chat", tools=["a", "b"]))
    for results in ({"a": "Lost"}, {"a": "Lost", "b": "Lost", "c": "Lost"}):
        with pytest.raises(muniment.InvalidRequest, match="one result for each"):
            settle_call(call.answer(results))


def test_a_pending_tool_call_holds_the_lease():
    call = take_turn("Where is 7?", build_response("openai.chat", tools=["a"]))
    with pytest.raises(muniment.Conflict):
        take_turn("Hello?", conflict="refuse")
    settle_call(call.answer({"a": "Lost"}))

    assert get_sent_texts(take_turn("Hello?", conflict="refuse"))[1:3] == ["a", "Lost"]


@parametrize_api
def test_an_unanswered_tool_call_is_omitted(api):
    abandoned = take_turn("Where is 7?", build_response(api, tools=["a"]), api=api, lease=0.05)
    call = take_turn("Hello?", api=api)

    assert get_sent_texts(call) == ["Where is 7?", "Hello?"]
    assert get_reasons(call)[2] == "incomplete"
    with pytest.raises(muniment.Conflict, match="no pending tool call"):
        settle_call(abandoned.answer({"a": "Lost"}))


@parametrize_api
def test_hiding_a_tool_result_also_omits_its_call(api):
    first = take_turn("Where is 7?", build_response(api, tools=["a"]), api=api)
    settle_call(first.answer({"a": "Lost"}), "Sorry.")
    result = next(m for m in muniment.history(**THREAD) if m.role == "tool")
    muniment.hide(result.seq, **THREAD)

    assert get_sent_texts(take_turn("Why?", api=api)) == ["Where is 7?", "Sorry.", "Why?"]


def test_a_provider_may_reuse_a_tool_call_id():
    tool_call_response = build_response("openai.chat", tools=["call_0"])
    call = settle_call(
        take_turn("Where is 7?", tool_call_response).answer({"call_0": "Wait"}), tool_call_response
    )
    call = settle_call(call.answer({"call_0": "Wait"}))

    assert get_sent_texts(call) == ["Where is 7?", "call_0", "Wait", "call_0", "Wait"]
