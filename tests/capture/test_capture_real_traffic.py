"""Recorded exchanges with ten providers, served again to the real SDKs."""

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from lineage.formats import FORMATS, get_format
from lineage.formats.parsing import strip_keys
from lineage.models import Message
from muniment import conversation, evidence, wrap
from tests.capture import exchanges
from tests.capture.sdks import build_client, build_request, get_single_evidence, send_request
from tests.provider import Reply

pytestmark = pytest.mark.filterwarnings("ignore:The model .* is deprecated")


@pytest.mark.parametrize(("tier", "asynchronous"), [("full", False), ("lean", True)])
def test_every_exchange_is_recorded_exactly(
    commits, set_tier, provider, json_lines, tier, asynchronous
):
    set_tier(tier)
    for exchange in json_lines("exchanges.jsonl"):
        api, request = exchange["api"], exchange["request"]
        provider.respond = Reply.from_exchange(exchange)
        unwrapped = send_request(build_client(provider, api, asynchronous), api, request)
        with conversation(thread=exchange["conversation"], subject="customer-1") as chat:
            wrapped = send_request(wrap(build_client(provider, api, asynchronous)), api, request)
        assert wrapped == unwrapped
        assert provider.received[-1].body == provider.received[-2].body
        assert get_single_evidence(chat).basis == {"full": "archived", "lean": "rebuilt"}[tier]
        exchanges.assert_matches_exchange(
            get_single_evidence(chat), exchange, provider.received[-1].json
        )

    # A reply resent in a later request was deduplicated, however it was reserialized.
    for thread in ("anthropic-tools", "openai-chat-complex-agent-run-in-workflow"):
        replies = Message.objects.filter(thread__key=thread, role="assistant")
        assert replies.count() > 1
        assert not replies.filter(attempt=None)


def test_streams_accumulate_as_they_do_in_the_sdks(chat, provider, json_lines):
    """Other providers' dialects are excluded, because OpenAI's own helper corrupts them."""
    compared_count = 0
    for exchange in json_lines("exchanges.jsonl"):
        format = get_format(exchange["api"])
        if "stream" not in exchange["content_type"] or not exchange["name"].startswith(
            format.default_provider
        ):
            continue
        provider.respond = Reply.from_exchange(exchange)
        sdk_response = SDK_ACCUMULATORS[format.name](wrap(build_client(provider, format.name)))
        expected = format.parse_response(
            sdk_response.model_dump(mode="json", exclude_unset=True, warnings=False)
        )
        actual = evidence(chat.calls[-1].id)
        assert strip_keys(actual.replies, SDK_ADDED_KEYS) == strip_keys(
            list(expected.replies), SDK_ADDED_KEYS
        )
        assert actual.usage == expected.usage
        compared_count += 1
    assert compared_count == 27


def get_final_completion(client):
    state = ChatCompletionStreamState()
    for chunk in client.chat.completions.create(**build_request("openai.chat"), stream=True):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def get_final_response(client):
    return list(client.responses.create(**build_request("openai.responses"), stream=True))[
        -1
    ].response


def get_final_message(client):
    with client.messages.stream(**build_request("anthropic.messages")) as stream:
        return stream.get_final_message()


SDK_ACCUMULATORS = dict(
    zip(FORMATS, (get_final_completion, get_final_response, get_final_message), strict=True)
)
SDK_ADDED_KEYS = {"index", "parsed", "parsed_arguments", "parsed_output"}
