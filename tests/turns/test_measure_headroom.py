import base64
import random

import pytest

import muniment
from lineage import formats, tokens
from lineage.models import Attempt
from lineage.recording.request import Request
from tests.chat import build_completion, build_request, build_user_message
from tests.turns.conversation import THREAD, pad_text, take_turn

DATA = base64.b64encode(random.Random(0).randbytes(600_000)).decode()
URL = f"data:image/png;base64,{DATA}"
SOURCE = {"type": "base64", "media_type": "application/pdf", "data": DATA}
ATTACHMENTS = [
    ("openai.chat", {"type": "image_url", "image_url": {"url": URL}}),
    ("openai.chat", {"type": "input_audio", "input_audio": {"data": DATA, "format": "wav"}}),
    ("openai.responses", {"type": "input_file", "file_data": URL}),
    ("anthropic.messages", {"type": "document", "source": SOURCE}),
]


def get_headroom(call):
    return muniment.Headroom.of(Attempt.objects.get(id=call.id))


def estimate_item_tokens(item, api="openai.chat"):
    format = formats.get_format(api)
    return Request.from_mapping(format.build_request("m", [], [item], {}), format).estimate_tokens()


def test_headroom_prefers_an_amendment_then_the_providers_count_then_the_estimate(commits):
    with muniment.record(build_request(build_user_message(pad_text("Q", 1000))), **THREAD) as call:
        estimated = get_headroom(call)
        call.settle(build_completion("A", usage={"prompt_tokens": 1280}))
    counted = get_headroom(call)
    muniment.amend(call.id, source="billing", input_tokens=2560)

    assert (estimated.estimated, estimated.window) == (True, 128_000)
    assert estimated.tokens == pytest.approx(1000, rel=0.05)
    assert (counted.estimated, counted.utilisation) == (False, 0.01)
    assert get_headroom(call).utilisation == 0.02


def test_windows_come_from_the_call_then_settings_then_the_library(commits, settings):
    settings.MUNIMENT = {**settings.MUNIMENT, "CONTEXT_WINDOWS": {"gpt-4o": 64_000}}

    assert get_headroom(take_turn("Hello", context_window=500)).window == 500
    assert get_headroom(take_turn("Hello")).window == 64_000
    assert get_headroom(take_turn("Hello", model="anthropic/claude-haiku-4-5")).window == 200_000
    assert get_headroom(take_turn("Hello", model="unheard-of")).utilisation is None


@pytest.mark.parametrize(("api", "part"), ATTACHMENTS, ids=lambda each: str(each)[:24])
def test_an_inline_file_is_not_counted_as_text(commits, api, part):
    assert estimate_item_tokens(build_user_message([part]), api) == pytest.approx(
        tokens.TOKENS_PER_ATTACHMENT, abs=100
    )
    assert take_turn(build_user_message([part]), api=api, context_window=2500).status == "ok"


def test_base64_pasted_as_text_is_text():
    assert estimate_item_tokens(build_user_message(DATA)) > 200_000


@pytest.mark.parametrize(("word", "tokens"), [("退款在哪", 4), ("гроші ", 2.75), ("why ", 1)])
def test_other_scripts_are_not_counted_by_their_escapes(word, tokens):
    assert estimate_item_tokens(build_user_message(word * 5000)) == pytest.approx(
        5000 * tokens, rel=0.1
    )
