"""Renders a subject's data as the export's index.html, one row at a time."""

from collections.abc import Iterator
from typing import Any

from archive.export import data
from archive.rendering import format_json, render_part, render_standalone_template
from lineage.models import Subject, Thread

TEMPLATE_NAME = "archive/export.html"


def iter_html(subject: Subject) -> Iterator[str]:
    """Yield the text of index.html in fragments."""
    context = {
        "subject": subject,
        "labels": subject.labels.items(),
        "providers": data.count_calls_by_provider(subject).items(),
        "text_days": data.get_schedule(subject).text_days,
        "restrictions": data.iter_restrictions(subject),
        "requests": data.iter_requests(subject),
    }
    yield render_standalone_template(TEMPLATE_NAME, context)
    for thread in data.iter_threads(subject):
        yield from _render_thread(thread)


def _render_thread(thread: Thread) -> Iterator[str]:
    yield _render_partial("thread", thread=thread, labels=thread.labels.items())
    for message in data.iter_messages(thread):
        yield _render_partial("message", message=message, parts=map(render_part, message.parts))
    for summary in data.iter_summaries(thread):
        yield _render_partial("summary", summary=summary)
    yield _render_partial("context_start")
    for frame_value in data.iter_frame_values(thread):
        yield _render_partial("context_value", text=format_json(frame_value.value))
    yield _render_partial("context_end")


def _render_partial(name: str, **context: Any) -> str:
    return render_standalone_template(f"{TEMPLATE_NAME}#{name}", context)
