"""Answers in place of a model, so that the example runs offline."""

import json
import time

import httpx2

SECONDS_PER_WORD = 0.08


def handle_request(request):
    body = json.loads(request.content)
    envelope = {"id": "stand-in", "model": "stand-in", "created": int(time.time())}
    if not body.get("stream"):
        summary = {"role": "assistant", "content": "A stand-in wrote this. It summarizes nothing."}
        choice = {"index": 0, "message": summary, "finish_reason": "stop"}
        return httpx2.Response(200, json={**envelope, "choices": [choice]})
    text = (
        f"I am a stand-in, not a model. I was sent {len(body['messages'])} messages, and the last"
        f" one began: “{body['messages'][-1]['content'][:80]}”"
    )
    headers = {"Content-Type": "text/event-stream"}
    return httpx2.Response(200, headers=headers, content=_generate_events(envelope, text))


def _generate_events(envelope, text):
    def encode_event(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return f"data: {json.dumps({**envelope, 'choices': [choice]})}\n\n".encode()

    first, *rest = text.split(" ")
    yield encode_event({"role": "assistant", "content": first})
    for word in rest:
        time.sleep(SECONDS_PER_WORD)
        yield encode_event({"content": f" {word}"})
    yield encode_event({}, "stop")
    yield b"data: [DONE]\n\n"
