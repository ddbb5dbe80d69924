"""Reads a subject's data a page of rows at a time, and serializes it as the export's data.json."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from django.db.models import Count, Model

from archive import deletion
from archive.models import Reason, Restriction, RightsRequest, Schedule
from lineage.db.connections import independent_transaction
from lineage.db.pagination import iter_rows
from lineage.models import Attempt, FrameValue, Message, Subject, Summary, Thread
from lineage.models.attempts import USAGE_FIELDS
from lineage.ranges import iter_ranges

CONTENT_PAGE_SIZE = 50  # One row may contain a file of many megabytes.
CALL_FIELDS = (
    *("id", "number", "created_at", "purpose", "api", "provider", "model", "model_reported"),
    *("status", "response_id", "fingerprint", "prompt_version", "latency_ms"),
    *USAGE_FIELDS,
)


def iter_json(subject: Subject) -> Iterator[str]:
    """Yield the text of data.json in fragments."""
    stubs = iter_rows(subject.stubs.all())
    reasons = iter_rows(Reason.objects.for_subject(subject))
    schedule = get_schedule(subject)
    return _encode_json(
        {
            "subject": _get_fields(subject, "key", "labels", "created_at"),
            "organization": subject.organization.slug,
            "retention": _get_fields(schedule, "payload_days", "text_days", "stub_days"),
            "providers": count_calls_by_provider(subject),
            "threads": map(_serialize_thread, iter_threads(subject)),
            "expired_calls": (_get_fields(stub, "thread_key", *CALL_FIELDS) for stub in stubs),
            "restrictions": map(_serialize_restriction, iter_restrictions(subject)),
            "requests": (
                _get_fields(request, "id", "kind", "thread_id", "received_on", "status", "refusal")
                for request in iter_requests(subject)
            ),
            "reasons": (_get_fields(each, "request_id", "kind", "text", "at") for each in reasons),
        }
    )


def iter_threads(subject: Subject) -> Iterator[Thread]:
    return iter_rows(subject.threads.not_erasing())


def iter_restrictions(subject: Subject) -> Iterator[Restriction]:
    return iter_rows(Restriction.objects.for_subject(subject).select_related("thread"))


def iter_requests(subject: Subject) -> Iterator[RightsRequest]:
    return iter_rows(RightsRequest.objects.for_subject(subject))


def iter_messages(thread: Thread) -> Iterator[Message]:
    return iter_rows(thread.messages.all(), order_by="seq", size=CONTENT_PAGE_SIZE)


def iter_summaries(thread: Thread) -> Iterator[Summary]:
    return iter_rows(thread.summaries.all(), size=CONTENT_PAGE_SIZE)


def iter_frame_values(thread: Thread) -> Iterator[FrameValue]:
    """Yield what was sent with the messages, such as system text, which may describe the person."""
    response_shapes = thread.attempts.exclude(envelope_shape=None).values("envelope_shape")
    values = FrameValue.objects.filter(thread=thread).exclude(digest__in=response_shapes)
    return iter_rows(values, size=CONTENT_PAGE_SIZE)


def get_schedule(subject: Subject) -> Schedule:
    with independent_transaction():
        return Schedule.get_current(subject.organization)


def count_calls_by_provider(subject: Subject) -> dict[str, int]:
    """Count the calls that each provider has received, expired ones included."""
    with independent_transaction():
        providers = deletion.count_stubs(subject.stubs.all()).providers
        calls = Attempt.objects.filter(thread__subject=subject).order_by()
        providers.update(dict(calls.values_list("provider").annotate(Count("id"))))
    return dict(providers)


def _serialize_restriction(restriction: Restriction) -> dict[str, Any]:
    return {
        **_get_fields(restriction, "reason", "placed_at", "released_at", "thread_id"),
        "thread_key": restriction.thread and restriction.thread.key,
    }


def _serialize_thread(thread: Thread) -> dict[str, Any]:
    calls = iter_rows(thread.attempts.with_usage(), order_by="number", size=CONTENT_PAGE_SIZE)
    return {
        **_get_fields(thread, "id", "key", "labels", "parent_id", "created_at", "active_at"),
        "messages": (
            {
                **_get_fields(message, "seq", "follows", "replaces", "role", "text", "created_at"),
                "call_id": message.attempt_id,
                "as_written": message.item,
            }
            for message in iter_messages(thread)
        ),
        "hidden_messages": (hiding.seq for hiding in iter_rows(thread.hidings.all())),
        "summaries": (
            _get_fields(summary, "text", "created_at") | {"covers": list(iter_ranges(summary.runs))}
            for summary in iter_summaries(thread)
        ),
        "context": (value.value for value in iter_frame_values(thread)),
        "calls": (
            _get_fields(call, *CALL_FIELDS, "snapshot_id", "error") | asdict(call.get_usage())
            for call in calls
        ),
        "snapshots": (
            _get_fields(snapshot, "id", "continues_id")
            | {"messages": list(iter_ranges(snapshot.runs))}
            for snapshot in iter_rows(thread.snapshots.all())
        ),
        "amendments": (
            _get_fields(amendment, "source", "created_at", "facts")
            | {"call_id": amendment.attempt_id}
            for amendment in iter_rows(thread.amendments.all(), size=CONTENT_PAGE_SIZE)
        ),
    }


def _get_fields(row: Model, *names: str) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names}


def _encode_json(value: Any) -> Iterator[str]:
    """Like `json.dumps`, but encode an iterator as an array without holding it in memory."""
    if isinstance(value, Iterator):
        yield "["
        for index, item in enumerate(value):
            yield ",\n" if index else "\n"
            yield from _encode_json(item)
        yield "]"
    elif isinstance(value, dict) and any(isinstance(item, Iterator) for item in value.values()):
        for index, (name, item) in enumerate(value.items()):
            yield f'{"," if index else "{"}\n"{name}": '
            yield from _encode_json(item)
        yield "}"
    else:
        yield json.dumps(value, cls=DjangoJSONEncoder, ensure_ascii=False)
