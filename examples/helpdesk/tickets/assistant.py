"""The model's side of the chat."""

from functools import cache

import httpx2
import openai
from django.conf import settings

import muniment
from tickets import stand_in

PROMPT = (
    "You are the support assistant of a small online shop. Be brief and kind. Never invent an"
    " amount or a date: if you do not know, say that an agent will follow up."
)


class ModelFailed(Exception):
    pass


@cache
def get_client():
    if settings.MODEL_URL:
        # The SDK's own retries would be calls that are not recorded.
        return openai.OpenAI(
            base_url=settings.MODEL_URL, api_key=settings.MODEL_KEY, max_retries=0, timeout=60
        )
    offline = httpx2.Client(transport=httpx2.MockTransport(stand_in.handle_request))
    return openai.OpenAI(base_url="http://localhost/v1", api_key="none", http_client=offline)


def build_turn_options(ticket):
    return {
        **ticket.thread_keys,
        "model": settings.MODEL,
        "prompt": muniment.register_prompt("helpdesk", PROMPT, org=ticket.thread_keys["org"]),
        "pinned_facts": {"topic of the ticket": ticket.get_topic_display()},
        "overflow": "summarize",
        "summarizer": lambda request: get_client().chat.completions.create(**request),
        "conflict": "refuse",
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def stream_reply(turn):
    """Yield "" once the turn is recorded, and then each chunk of the reply."""
    try:
        with turn as call:
            yield ""
            for chunk in call.stream(get_client().chat.completions.create(**call.request)):
                if chunk.choices and chunk.choices[0].delta.content:
                    yield chunk.choices[0].delta.content
    except (openai.APIError, httpx2.HTTPError) as error:
        raise ModelFailed from error
    if call.status in ("error", "incomplete"):
        raise ModelFailed
