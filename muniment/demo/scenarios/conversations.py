"""One thread for each console feature: an image, edits, a long history, an import and more."""

import base64
from datetime import timedelta
from importlib.resources import files

import muniment
from muniment.demo.client import ScriptedClient, record_thread


def run_scenario() -> None:
    record_thread(_record_photo, "ticket-4790", "customer-12", days_ago=2.3, order="LH-20877")
    record_thread(_record_edits, "ticket-4803", "customer-31", days_ago=0.01)
    record_thread(
        _record_long_history, "ticket-4655", "customer-45", days_ago=4.2, topic="kitchen plan"
    )
    record_thread(_record_provider_history, "ticket-4771", "customer-58", days_ago=3.1)
    record_thread(_record_japanese, "ticket-4768", "customer-64", days_ago=3.4)
    record_thread(_record_hebrew, "ticket-4741", "customer-90", days_ago=5.5)
    record_thread(
        _import_history, "ticket-3120", "customer-77", days_ago=12, source="the old help desk"
    )


def _record_photo(client: ScriptedClient) -> None:
    client.api, client.model = "anthropic.messages", "claude-sonnet-4-5-20250929"
    client.parameters = {"max_tokens": 500}
    encoded_image = base64.b64encode((files(__package__) / "mug.png").read_bytes()).decode()
    source = {"type": "base64", "media_type": "image/png", "data": encoded_image}
    client.add_user_message(
        [{"type": "image", "source": source}, {"type": "text", "text": "It came like this."}]
    )
    client.record_reply("That mug is cracked from the rim down. Shall I send another?")
    client.record_exchange(
        "Yes please, the same colour.", "A new one goes out today. Keep the old one."
    )


def _record_edits(client: ScriptedClient) -> None:
    client.record_exchange("Can you deliver on Tuesday?", "Tuesday is free, between 9 and 12.")
    client.record_exchange("The door code is 4471.", "Thank you. I've told the driver.")
    client.add_user_message("Will you take the old sofa away?")
    client.record_reply("Maybe.")
    client.history.pop()
    client.record_reply("Yes, if it is ready by the door. It costs nothing.")
    muniment.edit(1, "Can you deliver on Thursday?", **client.thread_keys)
    muniment.hide(3, **client.thread_keys)


def _record_long_history(client: ScriptedClient) -> None:
    client.model, client.context_window = "gpt-4o-mini", 900
    products = ["wall cabinet", "drawer unit", "worktop", "shelf", "corner unit", "larder"]
    for index in range(36):
        product, width = products[index % len(products)], 40 + index % 5 * 10
        if index in (14, 26):
            summary = f"The customer is planning a kitchen, and has chosen {index - 3} pieces."
            client.summarize_history(summary, through_seq=2 * index - 6, keep_count=6)
        client.history = client.history[-16:]
        client.record_exchange(
            f"Add a {product}, {width} cm wide.", f"I've added the {width} cm {product}."
        )


def _record_provider_history(client: ScriptedClient) -> None:
    client.api = "openai.responses"
    first = client.record_exchange("Is the oak table oiled or lacquered?", "It is oiled.")
    client.history.clear()
    client.parameters["previous_response_id"] = f"resp_{first.id.hex[-16:]}"
    client.record_exchange("How often should I do that again?", "Oil it twice a year.")


def _record_japanese(client: ScriptedClient) -> None:
    client.record_exchange("注文した本棚はいつ届きますか。", "金曜日の午前中にお届けする予定です。")


def _record_hebrew(client: ScriptedClient) -> None:
    client.record_exchange("אפשר להחזיר את השטיח?", "כן, אפשר להחזיר אותו תוך 30 יום.")


def _import_history(client: ScriptedClient) -> None:
    entries = [
        ("user", "Do your lamps come with a bulb?"),
        ("assistant", "They do: one warm white LED."),
        ("user", "And is delivery free?"),
        ("assistant", "Delivery is free on every order."),
    ]
    messages = [
        {"role": role, "content": text, "created_at": client.now + timedelta(minutes=index)}
        for index, (role, text) in enumerate(entries)
    ]
    muniment.import_thread(messages, labels=dict(client.identifier.labels), **client.thread_keys)
