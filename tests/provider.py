"""A model provider on loopback, which speaks all three wire formats.

    with Provider() as provider:
        provider.enqueue(Reply.from_json({"error": {"message": "Slow down"}}, status=429))
        provider.create_openai_client().chat.completions.create(model="m", messages=[...])
        provider.received[0].json

Queued replies go first. After them `provider.respond(received)` answers, and by default it says
"Hello there." in the request's own format, streamed if the request asks for that.
"""

import json
import socket
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

lazy import anthropic
lazy import openai

KEY = "sk-made-up-0123456789abcdef"
INPUT_TOKENS, OUTPUT_TOKENS = 11, 7


@dataclass(frozen=True)
class ReceivedRequest:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    chunks: Iterable[bytes | float | Callable[[], object]]
    """Bytes are sent, a number is a pause in seconds, and a function is called."""
    status: int = 200
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0
    """Seconds before the status line."""
    broken: bool = False
    """Whether to drop the connection instead of ending the body."""

    @classmethod
    def from_json(cls, body, **options):
        return cls([json.dumps(body).encode()], **options)

    @classmethod
    def from_events(cls, events, **options):
        return cls(
            [encode_event(event) for event in events], content_type="text/event-stream", **options
        )

    @classmethod
    def from_exchange(cls, exchange):
        """The response of one line of exchanges.jsonl."""
        chunks = exchange["response"].encode().splitlines(keepends=True)
        size = -(-len(chunks) // 20)
        chunks = [b"".join(chunks[start : start + size]) for start in range(0, len(chunks), size)]
        return cls(chunks, exchange["status"], exchange["content_type"])


def encode_event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def build_text_reply(received, text="Hello there.", **options):
    """Return a reply with `text` in the request's format. A stream has one word per event."""
    build_response = RESPONSE_BUILDERS[received.path.partition("?")[0].rpartition("/")[2]]
    first, *rest = text.split(" ")
    words = [first, *(f" {word}" for word in rest)]
    request = received.json
    envelope = {"id": f"resp_{uuid.uuid4().hex}", "model": f"{request.get('model')}-0613"}
    response, events = build_response(envelope, text, words)
    return (
        Reply.from_events(events, **options)
        if request.get("stream")
        else Reply.from_json(response, **options)
    )


def _build_chat_response(envelope, text, words):
    envelope = {**envelope, "object": "chat.completion", "created": 1}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}

    def build_chunk(delta, reason=None):
        choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
        return {**envelope, "object": "chat.completion.chunk", "choices": choices}

    return {**envelope, "choices": [choice], "usage": usage}, [
        build_chunk({"role": "assistant", "content": words[0]}),
        *(build_chunk({"content": word}) for word in words[1:]),
        build_chunk({}, "stop") | {"usage": usage},
        "[DONE]",
    ]


def _build_responses_response(envelope, text, words):
    envelope = {**envelope, "object": "response", "status": "in_progress", "output": []}
    part = {"type": "output_text", "text": "", "annotations": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    done = {**item, "status": "completed", "content": [{**part, "text": text}]}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    response = {**envelope, "status": "completed", "output": [done], "usage": usage}
    position = {"item_id": "msg_1", "output_index": 0, "content_index": 0, "logprobs": []}
    events = [
        {"type": "response.created", "response": envelope},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.content_part.added", **position, "part": part},
        *({"type": "response.output_text.delta", **position, "delta": word} for word in words),
        {"type": "response.output_item.done", "output_index": 0, "item": done},
        {"type": "response.completed", "response": response},
    ]
    return response, [event | {"sequence_number": number} for number, event in enumerate(events)]


def _build_messages_response(envelope, text, words):
    envelope = {**envelope, "type": "message", "role": "assistant", "content": []}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    ending = {"stop_reason": "end_turn"}
    return {**envelope, "content": [{"type": "text", "text": text}], **ending, "usage": usage}, [
        {"type": "message_start", "message": {**envelope, "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": w}}
            for w in words
        ),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


RESPONSE_BUILDERS = {
    "completions": _build_chat_response,
    "responses": _build_responses_response,
    "messages": _build_messages_response,
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.get_reply(ReceivedRequest(self.command, self.path, self.headers, body))
        time.sleep(reply.delay)
        self.send_response(reply.status)
        headers = {"Content-Type": reply.content_type, "Transfer-Encoding": "chunked"}
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in reply.chunks:
            if callable(chunk):
                chunk()
            elif not isinstance(chunk, bytes):
                time.sleep(chunk)
            elif chunk:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if reply.broken:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
        else:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, respond=build_text_reply):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.respond = respond
        self.received = []
        self._queue = deque()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def enqueue(self, *replies):
        """Queue replies, or functions from a `ReceivedRequest` to a reply."""
        self._queue.extend(replies)

    def get_reply(self, received):
        self.received.append(received)
        reply = self._queue.popleft() if self._queue else self.respond
        return reply(received) if callable(reply) else reply

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # Clients may disconnect.
            super().handle_error(request, client_address)

    def create_openai_client(self, asynchronous=False, **options):
        client_class = openai.AsyncOpenAI if asynchronous else openai.OpenAI
        return client_class(
            **{"base_url": f"{self.url}/v1", "api_key": KEY, "max_retries": 0, **options}
        )

    def create_anthropic_client(self, asynchronous=False, **options):
        client_class = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
        return client_class(**{"base_url": self.url, "api_key": KEY, "max_retries": 0, **options})
