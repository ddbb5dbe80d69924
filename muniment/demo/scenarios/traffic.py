"""Four weeks of routine support conversations, with occasional provider failures."""

from functools import partial
from random import Random

from lineage.models import Status
from muniment.demo.client import ScriptedClient, record_thread

THREAD_COUNT = 60
DAY_COUNT = 28

_QUESTIONS = [
    ("Where is my parcel?", "It left our warehouse yesterday and should arrive tomorrow."),
    ("Can I change the delivery address?", "Yes, until the order is packed. What is the new one?"),
    ("Is the linen duvet cover machine washable?", "It is, at 40 °C. Dry it on a line."),
    ("How do I return a rug?", "Book a collection under Orders. It is free for 30 days."),
    ("My discount code doesn't work.", "It only applies to orders above €50."),
    ("Do you ship to Portugal?", "We do. It takes four to six working days."),
    ("A screw is missing from the desk.", "I'm sorry. A bag of spares is on its way."),
    ("Could I have an invoice?", "I've sent it to the address on your account."),
]
_FAILURES = [
    (Status.ERROR, "HTTP 429: Rate limit reached.", 180),
    (Status.ERROR, "HTTP 503: The service is overloaded.", 950),
    (Status.TIMEOUT, "APITimeoutError: Request timed out.", 30_000),
    (Status.INCOMPLETE, "The stream ended early.", 2_400),
]


def run_scenario() -> None:
    for index in range(THREAD_COUNT):
        rng = Random(index)
        days_ago = DAY_COUNT * (1 - index / THREAD_COUNT) + rng.random()
        script = partial(_record_conversation, rng, index == THREAD_COUNT - 3)
        record_thread(
            script, f"ticket-{4100 + 7 * index}", f"customer-{101 + index % 41}", days_ago=days_ago
        )


def _record_conversation(rng: Random, leaves_call_unsettled: bool, client: ScriptedClient) -> None:
    client.model = rng.choice(["gpt-4o", "gpt-4o-mini", "gpt-4o-mini", "claude-haiku-4-5-20251001"])
    client.context_window = rng.choice([250, 400, 800])
    if client.model.startswith("claude"):
        client.api, client.parameters = "anthropic.messages", {"max_tokens": 500}
    for question, reply in rng.sample(_QUESTIONS, rng.randint(1, 4)):
        client.add_user_message(question)
        if rng.random() < 0.08:
            client.record_failure(*rng.choice(_FAILURES))
        client.record_reply(reply)
    if leaves_call_unsettled:
        client.add_user_message("Are you still there?")
        client.begin_call()
