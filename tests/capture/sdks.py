"""Makes a call through either SDK, in any format."""

import asyncio
import inspect
import json

import pytest

import muniment
from lineage.formats import FORMATS, get_format
from tests.provider import build_text_reply

parametrize_api = pytest.mark.parametrize("api", FORMATS)
parametrize_async = pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])

parametrize_api_and_async = pytest.mark.parametrize(
    ("api", "asynchronous"),
    [
        ("openai.chat", False),
        ("openai.responses", True),
        ("anthropic.messages", False),
        ("anthropic.messages", True),
    ],
)

TEN_WORDS = "one two three four five six seven eight nine ten"
EVENTS_BEFORE_TEXT = {"openai.chat": 0, "openai.responses": 3, "anthropic.messages": 2}


def build_client(provider, api, asynchronous=False, **options):
    create_client = getattr(provider, f"create_{get_format(api).default_provider}_client")
    return create_client(asynchronous, **options)


def get_endpoint(client, api):
    if api == "openai.chat":
        return client.chat.completions
    return client.responses if api == "openai.responses" else client.messages


def build_request(api, text="Hi", **parameters):
    format = get_format(api)
    return format.build_request("m", [], [format.build_message("user", text)], parameters)


def send_request(client, api, request):
    """Return what the caller receives, as plain values: a response or events, then any error."""
    stream = request.get("stream", False)
    arguments = {"model": request["model"], "stream": stream, "extra_body": request}
    if api != "openai.responses":
        arguments |= {"messages": [], **({"max_tokens": 1} if "anthropic" in api else {})}
    if not stream:
        del arguments["stream"]
    results = []

    def append_result(value):
        results.append(value.model_dump(warnings=False) if hasattr(value, "model_dump") else value)

    async def send_async():
        async with client:
            result = await get_endpoint(client, api).create(**arguments)
            if not stream:
                return append_result(result)
            async for event in result:
                append_result(event)
        return None

    try:
        if inspect.iscoroutinefunction(client.close):
            asyncio.run(send_async())
        else:
            result = get_endpoint(client, api).create(**arguments)
            for item in result if stream else [result]:
                append_result(item)
    except muniment.Error:
        raise
    except Exception as error:
        results.append((type(error), str(error)))
    return results


def build_truncated_stream(api, *extra_chunks, **options):
    """Return a responder that streams three of ten words, and then `extra_chunks`."""

    def build_reply(received):
        reply = build_text_reply(received, TEN_WORDS, **options)
        reply.chunks = [*reply.chunks[: EVENTS_BEFORE_TEXT[api] + 3], *extra_chunks]
        return reply

    return build_reply


def get_reply_text(evidence):
    parts = [part for reply in evidence.replies for part in evidence.format.get_parts(reply)]
    return "".join(part.text for part in parts if part.kind == "text")


def get_single_evidence(conversation):
    (call,) = conversation.calls
    return muniment.evidence(call.id)


def is_same_json(first, second):
    """Whether two values are equal, key order included."""
    return json.dumps(first) == json.dumps(second)
