"""A model with no latency, in a process of its own, that gives the workload's replies.

The request's `user` names the conversation. A stream has `max_tokens` chunks, `pause` seconds
apart, and the text of each is the time at which it was written.
"""

import asyncio
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import uvicorn

from benchmarks.harness import workload

get_conversation = cache(workload.build_conversation)


@contextmanager
def run_upstream() -> Iterator[str]:
    """Start the model's process, and yield its origin."""
    with subprocess.Popen([sys.executable, "-m", __name__], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


async def serve_model(scope: Any, receive: Any, send: Any) -> None:
    events = [await receive()]
    while events[-1].get("more_body"):
        events.append(await receive())
    request = json.loads(b"".join(event["body"] for event in events))
    content_type = b"text/event-stream" if request.get("stream") else b"application/json"
    await send(
        {"type": "http.response.start", "status": 200, "headers": [(b"content-type", content_type)]}
    )
    if request.get("stream"):
        for remaining in reversed(range(request["max_tokens"])):
            await asyncio.sleep(request["pause"])
            delta = {"content": f"{time.monotonic()} "}
            choice = {"index": 0, "delta": delta, "finish_reason": None if remaining else "stop"}
            chunk = f"data: {json.dumps({'id': 'chatcmpl-1', 'choices': [choice]})}\n\n".encode()
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        body = b"data: [DONE]\n\n"
    else:
        reply = get_conversation(request["user"]).messages[len(request["messages"])]["content"]
        body = json.dumps(workload.build_completion(reply)).encode()
    await send({"type": "http.response.body", "body": body})


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(serve_model, lifespan="off", log_level="error", timeout_keep_alive=600)
    uvicorn.Server(config).run([listener])
