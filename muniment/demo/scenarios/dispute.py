"""A dispute that a plain messages table would answer incorrectly.

The customer's first message states the amount, and the table shows it. But when the model offered a
smaller refund, a summary without the amount had replaced that message. The thread's latest summary
contains the amount again, so rebuilding the input from current rows would also mislead.
"""

from lineage.amendments import amend
from lineage.models import Status
from muniment.demo.client import ScriptedClient, record_thread

THREAD, SUBJECT, EMAIL = "ticket-4812", "customer-77", "customer-77@example.com"

_LOOK_UP_TOOL = {
    "name": "look_up_order",
    "description": "An order's items and state.",
    "parameters": {"type": "object", "properties": {"order": {"type": "string"}}},
}


def run_scenario() -> None:
    record_thread(
        _record_conversation,
        THREAD,
        SUBJECT,
        days_ago=0.9,
        email=EMAIL,
        order="LH-20931",
        channel="web chat",
    )


def _record_conversation(client: ScriptedClient) -> None:
    client.parameters["tools"] = [{"type": "function", "function": _LOOK_UP_TOOL}]
    client.context_window = 600
    client.record_exchange(
        "My floor lamp arrived with a cracked base. I paid €82.40 with delivery and I'd like all"
        " of it back.",
        "I'm sorry about the lamp. What is the order number?",
    )
    client.add_user_message("LH-20931")
    client.record_tool_call(
        "look_up_order", {"order": "LH-20931"}, {"item": "Floor lamp", "list_price": "64.00"}
    )
    client.record_reply("I've found it. Would you like a replacement, or a refund?")
    client.record_exchange(
        "A refund, please. Do I have to send it back?", "No, there's no need to return it."
    )

    client.summarize_history(
        "The customer's floor lamp (order LH-20931, list price €64.00) arrived cracked. They want"
        " a refund.",
        through_seq=6,
        keep_count=2,
    )
    client.add_user_message("Good. So how much will I get back?")
    client.record_failure(Status.TIMEOUT, "APITimeoutError: Request timed out.", 30_000)
    disputed = client.record_reply("You'll get €64.00 back on your card within five working days.")
    amend(disputed.id, source="billing", cache_read_tokens=128, cost_usd=0.0009)

    client.record_exchange(
        "That's wrong! I told you what I paid in my very first message.",
        "I'm sorry. I only have the list price here. I'll ask a colleague to check.",
    )
    client.summarize_history(
        "The customer's floor lamp (order LH-20931) arrived cracked. They paid €82.40 with delivery"
        " and dispute the refund of €64.00 that was offered.",
        through_seq=10,
        keep_count=2,
    )
    client.record_exchange("Please do.", "I've passed it on, with the €82.40 that you paid.")
