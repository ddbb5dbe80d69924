"""Builders for Chat Completions requests and responses."""

import muniment


def build_user_message(text):
    return {"role": "user", "content": text}


def build_assistant_message(text):
    return {"role": "assistant", "content": text}


def build_system_message(text):
    return {"role": "system", "content": text}


def build_request(*messages, **parameters):
    return {"model": "gpt-4o", "messages": list(messages), **parameters}


def build_completion(*replies, **fields):
    """Return a response with one choice for each reply, which is text or a whole message."""
    messages = [
        {**build_assistant_message(reply), "refusal": None, "annotations": []}
        if isinstance(reply, str)
        else reply
        for reply in replies
    ]
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-4o-2024-08-06",
        "choices": [
            {"index": index, "message": message, "finish_reason": "stop"}
            for index, message in enumerate(messages)
        ],
        "usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12},
        **fields,
    }


def record_exchange(request, *replies, thread="ticket-1", subject="customer-1", **options):
    """Record a call and settle it with these replies."""
    with muniment.record(request, thread=thread, subject=subject, **options) as call:
        call.settle(build_completion(*replies or ["Noted."]))
    return call
