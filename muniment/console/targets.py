"""The subject or thread that a hold, a request or a log entry is about."""

from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404
from django.utils.html import format_html
from django.utils.text import Truncator

from lineage.models import Subject, Thread
from muniment.console.permissions import require_permission
from muniment.models.grants import ConsolePermission

MAX_DISPLAYED_LENGTH = 40


@dataclass(frozen=True, slots=True)
class Target:
    """One thread with its subject, or an entire subject if `thread` is None."""

    subject: Subject | None
    thread: Thread | None

    @classmethod
    def from_request(cls, request: HttpRequest, permission: ConsolePermission) -> Self:
        """Load the id in `?thread=` or `?subject=`, and require `permission` for it."""
        try:
            if thread_id := request.GET.get("thread"):
                thread = get_object_or_404(Thread, id=thread_id)
                target = cls(thread.subject, thread)
            else:
                target = cls(get_object_or_404(Subject, id=request.GET.get("subject")), None)
        except ValidationError:
            raise Http404 from None
        require_permission(request, permission, target.row.organization_id)
        return target

    @property
    def row(self) -> Subject | Thread:
        row = self.thread or self.subject
        assert row is not None
        return row

    @property
    def ids(self) -> tuple[UUID | None, UUID | None]:
        """The ids of the subject and the thread."""
        return self.subject.id if self.subject else None, self.thread.id if self.thread else None

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword argument that identifies the target to the functions of `archive`."""
        return {"thread": self.thread} if self.thread else {"subject": self.subject}

    @property
    def return_url(self) -> str:
        """The page that links to the target's forms."""
        return (self.subject or self.row).get_absolute_url()


def annotate_target_keys(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Add `subject_key` and `thread_key` to rows that outlive erasure, and so hold only ids.

    A key is None once its subject or thread has been deleted.
    """
    annotated: QuerySet[Any] = rows.annotate(
        subject_key=Subquery(Subject.objects.filter(id=OuterRef("subject_id")).values("key")),
        thread_key=Subquery(Thread.objects.filter(id=OuterRef("thread_id")).values("key")),
    )
    return annotated


def render_link(row: Subject | Thread) -> str:
    """Return a link to the page of `row`, with its key as the text."""
    return format_html('<a href="{}">{}</a>', row.get_absolute_url(), render_text(row.key))


def render_text(text: str, max_length: int = MAX_DISPLAYED_LENGTH) -> str:
    """Return `text` for a table cell: truncated, and isolated from the direction around it."""
    return format_html("<bdi>{}</bdi>", Truncator(text).chars(max_length))
