"""Seeded conversations: a 1.5 KB system prompt, 200-byte questions and 900-byte replies."""

import json
import random
from dataclasses import dataclass
from functools import cache
from pydoc_data.topics import topics
from typing import Any

MODEL = "gpt-4o-mini"
SYSTEM_BYTES, QUESTION_BYTES, REPLY_BYTES = 1500, 200, 900


@cache
def load_words() -> list[str]:
    """Return the words of Python's manual: real English that is on every machine."""
    return [word for topic in topics.values() for word in topic.split() if word[0].isalpha()]


def generate_text(size: int, rng: random.Random) -> str:
    """Return shuffled runs of real text, which compress about as well as chat does."""
    text = ""
    while len(text) < size:
        start = rng.randrange(len(load_words()) - 4)
        text += " ".join(load_words()[start : start + 4]) + rng.choice("       \n")
    return text.encode()[:size].decode(errors="ignore")


@dataclass(frozen=True)
class Turn:
    thread: str
    request: dict[str, Any]
    response: dict[str, Any]

    @property
    def question(self) -> str:
        return str(self.request["messages"][-1]["content"])

    @property
    def reply(self) -> str:
        return str(self.response["choices"][0]["message"]["content"])


@dataclass(frozen=True)
class Conversation:
    thread: str
    messages: list[dict[str, str]]
    """The system prompt, then a question and its reply for each turn."""

    @property
    def text_bytes(self) -> int:
        return sum(len(message["content"].encode()) for message in self.messages)

    def get_turn(self, number: int) -> Turn:
        """Turns count from 1. Each has new objects, as if its history had just been loaded."""
        request = {"model": MODEL, "messages": self.messages[: 2 * number], "temperature": 0.2}
        reply = self.messages[2 * number]["content"]
        response = build_completion(reply, f"chatcmpl-{self.thread}-{number}", 300 + 250 * number)
        return Turn(self.thread, json.loads(json.dumps(request)), response)


def build_conversation(thread: str, turns: int = 100) -> Conversation:
    """The same thread key always gives the same text."""
    rng = random.Random(thread)
    messages = [{"role": "system", "content": generate_text(SYSTEM_BYTES, random.Random(0))}]
    for _ in range(turns):
        messages.append({"role": "user", "content": generate_text(QUESTION_BYTES, rng)})
        messages.append({"role": "assistant", "content": generate_text(REPLY_BYTES, rng)})
    return Conversation(thread, messages)


def build_completion(reply: str, id: str = "chatcmpl-1", input_tokens: int = 550) -> dict[str, Any]:
    """Return a response with every field that OpenAI sends."""
    message = {"role": "assistant", "content": reply, "refusal": None, "annotations": []}
    return {
        "id": id,
        "object": "chat.completion",
        "created": 1_750_000_000,
        "model": f"{MODEL}-2024-07-18",
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": input_tokens,
            "completion_tokens": 200,
            "total_tokens": input_tokens + 200,
            "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
            "completion_tokens_details": {
                "reasoning_tokens": 0,
                "audio_tokens": 0,
                "accepted_prediction_tokens": 0,
                "rejected_prediction_tokens": 0,
            },
        },
        "service_tier": "default",
        "system_fingerprint": "fp_34a54ae93c",
    }
