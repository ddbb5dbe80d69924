"""The demo's application: it builds its own requests, and records scripted responses."""

import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.utils import timezone

from lineage import formats
from lineage.assembly.prompts import register_prompt
from lineage.assembly.summaries import add_summary
from lineage.exceptions import Erased, Restricted
from lineage.formats import Json
from lineage.identifiers import ThreadIdentifier
from lineage.models import Organization, Prompt, Summary, Thread
from lineage.recording import writer
from lineage.recording.outcomes import NO_RESPONSE, Outcome
from lineage.recording.provenance import Provenance
from lineage.recording.request import Request
from lineage.recording.writer import PendingCall
from muniment.calls import Call

ORG = Organization.DEFAULT
PROMPT = (
    "You are the support assistant of Larkfield Home, an online shop. Be brief and kind. Look an"
    " order up before you say anything about it. You may refund up to €100 without approval."
)
MODEL_VERSIONS = {"gpt-4o": "gpt-4o-2024-08-06", "gpt-4o-mini": "gpt-4o-mini-2024-07-18"}


@dataclass
class ScriptedClient:
    """Holds the history of one conversation, and records a call for each scripted reply."""

    identifier: ThreadIdentifier
    now: datetime
    """The simulated time, which advances with each message."""
    api: str = "openai.chat"
    model: str = "gpt-4o"
    parameters: dict[str, Json] = field(default_factory=lambda: {"temperature": 0.2})
    context_window: int = 4000
    history: list[Json] = field(default_factory=list)
    summary: Summary | None = None
    prompt: Prompt = field(default_factory=lambda: register_prompt("demo-desk", PROMPT, org=ORG))

    @property
    def format(self) -> formats.Format:
        return formats.get_format(self.api)

    @property
    def thread_keys(self) -> dict[str, Any]:
        """The keyword arguments that identify the thread in the public API."""
        return {"thread": self.identifier.thread, "subject": self.identifier.subject, "org": ORG}

    def record_exchange(self, question: str, reply: str) -> Call:
        self.add_user_message(question)
        return self.record_reply(reply)

    def add_user_message(self, content: Json) -> None:
        self.now += timedelta(seconds=50)
        self.history.append({"role": "user", "content": content})

    def record_reply(self, reply: Json) -> Call:
        call = self.begin_call()
        input_tokens = len(json.dumps(call.request)) // 4
        response = build_response(self.api, self.model, reply, input_tokens, call.id)
        outcome = Outcome.from_response(response, self.format)
        self._settle_call(call, outcome, 400 + zlib.crc32(f"{reply}{self.now}".encode()) % 2200)
        self.history += map(self.format.as_input, outcome.parsed_response.replies)
        return call

    def record_tool_call(self, name: str, arguments: Json, result: Json) -> None:
        call_id = f"call_{len(self.history)}"
        self.record_reply(build_tool_call_message(call_id, name, arguments))
        self.history.append(self.format.build_tool_result(call_id, json.dumps(result)))

    def record_failure(self, status: str, error: str, latency_ms: int) -> None:
        self._settle_call(self.begin_call(), NO_RESPONSE.with_error(status, error), latency_ms)

    def summarize_history(self, text: str, through_seq: int, keep_count: int) -> None:
        """Replace the history in later requests with `text` and the last `keep_count` messages."""
        self.summary = add_summary(text, covers=range(1, through_seq + 1), **self.thread_keys)
        self.history = self.history[-keep_count:]

    def begin_call(self) -> Call:
        system = [self.prompt.text]
        if self.summary:
            system.append(f"The conversation so far: {self.summary.text}")
        body = self.format.build_request(self.model, system, self.history, self.parameters)
        provenance = Provenance(
            assembly_revision="desk-4f2a9c1",
            prompt_version=str(self.prompt),
            prompt_id=self.prompt.id,
            summary_id=self.summary.id if self.summary else None,
            context_window=self.context_window,
        )
        request = Request.from_mapping(body, self.format)
        call = Call(PendingCall(request, self.identifier, provenance, created_at=self.now))
        call.begin()
        return call

    def _settle_call(self, call: Call, outcome: Outcome, latency_ms: int) -> None:
        # `Call.finish` would measure the real latency, which is near zero for a script.
        writer.settle_call(call.recorded, outcome, latency_ms)
        self.now += timedelta(milliseconds=latency_ms + 200)


def record_thread(
    script: Callable[[ScriptedClient], None],
    thread: str,
    subject: str,
    *,
    days_ago: float,
    email: str = "",
    **labels: str,
) -> None:
    """Run `script` on a new thread. Do nothing if the thread exists, is erased or is restricted."""
    if Thread.objects.filter(organization__slug=ORG, key=thread).exists():
        return
    subject_labels = {"email": email or f"{subject}@example.com"}
    identifier = ThreadIdentifier.from_keys(thread, subject, ORG, labels, subject_labels)
    with suppress(Erased, Restricted):
        script(ScriptedClient(identifier, timezone.now() - timedelta(days=days_ago)))


def build_response(api: str, model: str, reply: Json, input_tokens: int, call_id: UUID) -> Json:
    """Return a response body in the format `api`.

    `reply` is text or, for Chat Completions, a full message.
    """
    id_suffix, output_tokens = call_id.hex[-16:], len(json.dumps(reply)) // 4
    cached_tokens = input_tokens * 2 // 3 // 128 * 128
    model = MODEL_VERSIONS.get(model, model)
    if api == "anthropic.messages":
        usage = {
            "input_tokens": input_tokens - cached_tokens,
            "cache_read_input_tokens": cached_tokens,
        }
        return {
            "id": f"msg_{id_suffix}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [{"type": "text", "text": reply}],
            "stop_reason": "end_turn",
            "usage": {**usage, "output_tokens": output_tokens},
        }
    if api == "openai.responses":
        content = [{"type": "output_text", "text": reply}]
        return {
            "id": f"resp_{id_suffix}",
            "model": model,
            "status": "completed",
            "output": [{"type": "message", "role": "assistant", "content": content}],
            "usage": {"input_tokens": input_tokens, "output_tokens": output_tokens},
        }
    message = {"role": "assistant", "content": reply} if isinstance(reply, str) else reply
    return {
        "id": f"chatcmpl-{id_suffix}",
        "object": "chat.completion",
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
        },
    }


def build_tool_call_message(call_id: str, name: str, arguments: Json) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    calls = [{"id": call_id, "type": "function", "function": function}]
    return {"role": "assistant", "content": None, "tool_calls": calls}
