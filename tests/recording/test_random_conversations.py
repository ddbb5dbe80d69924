"""Rows + frame = request, for random conversations with edge-case text."""

import hashlib
import json
from uuid import uuid4

from hypothesis import given, settings
from hypothesis import strategies as st

import muniment
from lineage import json_templates, ranges, serialization
from lineage.fields import escape_text, unescape_text
from lineage.recording import state
from tests.chat import build_completion

EDGE_CASE_STRINGS = [
    "yes",
    "",
    "\0",
    "\\u0000",
    "\ud83d",
    "\uffff0041",
    "«0:3»",
    '","',
    "é😀\n\n",
    "assistant",
    " and a space \n",
]
text = st.one_of(
    st.sampled_from(EDGE_CASE_STRINGS),
    st.lists(st.sampled_from(EDGE_CASE_STRINGS), min_size=2).map("".join),
    st.text(st.characters(exclude_categories=())),
)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=5,
)


def reformat_message(message, style):
    content = message["content"]
    if style == "parts" and isinstance(content, str):
        return {**message, "content": [{"type": "text", "text": content}]}
    if style == "strip" and isinstance(content, str):
        return {**message, "content": content.strip()}
    if style == "nulls":
        return {**message, "refusal": None}
    return dict(reversed(message.items()))


def mutate_history(history, data):
    """Return `history` with a random change that an application might make between two calls."""
    index = data.draw(st.integers(0, len(history)))
    role = data.draw(st.sampled_from(["user", "user", "assistant", "system"]))
    message = {"role": role, "content": data.draw(text)}
    match data.draw(
        st.sampled_from(["append", "append", "insert", "truncate", "window", "echo", "shuffle"])
    ):
        case "append":
            return [*history, message]
        case "insert":
            return [*history[:index], message, *history[index:]]
        case "truncate":
            return history[:index]
        case "window":
            return history[index:]
        case "echo":
            style = data.draw(st.sampled_from(["parts", "strip", "nulls", "order"]))
            return history[:index] + [
                reformat_message(message, style) for message in history[index:]
            ]
    return data.draw(st.permutations(history))


@settings(max_examples=60)
@given(data=st.data())
def test_every_call_reconstructs_its_request_and_response(commits, set_tier, data):
    set_tier("lean")
    thread, history, calls = str(uuid4()), [], []
    for _ in range(data.draw(st.integers(2, 10))):
        history = mutate_history(history, data) or [{"role": "user", "content": "yes"}]
        request = {"vendor": data.draw(json_values), "messages": history, "model": "m"}
        response = build_completion(*data.draw(st.lists(text, min_size=1, max_size=2)))
        if data.draw(st.booleans()):
            state.clear_state_cache()
        with muniment.record(request, thread=thread, subject="customer-1") as call:
            call.settle(response)
        calls.append((call.id, request, response))
        history = [*history, response["choices"][-1]["message"]]

    for call_id, request, response in calls:
        evidence = muniment.evidence(call_id)
        assert json.dumps(evidence.request) == json.dumps(request)
        assert json.dumps(evidence.response) == json.dumps(response)
        canonical = json.dumps(evidence.request["messages"], sort_keys=True, separators=(",", ":"))
        assert evidence.fingerprint == hashlib.sha256(canonical.encode()).hexdigest()
        members = evidence.attempt.snapshot.get_seqs()
        assert len(set(members)) == len(members)


@given(text)
def test_any_text_can_be_stored(value):
    stored = escape_text(value)
    assert b"\0" not in stored.encode()
    assert unescape_text(stored) == value


@given(st.lists(text, max_size=3), json_values, json_values)
def test_a_filled_template_equals_the_original(paragraphs, other_value, echo):
    serialized = serialization.serialize([paragraphs, other_value])
    template = json_templates.build_text_template(serialized, paragraphs)
    assert json_templates.fill_text_template(template, "\n\n".join(paragraphs)) == serialized
    echoed = serialization.serialize([echo, paragraphs])
    assert (
        json_templates.fill_template(
            json_templates.build_repeat_template(echoed, serialized), serialized
        )
        == echoed
    )
    assert json_templates.join_shape(*json_templates.split_shape(template)) == template


@given(st.lists(st.integers(1, 12)))
def test_ranges_unpack_to_what_was_packed(seqs):
    assert ranges.unpack_ranges(ranges.pack_ranges(seqs)) == seqs
