"""Functions that take turns on one test thread, and inspect what was sent and stored."""

import json

import muniment
from lineage.models import Message
from tests.chat import build_completion

THREAD = {"thread": "ticket-1", "subject": "customer-1"}
OPTIONS = {**THREAD, "model": "gpt-4o"}
APIS = ["openai.chat", "openai.responses", "anthropic.messages"]


def create_turn(message=None, **options):
    return muniment.turn(message, **OPTIONS | options)


def take_turn(message, reply="Noted.", **options):
    """Record a turn, settle it with `reply` (text or a full response), and return it."""
    return settle_call(create_turn(message, **options), reply)


def settle_call(call, reply="Noted."):
    with call:
        call.settle(build_response(call.format.name, reply) if isinstance(reply, str) else reply)
    return call


def build_response(api, text="", tools=()):
    """Return a response with `text`, and a call of the tool `look_up` for each id in `tools`."""
    arguments = {"order": 7}
    function = {"name": "look_up", "arguments": json.dumps(arguments)}
    if api == "openai.chat":
        calls = [{"id": id, "type": "function", "function": function} for id in tools]
        tool_call_message = {"role": "assistant", "content": text or None, "tool_calls": calls}
        return build_completion(tool_call_message if tools else text)
    if api == "openai.responses":
        content = [{"type": "output_text", "text": text, "annotations": []}]
        text_items = [{"id": "msg_1", "type": "message", "role": "assistant", "content": content}]
        reasoning_items = [{"id": "rs_1", "type": "reasoning", "summary": []}]
        calls = [{"type": "function_call", "call_id": id, **function} for id in tools]
        output = reasoning_items + calls if tools else text_items
        return {"id": "r", "status": "completed", "output": output}
    text_blocks = [{"type": "text", "text": text}] if text else []
    calls = [{"type": "tool_use", "id": id, "name": "look_up", "input": arguments} for id in tools]
    return {
        "id": "m",
        "role": "assistant",
        "content": text_blocks + calls,
        "stop_reason": "end_turn",
    }


def get_sent_parts(call):
    """Return the parts of the request's messages, excluding system messages."""
    items = [i for i in call.request[call.format.items_key] if call.format.get_role(i) != "system"]
    return [part for item in items for part in call.format.get_parts(item)]


def get_sent_texts(call):
    return [part.text or part.id for part in get_sent_parts(call)]


def get_history_texts():
    return [message.text for message in muniment.history(**THREAD)]


def get_stored_texts():
    return list(Message.objects.filter(thread__key=THREAD["thread"]).values_list("text", flat=True))


def get_reasons(call):
    return {seq: str(reason) for seq, reason in muniment.account(call.id).reasons.items()}


def is_proven(call):
    """Return whether the call's evidence reproduces its request."""
    return muniment.evidence(call.id).request == call.request


def pad_text(label, token_count=100):
    """Return a text of about `token_count` tokens that starts with `label`."""
    return f"{label} " + "and so on " * (token_count * 4 // 10)


def make_summarizer(*texts, api="openai.chat"):
    """Return a summarizer that replies with each of `texts`, then repeats the last.

    Its `requests` attribute lists the requests that it received.
    """

    def summarize(request):
        summarize.requests.append(request)
        return build_response(api, texts[min(len(summarize.requests), len(texts)) - 1])

    summarize.requests = []
    return summarize
