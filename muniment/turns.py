"""The public API for applications that use Muniment as their conversation store."""

import asyncio
import inspect
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from archive.access_log import APPLICATION_ACTOR, Actor, log_access
from archive.models import Access
from lineage.assembly import leases, model_text
from lineage.assembly.builder import AssembledCall
from lineage.assembly.history import read_history
from lineage.assembly.options import (
    ConflictPolicy,
    OverflowPolicy,
    TurnOptions,
    normalize_system_texts,
    prepare_new_messages,
    resolve_context_window,
)
from lineage.assembly.prompts import parse_prompt_reference
from lineage.assembly.state import PreparedMessage
from lineage.assembly.summaries import SummarizerReply, SummaryJob
from lineage.exceptions import Error, InvalidRequest
from lineage.formats import Json, Part, get_format
from lineage.identifiers import Key, Labels, ThreadIdentifier, validate_key
from lineage.models import Message, Prompt, Status
from lineage.recording.provenance import PROVENANCE_ARGUMENTS, Provenance
from lineage.recording.writer import ThreadVersionConflict
from lineage.serialization import extract_secrets
from muniment.calls import ALREADY_RECORDED_MESSAGE, Call, run_in_thread

INITIAL_BACKOFF_SECONDS = 0.02
MAX_BACKOFF_SECONDS = 0.25

Summarizer = Callable[[Any], Any]
"""Sends a request to the model and returns its response. It may be async under `async with`."""

Prerequisite = float | Call
"""An action that must precede recording a turn: a delay in seconds, or a summarizer call."""


class Turn(Call):
    """A call whose request is built from the thread's history when its block is entered."""

    def __init__(self, options: TurnOptions, summarizer: Any) -> None:
        if options.overflow == "summarize" and not callable(summarizer):
            raise InvalidRequest(
                'overflow="summarize" requires `summarizer`, a function that sends a request.'
            )
        self._options, self._summarizer = options, summarizer

    @property
    def tool_calls(self) -> list[Part]:
        """The tool calls of a complete reply. Each has `id`, `name`, and arguments in `data`."""
        return [part for part in _get_reply_parts(self) if part.kind == "tool_call"]

    def answer(self, tool_results: Mapping[str, Json]) -> Turn:
        """Return the next turn of a tool loop, with the same options.

        `tool_results` maps the id of each tool call to its result.
        """
        options = replace(
            self._options,
            new_messages=prepare_new_messages(None, tool_results, self._options.format),
            provenance=replace(self._options.provenance, idempotency_key=""),
        )
        return Turn(options, self._summarizer)

    def begin(self) -> None:
        for prerequisite in self._try_recording():
            if not isinstance(prerequisite, Call):
                time.sleep(prerequisite)
                continue
            with self._translate_summarizer_errors(), prerequisite as call:
                call.settle(self._summarizer(call.request))

    async def abegin(self) -> None:
        advance = partial(next, self._try_recording(), None)
        while (prerequisite := await run_in_thread(advance, self._release_lease)) is not None:
            if not isinstance(prerequisite, Call):
                await asyncio.sleep(prerequisite)
                continue
            with self._translate_summarizer_errors():
                async with prerequisite as call:
                    # In a thread, so that a synchronous summarizer does not block the event loop.
                    response = await asyncio.to_thread(self._summarizer, call.request)
                    call.settle(await response if inspect.isawaitable(response) else response)

    def _release_lease(self, prerequisite: Prerequisite | None) -> None:
        """Cancel the call if it was recorded while its task was being cancelled."""
        if prerequisite is None:
            self.cancel()

    def _try_recording(self) -> Generator[Prerequisite]:
        """Retry until the turn is recorded, yielding what the caller must do between tries.

        As a generator, it lets `begin` and `abegin` share the logic and differ only in their I/O.
        """
        if self.is_recorded:
            raise InvalidRequest(ALREADY_RECORDED_MESSAGE)
        options, backoff_seconds, deadline = self._options, INITIAL_BACKOFF_SECONDS, None
        while True:
            has_timed_out = deadline is not None and time.monotonic() >= deadline
            can_wait = options.conflict == "wait" and not has_timed_out
            match leases.plan_next_step(options, can_wait=can_wait):
                case leases.Blocked(retry_after):
                    deadline = deadline or time.monotonic() + retry_after + options.lease_seconds
                    yield min(backoff_seconds, retry_after)
                    backoff_seconds = min(2 * backoff_seconds, MAX_BACKOFF_SECONDS)
                case SummaryJob() as job:
                    yield from _iter_summarizer_calls(job)
                case AssembledCall(pending_call, sdk_arguments):
                    super().__init__(pending_call, sdk_arguments, extract_secrets(sdk_arguments))
                    with suppress(ThreadVersionConflict):
                        return super().begin()

    @contextmanager
    def _translate_summarizer_errors(self) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as error:
            reason = f"`summarizer` raised {type(error).__name__}."
            raise self._options.build_overflow_error(reason) from error


def turn(
    message: Json = None, *, tool_results: Mapping[str, Json] | None = None, **options: Any
) -> Turn:
    """Return a call that adds the user's message to a thread and answers it.

        with muniment.turn("Where is my refund?", thread=..., subject=..., model=...) as call:
            call.settle(client.chat.completions.create(**call.request))

    `message` is text, or one or more messages in the format of `api`. The options are the keyword
    parameters of `_create_turn`; any other is added to the provider's request.
    """
    format = get_format(options.get("api", "openai.chat"))
    return _create_turn(prepare_new_messages(message, tool_results, format), None, **options)


def regenerate(seq: int | None = None, **options: Any) -> Turn:
    """Return a call that regenerates the last reply, or reply `seq`, on a new branch."""
    return _create_turn([], seq, **options)


def history(
    *,
    thread: Key,
    subject: Key,
    org: str | None = None,
    last: int | None = None,
    by: Actor = APPLICATION_ACTOR,
    purpose: str = Access.Purpose.APPLICATION,
) -> list[Message]:
    """Return the thread's current history, or its `last` messages, and log the access."""
    messages = read_history(ThreadIdentifier.from_keys(thread, subject, org), last)
    if messages:
        stored_thread = messages[0].thread
        log_access(
            Access.Action.READ,
            by=by,
            purpose=purpose,
            organization_id=stored_thread.organization_id,
            subject_id=stored_thread.subject_id,
            thread_id=stored_thread.id,
        )
    return messages


def _create_turn(
    new_messages: list[PreparedMessage],
    regenerate_seq: int | None,
    /,
    *,
    thread: Key,
    subject: Key,
    model: str,
    org: str | None = None,
    api: str = "openai.chat",
    labels: Labels | None = None,
    subject_labels: Labels | None = None,
    system: str | Sequence[str] | None = None,
    prompt: Prompt | str | None = None,
    overflow: OverflowPolicy = "refuse",
    summarizer: Summarizer | None = None,
    conflict: ConflictPolicy = "wait",
    lease: float = 120,
    idempotency_key: Key | None = None,
    **parameters: Any,
) -> Turn:
    format = get_format(api)
    provenance = Provenance.from_arguments(
        **{name: parameters.pop(name, None) for name in PROVENANCE_ARGUMENTS}
    )
    if idempotency_key is not None:
        key = validate_key(idempotency_key, "idempotency key")
        provenance = replace(provenance, idempotency_key=key)
    options = TurnOptions(
        identifier=ThreadIdentifier.from_keys(thread, subject, org, labels, subject_labels),
        format=format,
        model=model,
        new_messages=new_messages,
        regenerate_seq=regenerate_seq,
        system_texts=normalize_system_texts(system),
        prompt=None if prompt is None else parse_prompt_reference(prompt),
        parameters=parameters,
        provenance=provenance,
        overflow=overflow,
        conflict=conflict,
        lease_seconds=lease,
        context_window=resolve_context_window(model, provenance.context_window),
    )
    return Turn(options, summarizer)


def _get_reply_parts(call: Call) -> list[Part]:
    """Return the parts of a successful call's reply, or of the first of several choices."""
    if call.outcome is None or call.outcome.status != Status.OK:
        return []
    response = call.outcome.parsed_response
    replies = response.replies[:1] if response.has_alternatives else response.replies
    return [part for reply in replies for part in call.format.get_parts(reply)]


def _iter_summarizer_calls(job: SummaryJob) -> Iterator[Call]:
    """Yield each call of `job`. The caller must settle it before advancing the iterator."""
    pending_calls = job.iter_calls()
    with suppress(StopIteration):
        call = Call(next(pending_calls))
        while True:
            yield call
            text_parts = [part for part in _get_reply_parts(call) if part.kind == "text"]
            reply = SummarizerReply(call.id, model_text.render_as_text(text_parts))
            call = Call(pending_calls.send(reply))
