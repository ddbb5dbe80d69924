"""Each wire format parses real traffic, normalizes resent replies, and tolerates arbitrary JSON."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lineage.exceptions import InvalidRequest
from lineage.formats import FORMATS, Part, Usage, find_format_by_path, get_format

CHAT, RESPONSES, MESSAGES = FORMATS.values()
parametrize_format = pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)


def accumulate_events(format, events):
    accumulator = format.create_accumulator()
    for event in events:
        accumulator.add_event(event)
    return accumulator


def parse_events(exchange):
    lines = [line[5:].strip() for line in exchange["response"].split("\n") if line[:5] == "data:"]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def get_response(exchange):
    if "event-stream" not in exchange["content_type"]:
        return json.loads(exchange["response"])
    return accumulate_events(get_format(exchange["api"]), parse_events(exchange)).build_response()


def build_chunk(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


@pytest.fixture
def exchanges(data):
    with (data / "exchanges.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def test_every_recorded_exchange_is_parsed(exchanges):
    failed_statuses = []
    for exchange in exchanges:
        format, request = get_format(exchange["api"]), exchange["request"]
        assert find_format_by_path(exchange["path"]) is format
        format.validate_request(request)
        items = request[format.items_key]
        for index, item in enumerate([items] if isinstance(items, str) else items):
            format.validate_item(item, index)
        parsed = format.parse_response(get_response(exchange))
        if parsed.error:
            assert "format" not in parsed.error
            failed_statuses.append(exchange["status"])
            continue
        assert parsed.replies
        assert parsed.model
        for reply in parsed.replies:
            assert format.get_role(reply) == "assistant"
            assert format.get_parts(format.as_input(reply)) == format.get_parts(reply)
    assert sorted(failed_statuses) == [200, 400, 400, 400, 401, 401, 404, 404, 429, 429, 429]


def test_responses_deltas_accumulate_to_the_final_event(exchanges):
    streams = [
        parse_events(exchange)
        for exchange in exchanges
        if exchange["api"] == RESPONSES.name and "event-stream" in exchange["content_type"]
    ]
    assert len(streams) == 6
    for events in streams:
        truncated = accumulate_events(
            RESPONSES, [event for event in events[:-1] if ".done" not in event["type"]]
        )
        assert not truncated.is_complete
        assert [RESPONSES.get_parts(item) for item in truncated.build_response()["output"]] == [
            RESPONSES.get_parts(item) for item in events[-1]["response"]["output"]
        ]


@pytest.mark.parametrize(
    ("format", "reply", "echo"),
    [
        (
            CHAT,
            {"role": "assistant", "content": "Hi", "refusal": None, "reasoning": "Greet."},
            {"content": [{"type": "text", "text": "Hi", "cache_control": {}}], "role": "assistant"},
        ),
        (
            CHAT,
            {"content": None, "tool_calls": [{"id": "c", "function": {"arguments": '{"a": 1}'}}]},
            {"content": "", "tool_calls": [{"function": {"arguments": '{"a":1}'}, "id": "c"}]},
        ),
        (
            RESPONSES,
            {
                "id": "msg_1",
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": "Hi", "annotations": []}],
            },
            {"role": "assistant", "content": "Hi"},
        ),
        (
            RESPONSES,
            {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"q": "x"}},
            {"type": "web_search_call", "action": {"q": "x", "sources": None}},
        ),
        (
            MESSAGES,
            {"content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Hi"}]},
            {"content": "Hi"},
        ),
    ],
)
def test_a_resent_reply_has_the_same_parts(format, reply, echo):
    assert [
        part for part in format.get_parts(reply) if part.kind != "reasoning"
    ] == format.get_parts(echo)


@parametrize_format
def test_a_tool_result_is_not_a_user_message(format):
    result = format.build_tool_result("call_1", "42")
    assert format.get_role(result) == "tool"
    assert format.get_parts(result) == [Part("tool_result", "42", id="call_1")]
    assert format.get_parts(format.build_tool_result("call_1", "")) == [
        Part("tool_result", id="call_1")
    ]


@parametrize_format
def test_a_built_request_round_trips(format):
    items = [format.build_message("user", "Hi")]
    request = format.build_request("m", ["Be kind.", "So far: nothing."], items, {"top_p": 1})
    format.validate_request(request)
    assert format.get_system_texts(request) == ["Be kind.", "So far: nothing."]
    changed = format.replace_system_text(request, "Be brief.")
    assert changed == format.build_request("m", ["Be brief."], items, {"top_p": 1})
    assert list(changed) == list(request)
    assert "Sorry" in format.parse_response(format.build_error_body(400, "Sorry")).error


def test_cached_tokens_are_counted_once():
    openai = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}}
    anthropic = {
        "input_tokens": 60,
        "cache_read_input_tokens": 900,
        "cache_creation_input_tokens": 40,
    }
    assert CHAT.parse_response({"usage": openai}).usage == Usage(1000, None, 900, None)
    assert MESSAGES.parse_response({"usage": anthropic}).usage == Usage(1000, None, 900, 40)


@parametrize_format
@pytest.mark.parametrize("number", [-1, 2**53, 1.5, "7", True, None, float("nan")])
def test_an_invalid_count_is_unknown(format, number):
    counts = dict.fromkeys(["prompt_tokens", "input_tokens", "output_tokens"], number)
    assert format.parse_response({"usage": counts}).usage == Usage()


def test_interleaved_tool_calls_are_not_merged():
    def build_fragment(index, text, **initial_fields):
        call = {"index": index, "function": {"arguments": text, **initial_fields}}
        return build_chunk(tool_calls=[call | ({"id": f"c{index}"} if initial_fields else {})])

    events = [
        build_chunk(role="assistant", content=" "),
        build_fragment(0, '{"sku"', name="stock"),
        build_fragment(1, '{"zip":', name="ship"),
        build_fragment(0, ":1}"),
        build_fragment(1, '"9"}'),
    ]
    assert accumulate_events(CHAT, events).build_response()["choices"][0]["message"] == {
        "role": "assistant",
        "content": " ",
        "tool_calls": [
            {"id": "c0", "function": {"name": "stock", "arguments": '{"sku":1}'}},
            {"id": "c1", "function": {"name": "ship", "arguments": '{"zip":"9"}'}},
        ],
    }


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_parallel_calls_without_distinct_indexes_are_not_merged(index):
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in "ab"]
    accumulator = accumulate_events(
        CHAT, [build_chunk(tool_calls=[call | index]) for call in calls]
    )
    assert accumulator.build_response()["choices"][0]["message"]["tool_calls"] == calls


def test_a_surrogate_pair_split_between_chunks_is_joined():
    accumulator = accumulate_events(
        CHAT, [build_chunk(content=half) for half in ("\ud83d", "\ude00", "\ud83d")]
    )
    assert accumulator.build_response()["choices"][0]["message"]["content"] == "😀\ud83d"


def test_provider_held_input_is_described():
    request = {
        "previous_response_id": "resp_1",
        "input": [
            {"id": "msg_1"},
            {"role": "user", "content": [{"type": "input_file", "file_id": "file-1"}]},
        ],
    }
    assert RESPONSES.get_previous_response_id(request) == "resp_1"
    assert RESPONSES.describe_provider_held_input(request) == [
        "the input and output of response resp_1",
        "the stored item msg_1",
        "the file file-1",
    ]


@pytest.mark.parametrize("path", ["/v1/threads/t/messages", "/v1/messages/count_tokens", "/"])
def test_other_endpoints_have_no_format(path):
    assert find_format_by_path(path) is None


def test_an_unknown_api_lists_the_choices():
    with pytest.raises(InvalidRequest, match=r"openai\.chat, openai\.responses, anthropic"):
        get_format("gemini")


KEYS = """
    type role content text choices message delta index output item part response error usage
    tool_calls function arguments name id call_id thinking summary source content_block audio
    reasoning_details partial_json citation output_index
"""
VALUES = """
    text message assistant tool tool_use tool_result thinking reasoning function_call image file
    function_call_output error message_start message_delta content_block_start
    content_block_delta response.output_text.delta response.output_item.added
    response.content_part.added response.completed
"""
arbitrary_json = st.recursive(
    st.sampled_from([None, True, 0, -1, 1.5, "", *VALUES.split()]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=12,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(arbitrary_json, max_size=4))
def test_arbitrary_json_never_raises(values):
    for format in FORMATS.values():
        response = accumulate_events(format, values).build_response()
        assert json.loads(json.dumps(response)) == response
        for value in [*values, response]:
            parsed = format.parse_response(value)
            assert {type(parsed.model), type(parsed.response_id), type(parsed.error)} == {str}
            assert format.get_role(value) in ("system", "user", "assistant", "tool")
            assert all(isinstance(part.text, str) for part in format.get_parts(value))
