"""Replays one call. Each attempt is recorded first, in a side thread of the original's thread."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

import httpx2

from archive.evidence import Evidence, evidence
from archive.models import Access
from lineage.assembly import model_text
from lineage.db.connections import fetch_rows, independent_connection
from lineage.db.sql import load_sql
from lineage.exceptions import Erased, InvalidRequest, Restricted, Unavailable
from lineage.formats import Format, Json
from lineage.identifiers import ThreadIdentifier
from lineage.models import Attempt, Status
from lineage.recording.outcomes import NO_RESPONSE, Outcome
from lineage.recording.provenance import Provenance
from lineage.recording.request import Request
from lineage.recording.writer import PendingCall
from muniment.calls import Call
from muniment.models.replays import Replay, ReplayRun
from muniment.replay.providers import (
    MAX_RETRY_DELAY_SECONDS,
    HttpClientPool,
    Provider,
    RateLimiter,
    compute_retry_delay,
)
from muniment.replay.results import ReplyContent, compute_change, has_tool_changes
from muniment.transport import execute_call

MAX_ATTEMPTS_WHEN_UNAVAILABLE = 6
MAX_ATTEMPTS_ON_TRANSIENT_ERROR = 3
UNAVAILABLE_STATUS_CODES = (429, 503, 529)
TRANSIENT_STATUS_CODES = (408, 500, 502, 504)
FATAL_STATUS_CODES = (401, 402, 403)


class ReplayJob(NamedTuple):
    replay_id: int
    call_id: UUID
    thread_id: UUID
    subject_key: str
    prompt_version: str
    candidate_id: UUID | None = None
    """Set if a runner recorded a successful attempt, and was killed before it saved the result."""


@dataclass(frozen=True, slots=True)
class ReplayResult:
    state: str
    candidate_id: UUID | None = None
    cause: str = ""
    change: float = 0
    tools_changed: bool = False
    stops_run: bool = False
    """Whether the run's other calls would fail in the same way."""


@dataclass(frozen=True, slots=True)
class AttemptResult:
    call_id: UUID
    outcome: Outcome
    status_code: int | None
    """None if the provider was not reached, and 0 if its response was incomplete."""
    headers: httpx2.Headers

    @property
    def is_provider_unavailable(self) -> bool:
        return self.status_code is None or self.status_code in UNAVAILABLE_STATUS_CODES

    @property
    def max_attempts(self) -> int:
        if self.is_provider_unavailable:
            return MAX_ATTEMPTS_WHEN_UNAVAILABLE
        return MAX_ATTEMPTS_ON_TRANSIENT_ERROR if self.status_code in TRANSIENT_STATUS_CODES else 1


@dataclass(frozen=True, slots=True)
class Sender:
    """Sends a run's calls. All of the run's worker threads share one instance."""

    run: ReplayRun
    provider: Provider
    rate_limiter: RateLimiter
    client_pool: HttpClientPool

    def replay(self, job: ReplayJob) -> ReplayResult:
        try:
            _require_readable_thread(job.thread_id)
            original = self._read_evidence(job.call_id)
            if job.candidate_id:
                replies = self._read_evidence(job.candidate_id).replies
                return _compare_replies(original, job.candidate_id, replies)
            return self._send_with_retries(job, original)
        except Restricted, Erased:
            return ReplayResult(Replay.State.SKIPPED, cause="It is restricted, or being erased.")
        except (Unavailable, InvalidRequest) as error:
            return ReplayResult(Replay.State.SKIPPED, cause=str(error))

    def _read_evidence(self, call_id: UUID) -> Evidence:
        run = self.run
        return evidence(call_id, by=run.by, purpose=run.purpose, action=Access.Action.REPLAY)

    def _send_with_retries(self, job: ReplayJob, original: Evidence) -> ReplayResult:
        request = build_candidate_request(original, self.run)
        attempt_count = 1
        while attempt := self._send_attempt(job, request, attempt_count):
            outcome = attempt.outcome
            if outcome.status == Status.OK:
                return _compare_replies(
                    original, attempt.call_id, list(outcome.parsed_response.replies)
                )
            delay = compute_retry_delay(attempt.headers, attempt_count)
            if attempt_count >= attempt.max_attempts or delay > MAX_RETRY_DELAY_SECONDS:
                return ReplayResult(
                    Replay.State.FAILED,
                    attempt.call_id,
                    outcome.cause or outcome.status,
                    stops_run=attempt.is_provider_unavailable
                    or attempt.status_code in FATAL_STATUS_CODES,
                )
            if not attempt.is_provider_unavailable:  # Otherwise the rate limiter is paused.
                self.rate_limiter.stopped.wait(delay)
            attempt_count += 1
        return ReplayResult(Replay.State.WAITING)

    def _send_attempt(
        self, job: ReplayJob, request: Request, attempt_count: int
    ) -> AttemptResult | None:
        """Record, send and settle one attempt. Return None if the run stops before it is sent."""
        secrets = [self.provider.key] if self.provider.key else []
        call = Call(self._build_pending_call(job, request), secrets=secrets)
        with self.client_pool.acquire() as client:
            if not self.rate_limiter.wait():
                return None
            _require_readable_thread(job.thread_id)  # It may have been restricted during the wait.
            attempt = self._execute_call(call, request, client)
            if attempt.is_provider_unavailable:
                # Pause before releasing the client, so that the next call waits too.
                delay = compute_retry_delay(attempt.headers, attempt_count)
                self.rate_limiter.pause(min(delay, MAX_RETRY_DELAY_SECONDS))
        return attempt

    def _execute_call(self, call: Call, request: Request, client: httpx2.Client) -> AttemptResult:
        http_request = client.build_request(
            "POST",
            self.provider.build_url(request.format),
            content=request.body,
            headers=self.provider.build_headers(request.format),
        )
        status_code: int | None
        try:
            response = execute_call(call, client, http_request)
            status_code, headers = response.status_code, response.headers
        except httpx2.ConnectError, httpx2.ConnectTimeout:
            status_code, headers = None, httpx2.Headers()
        except httpx2.HTTPError:  # The provider may have done the work, and charged for it.
            status_code, headers = 0, httpx2.Headers()
        return AttemptResult(call.id, call.outcome or NO_RESPONSE, status_code, headers)

    def _build_pending_call(self, job: ReplayJob, request: Request) -> PendingCall:
        run = self.run
        identifier = ThreadIdentifier(
            get_side_thread_key(run, job.thread_id),
            job.subject_key,
            run.organization.slug,
            parent_id=job.thread_id,
        )
        provenance = Provenance(
            provider=self.provider.name,
            purpose=Attempt.Purpose.REPLAY,
            prompt_version=str(run.prompt or job.prompt_version),
            prompt_id=run.prompt_id,
            idempotency_key=str(job.call_id),
        )
        return PendingCall(request, identifier, provenance)


def get_side_thread_key(run: ReplayRun, thread_id: UUID) -> str:
    return f"replay-{run.pk}-{thread_id}"


def build_candidate_request(original: Evidence, run: ReplayRun) -> Request:
    """Return the proven request with the run's model or prompt, and no other change.

    Raises `Unavailable` if the request is unproven, has side effects, or would be incomplete.
    """
    request, format = original.request, original.format
    if format.has_side_effects(request):
        raise Unavailable("The provider could run a remote tool, or add to a stored conversation.")
    is_same_provider = original.stored_call.attempt["provider"] == run.provider
    if not is_same_provider and format.describe_provider_held_input(request):
        raise Unavailable("Part of its input is held by another provider.")
    if run.prompt:
        request = _replace_prompt(request, format, run.prompt.text)
    return Request.from_mapping({**request, "model": run.model} if run.model else request, format)


def _replace_prompt(request: dict[str, Json], format: Format, text: str) -> dict[str, Json]:
    """Replace the first system text. Later ones are context, such as a summary, and are kept."""
    if not (system_texts := format.get_system_texts(request)):
        return format.replace_system_text(request, text)
    prompt, *context = system_texts
    if prompt.startswith((model_text.format_summary(""), model_text.format_pinned_facts([]))):
        text = f"{text}\n\n{prompt}"  # The turn had context but no prompt.
    # Replace only the string, so that sibling keys such as a cache marker are kept. The same string
    # may occur elsewhere in the request, so the format confirms which occurrence is the prompt.
    for candidate in _iter_replacements(request, prompt, text):
        if format.get_system_texts(candidate) == [text, *context]:
            return dict(candidate)
    raise Unavailable("Its prompt cannot be told from the rest of its system text.")


def _iter_replacements(value: Json, old: str, new: str) -> Iterator[Json]:
    """Yield a copy of `value` for each occurrence of `old`, with that one replaced by `new`."""
    if value == old:
        yield new
    elif isinstance(value, dict):
        for key, child in value.items():
            for replaced in _iter_replacements(child, old, new):
                yield {**value, key: replaced}
    elif isinstance(value, list):
        for index, child in enumerate(value):
            for replaced in _iter_replacements(child, old, new):
                yield [*value[:index], replaced, *value[index + 1 :]]


def _require_readable_thread(thread_id: UUID) -> None:
    sql = load_sql("muniment.replay", "is_thread_readable")
    with independent_connection() as connection:
        if fetch_rows(connection, sql, thread_id) != [(True,)]:
            raise Restricted


def _compare_replies(original: Evidence, candidate_id: UUID, replies: list[Json]) -> ReplayResult:
    before = ReplyContent.from_replies(original.replies, original.format)
    after = ReplyContent.from_replies(replies, original.format)
    return ReplayResult(
        Replay.State.DONE,
        candidate_id,
        change=compute_change(before, after),
        tools_changed=has_tool_changes(before, after),
    )
