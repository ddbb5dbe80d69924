"""The expected evidence of a recorded exchange, computed without the code under test."""

import json

from lineage.formats import Usage
from tests.capture.sdks import get_reply_text, is_same_json


def assert_matches_exchange(evidence, exchange, sent_request):
    name, text = exchange["name"], exchange["response"]
    assert is_same_json(evidence.request, sent_request), name
    is_streamed = "event-stream" in exchange["content_type"]
    if not is_streamed:
        bodies = [json.loads(text)]
    else:
        bodies = [json.loads(line[5:]) for line in text.split("\n") if line.startswith("data: {")]
    is_error = exchange["status"] != 200 or bodies[-1].get("error")
    assert evidence.status == ("error" if is_error else "ok"), name
    if is_error:
        assert evidence.usage == Usage(), name
        assert bodies[-1]["error"]["message"][:15] in evidence.error, name
        return
    if not is_streamed:
        assert is_same_json(evidence.response, bodies[0]), name
    bodies = [body.get("response") or body.get("message") or body for body in bodies]
    assert evidence.attempt.model_reported == [b["model"] for b in bodies if b.get("model")][-1]
    assert evidence.usage == _compute_usage(bodies, exchange["api"]), name
    assert get_reply_text(evidence) == TEXT_EXTRACTORS[exchange["api"]](bodies), name


def _compute_usage(bodies, api):
    raw = {key: value for body in bodies for key, value in (body.get("usage") or {}).items()}
    if api == "anthropic.messages":
        read, write = raw.get("cache_read_input_tokens"), raw.get("cache_creation_input_tokens")
        total = raw["input_tokens"] + (read or 0) + (write or 0)
        return Usage(total, raw["output_tokens"], read, write)
    details = raw.get("prompt_tokens_details") or raw.get("input_tokens_details") or {}
    return Usage(
        raw.get("prompt_tokens", raw.get("input_tokens")),
        raw.get("completion_tokens", raw.get("output_tokens")),
        details.get("cached_tokens"),
        details.get("cache_write_tokens"),
    )


def _join_text(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def _extract_chat_text(bodies):
    choices = sorted((c for body in bodies for c in body["choices"]), key=lambda c: c["index"])
    return "".join(_join_text(c.get("delta", c.get("message")).get("content")) for c in choices)


def _extract_responses_text(bodies):
    items = [item for item in bodies[-1]["output"] if item["type"] == "message"]
    return "".join(_join_text(item["content"]) for item in items)


def _extract_messages_text(bodies):
    return "".join(
        _join_text(b.get("content")) + b.get("delta", {}).get("text", "") for b in bodies
    )


TEXT_EXTRACTORS = {
    "openai.chat": _extract_chat_text,
    "openai.responses": _extract_responses_text,
    "anthropic.messages": _extract_messages_text,
}
